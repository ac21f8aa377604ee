"""Records as people and programs see them: what `--json` prints and the console shows.

Their keys are documented, so they stay as they are when the stored types change. Nothing here is stored.
"""

from msgspec import Struct

from mcp_durable.core import continuity, jsontext, runs
from mcp_durable.core.calls import Call
from mcp_durable.core.continuity import Gap
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import CallAccepted, Event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Effect, PauseReason, Phase
from mcp_durable.core.units import iso
from mcp_durable.core.workers import WorkerRecord, worker_of

_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_GLIMPSE = 300, 60, 700
_LONGEST_IN_A_LIST = 200
_MOMENTS = ("at", "until", "not_before")
_RESUMABLE = (
    PauseReason.PAUSED,
    PauseReason.LIMITED,
    PauseReason.TOOL_CHANGED,
    PauseReason.UPSTREAM_UNAVAILABLE,
    PauseReason.REAUTH_REQUIRED,
)


def moment(at: float | None) -> str | None:
    return None if at is None else iso(at)


def _fields(part: Struct) -> JsonObject:
    """With its times in ISO 8601."""
    fields: JsonObject = jsontext.to_plain(part)
    for name, value in fields.items():
        if isinstance(value, float) and (name in _MOMENTS or name.endswith("_at")):
            fields[name] = iso(value)
    return fields


def usage(call: Call) -> JsonObject:
    return {
        "attempts": call.attempts,
        "running_time": call.running_time,
        "bytes_sent": call.bytes_sent,
        "bytes_received": call.bytes_received,
        "cost": call.cost if call.attempts else 0,
        "last_progress": call.progress,
    }


def call_record(call: Call, request: JsonObject | None, envelope: Envelope | None) -> JsonObject:
    """`arguments` is null once the payloads are gone. `envelope` is its own, and is needed only in a run."""
    return {
        "id": call.id,
        "server": call.server,
        "tool": call.tool,
        "arguments": None if request is None else request.get("arguments", {}),
        "state": call.state,
        "effect": call.effect,
        "uncertain": call.uncertain,
        "is_error": call.is_error,
        "effect_class": call.effect_class,
        "pause_reason": call.pause_reason,
        "reason": call.reason,
        "attempts": call.attempts,
        "principal": call.principal,
        "workspace": call.checkpoint.cwd,
        "roles": list(call.roles),
        "envelope_id": call.envelope_id,
        "run": call.run,
        "run_attempt": call.run_attempt,
        "schedule": call.schedule,
        "left_over": runs.is_left_over(call, envelope),
        "key": call.written_key,
        "tool_call_id": call.tool_call_id,
        "epoch": call.checkpoint.epoch,
        "trace_id": call.trace.trace_id,
        "span_id": call.trace.span_id,
        "created_at": iso(call.created_at),
        "sent_at": moment(call.sent_at),
        "ended_at": moment(call.ended_at),
        "expires_at": moment(call.expires_at),
        "not_before": moment(call.not_before),
        "retry_at": moment(call.retry_at),
        "delivered": call.delivered,
        "owner": call.owner and worker_of(call.owner),
        "approval": call.approval and _fields(call.approval),
        "job": call.job and _fields(call.job),
        "cancel": call.cancel and _fields(call.cancel),
        "terminal_ack": call.terminal_ack,
        "verdict": call.verdict and _fields(call.verdict),
        "repeated": call.repeated and _fields(call.repeated),
        "repeats": call.repeats,
        "compensates": call.compensates,
        "compensation": call.compensation,
        "usage": usage(call),
        "actions": actions(call),
    }


def run_again_as(record: JsonObject) -> str | None:
    """For the record of a call that has had a verdict: the new call that `run_again` made, if it made one."""
    successor: str | None = (record["repeated"] or record["verdict"]).get("successor")
    return successor


def actions(call: Call) -> list[str]:
    """What an operator can do to the call as it stands."""
    at_rest = call.phase is Phase.QUEUED or (call.phase is Phase.PARKED and call.job is not None)
    offered = {
        "approve": call.pause_reason is PauseReason.APPROVAL,
        "deny": call.pause_reason is PauseReason.APPROVAL,
        "resolve": call.uncertain,
        "pause": at_rest and call.pause_reason not in (PauseReason.PAUSED, PauseReason.INPUT),
        "resume": call.pause_reason in _RESUMABLE,
        "cancel": call.open,
        "compensate": call.effect is Effect.APPLIED and "compensate" in call.checkpoint.written_rule,
    }
    return [action for action, possible in offered.items() if possible]


