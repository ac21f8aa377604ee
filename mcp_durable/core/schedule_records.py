"""A schedule as people and programs see it: what `schedule list --json` prints and the console shows."""

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import moment
from mcp_durable.core.schedules import Schedule, Skip
from mcp_durable.core.states import State
from mcp_durable.core.timing import Cron, Interval
from mcp_durable.core.units import iso


def _outcome(call: Call | None) -> str:
    if call is None:
        return "no longer in the journal"
    if call.uncertain:
        return "unknown: it may or may not have taken effect"
    if call.answered and call.is_error:
        return f"{call.state}: its server reported an error"
    has_reason = call.reason and call.state is not State.COMPLETED
    return f"{call.state}: {(call.reason or '').rstrip('.')}" if has_reason else str(call.state)


def _last(schedule: Schedule, call: Call | None) -> JsonObject:
    return {
        "at": moment(schedule.last_at),
        "call_id": call.id if call else schedule.last_call,
        "state": call and call.state,
        "effect": call and call.effect,
        "pause_reason": call and call.pause_reason,
        "uncertain": bool(call and call.uncertain),
        "is_error": bool(call and call.is_error),
        "outcome": _outcome(call),
    }


def _skip(skip: Skip) -> JsonObject:
    first, last, number, or_more = skip.times
    return {"first_at": iso(first), "last_at": iso(last), "count": number, "or_more": or_more, "reason": skip.reason}


def schedule_record(schedule: Schedule, last: Call | None, *, has_worker: bool) -> JsonObject:
    """`last` is its latest firing, while the journal has that."""
    call, timing = schedule.call, schedule.timing
    return {
        "name": schedule.name,
        "server": call.server,
        "tool": call.tool,
        "arguments": schedule.arguments,
        "timing": str(timing),
        "every": timing.seconds if isinstance(timing, Interval) else None,
        "cron": timing.expression if isinstance(timing, Cron) else None,
        "time_zone": timing.zone if isinstance(timing, Cron) else None,
        "catch_up": schedule.catch_up,
        "state": schedule.standing,
        "reason": schedule.reason,
        "next_at": moment(schedule.due_at),
        "has_worker": has_worker,
        "fired": schedule.fired,
        "last": _last(schedule, last) if schedule.last_call else None,
        "skipped": schedule.skipped,
        "skips": [_skip(each) for each in reversed(schedule.skips)],
        "workspace": call.checkpoint.cwd,
        "principal": call.principal,
        "envelope_id": call.envelope_id,
        "created_at": iso(call.created_at),
    }
