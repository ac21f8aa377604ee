"""Records as people and programs see them: what `--json` prints and the console shows."""

from typing import Any

from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import Event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Kind
from mcp_durable.core.units import iso

_MOMENTS = ("at", "until", "not_before")


def _moment(at: float | None) -> str | None:
    return None if at is None else iso(at)


def _dated(data: JsonObject | None) -> JsonObject | None:
    def shown(name: str, value: Any) -> Any:
        return iso(value) if isinstance(value, float) and (name in _MOMENTS or name.endswith("_at")) else value

    return None if data is None else {name: shown(name, value) for name, value in data.items()}


def usage(call: Call) -> JsonObject:
    return {
        "attempts": call.attempts,
        "running_time": call.running_time,
        "bytes_sent": call.bytes_sent,
        "bytes_received": call.bytes_received,
        "cost": call.cost if call.attempts else 0,
        "last_progress": call.progress,
    }


def call_record(call: Call, request: JsonObject | None) -> JsonObject:
    """`arguments` is null once the payloads are gone."""
    return {
        "id": call.id,
        "server": call.server,
        "tool": call.tool,
        "arguments": None if request is None else request.get("arguments", {}),
        "state": call.state,
        "effect": call.effect,
        "effect_class": call.effect_class,
        "pause_reason": call.pause_reason,
        "reason": call.reason,
        "attempts": call.attempts,
        "principal": call.principal,
        "envelope_id": call.envelope_id,
        "epoch": call.checkpoint["epoch"],
        "trace_id": call.trace["trace_id"],
        "span_id": call.trace["span_id"],
        "created_at": iso(call.created_at),
        "sent_at": _moment(call.sent_at),
        "ended_at": _moment(call.ended_at),
        "expires_at": _moment(call.expires_at),
        "not_before": _moment(call.not_before),
        "delivered": call.delivered,
        "owner": call.owner,
        "approval": _dated(call.approval),
        "job": _dated(call.job),
        "cancel": _dated(call.cancel),
        "terminal_ack": call.terminal_ack,
        "verdict": _dated(call.verdict),
        "compensates": call.compensates,
        "compensation": call.compensation,
        "usage": usage(call),
        "actions": actions(call),
    }


def actions(call: Call) -> list[str]:
    """What an operator can do to the call as it stands."""
    offered = {
        "approve": call.pause_reason == "approval",
        "deny": call.pause_reason == "approval",
        "resolve": call.unsettled,
        "pause": call.state == "held"
        and call.pause_reason not in ("paused", "input")
        and (call.job or call.phase == "queued"),
        "resume": call.pause_reason in ("paused", "tool_changed", "upstream_unavailable", "reauth_required"),
        "cancel": call.open,
        "compensate": call.effect == "applied" and "compensate" in call.checkpoint["rule"],
    }
    return [action for action, possible in offered.items() if possible]


def event_record(seq: int, happened: Event) -> JsonObject:
    # `accepted` holds the whole checkpoint, which the record beside it already shows.
    data = {} if happened.kind == Kind.ACCEPTED else _dated(happened.data)
    return {"seq": seq, "kind": happened.kind, "at": iso(happened.at), "data": data}


def envelope_record(envelope: Envelope) -> JsonObject:
    return {
        "id": envelope.id,
        "parent_id": envelope.parent_id,
        "depth": len(envelope.ids) - 1,
        "principal": envelope.principal,
        "delegator": envelope.delegator,
        "delegatee": envelope.delegatee,
        "scope": envelope.scope,
        "state": envelope.standing,
        "epoch": envelope.epoch,
        "budget": envelope.budget,
        "spent": {"calls": envelope.calls, "cost": envelope.cost, "writes": envelope.writes},
        "isolated": bool(envelope.isolation),
        "tool_call_id": envelope.tool_call_id,
        "created_at": iso(envelope.created_at),
        "expires_at": _moment(envelope.expires_at),
        "retry_at": _moment(envelope.retry_at),
        "ended_at": _moment(envelope.ended_at),
    }