def acknowledgement(call: Call) -> JsonObject:
    """What has come of cancelling it."""
    return {"id": call.id, "state": call.state, "effect": call.effect, "terminal_ack": call.terminal_ack}


def event_record(seq: int, event: Event) -> JsonObject:
    # `accepted` holds the whole checkpoint, which the record beside it already shows.
    fields = {} if isinstance(event, CallAccepted) else _fields(event)
    data = {name: value for name, value in fields.items() if name not in ("kind", "at")}
    return {"seq": seq, "kind": event.kind, "at": iso(event.at), "data": data}


def envelope_record(envelope: Envelope) -> JsonObject:
    return {
        "id": envelope.id,
        "parent_id": envelope.parent_id,
        "depth": len(envelope.ids) - 1,
        "principal": envelope.principal,
        "delegator": envelope.delegator,
        "delegatee": envelope.delegatee,
        "run": envelope.run if envelope.is_run else None,
        "attempt": envelope.attempt,
        "scope": envelope.scope,
        "roles": list(envelope.roles),
        "state": envelope.standing,
        "epoch": envelope.epoch,
        "budget": envelope.budget,
        "spent": {"calls": envelope.calls, "cost": envelope.cost, "writes": envelope.writes},
        "spent_by_role": {
            name: {"calls": each.calls, "cost": each.cost, "since": iso(each.since)}
            for name, each in envelope.allowances.items()
        },
        "isolated": bool(envelope.isolation),
        "tool_call_id": envelope.tool_call_id,
        "created_at": iso(envelope.created_at),
        "expires_at": moment(envelope.expires_at),
        "retry_at": moment(envelope.retry_at),
        "ended_at": moment(envelope.ended_at),
    }


def gap_record(gap: Gap) -> JsonObject:
    return {**_fields(gap), "since": moment(gap.since), "message": continuity.words(gap)}


def _workspace_record(row: WorkerRecord, calls: int) -> JsonObject:
    return {
        "cwd": row.workspace and row.workspace.cwd,
        "catalog": row.workspace and row.workspace.catalog,
        "draining": row.draining,
        "needs_restart": row.workspace.awaiting_restart if row.workspace else [],
        "servers": [{"name": each.name, "up": each.up, "problem": each.problem} for each in row.servers],
        "calls": calls,
    }


def worker_record(worker_id: str, rows: list[tuple[WorkerRecord, int]]) -> JsonObject:
    """`rows` has each of its workspaces, oldest first, with the number of calls that it owns."""
    worker, workspaces = rows[0][0], [_workspace_record(*row) for row in rows]
    return {
        "id": worker_id,
        "pid": worker.pid,
        "host": worker.host,
        "version": worker.version,
        "mode": worker.mode,
        "cwd": workspaces[0]["cwd"],
        "catalog": workspaces[0]["catalog"],
        "draining": all(each["draining"] for each in workspaces),
        "needs_restart": list(dict.fromkeys(name for each in workspaces for name in each["needs_restart"])),
        "servers": [server for each in workspaces for server in each["servers"]],
        "started_at": iso(worker.started_at),
        "calls": sum(each["calls"] for each in workspaces),
        "workspaces": workspaces,
    }


def glimpse(arguments: JsonObject) -> str:
    """One line, by which a person can tell a call from its neighbours. It is not yet `printable`."""
    shown = []
    for name, value in arguments.items():
        text = jsontext.dumps(value)
        is_name = len(text) <= _LONGEST_NAME and "\\n" not in text
        shown.append(f"{name}={text if is_name else _shortened(text, _LONGEST_TEXT)}")
    return _shortened(" ".join(shown), _LONGEST_GLIMPSE)


def for_a_list(arguments: JsonObject) -> str:
    """As JSON that is cut short. A long text is cut first, so that a file's content does not hide its path."""

    def brief(value: object) -> object:
        return f"{value[:_LONGEST_TEXT]}…" if isinstance(value, str) and len(value) > _LONGEST_IN_A_LIST else value

    text = jsontext.dumps({name: brief(value) for name, value in jsontext.object_at(arguments).items()})
    return text if len(text) <= _LONGEST_IN_A_LIST else text[: _LONGEST_IN_A_LIST - 1] + "…"


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text)} characters)"
