"""What an operator decides about a held call."""

from msgspec.structs import replace

from mcp_durable.core import gate, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import event
from mcp_durable.core.records import actions
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.core.units import DAY
from mcp_durable.engine import ids
from mcp_durable.engine.changes import cancel_call, change
from mcp_durable.engine.checkpoint import intact_request
from mcp_durable.journal import Tx

MOST_REASON = 2000
_APPROVAL_LIFE = DAY  # how long an approved call waits for a worker


def _require(call: Call, action: str, done: str) -> None:
    if action not in actions(call):
        state = f"held ({call.pause_reason or 'about to be sent'})" if call.state == "held" else call.state
        why = f": {call.reason.rstrip('.')}" if call.reason and not call.open else ""
        raise Refusal(f"Call {call.id} cannot be {done}. It is {state}{why}.", code="moved_on")


def checked_reason(reason: str | None) -> str | None:
    if reason and len(reason) > MOST_REASON:
        raise Refusal(f"The reason is {len(reason)} characters; the limit is {MOST_REASON}.", code="too_large")
    return reason or None


def _require_intact(tx: Tx, call: Call) -> bytes:
    if intact_request(tx, call) is None:
        raise Refusal(
            f"The checkpoint of call {call.id} is damaged, so it will never be sent. Cancel it.", code="damaged"
        )
    return tx.calls.payload(call.id, "request") or b""


def approve(tx: Tx, call: Call, by: str, reason: str | None) -> Call:
    _require(call, "approve", "approved")
    _require_intact(tx, call)
    ref = "a_" + jsontext.digest([call.id, call.arguments_digest, by, tx.now], tx.key)
    until = max(tx.now, call.not_before or 0) + _APPROVAL_LIFE
    return change(tx, call, event(Kind.APPROVED, tx.now, by=by, reason=checked_reason(reason), ref=ref, until=until))


def deny(tx: Tx, call: Call, by: str, reason: str | None) -> Call:
    _require(call, "deny", "denied")
    why = f"{by} refused it" + (f", saying: {checked_reason(reason)}" if reason else "")
    return change(tx, call, event(Kind.DENIED, tx.now, by=by, reason=why))


def cancel(tx: Tx, call: Call, by: str, reason: str | None) -> Call:
    """Cancelling twice is no fault."""
    if call.phase is Phase.CANCELLED:
        return call
    if call.phase is Phase.UNKNOWN and call.due_at and not call.cancel:  # this stops the re-sending
        return cancel_call(tx, call, by=by, reason=checked_reason(reason))
    _require(call, "cancel", "cancelled")
    return cancel_call(tx, call, by=by, reason=checked_reason(reason))


def pause(tx: Tx, call: Call, by: str) -> Call:
    _require(call, "pause", "paused")
    return change(tx, call, gate.hold(PauseReason.PAUSED, tx.now, f"{by} paused it", by=by))


def resume(tx: Tx, call: Call, by: str) -> Call:
    """Under `tool_changed` this accepts the tool and the entry as they were last seen."""
    _require(call, "resume", "resumed")
    seal = None
    if call.pause_reason is PauseReason.TOOL_CHANGED:
        body = _require_intact(tx, call)
        accepted = replace(call, checkpoint={**call.checkpoint, **(call.changed or {})})
        seal = accepted.seal_with(ids.payload_digest(body, tx.key), tx.key)
    return change(tx, call, event(Kind.RESUMED, tx.now, by=by, seal=seal))
