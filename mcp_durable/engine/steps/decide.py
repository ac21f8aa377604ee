"""What a person decides about a held call: approve, deny, pause, resume.

None of these sends anything. They make the call due, and `authorize` then judges it as things stand.
"""

from msgspec.structs import replace

from mcp_durable.core import approvers, cautions, gate, holds, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import CallApproved, CallDenied, CallResumed
from mcp_durable.core.fold import with_change
from mcp_durable.core.gate import Situation, ToolState
from mcp_durable.core.records import actions
from mcp_durable.core.rules import Approval
from mcp_durable.core.states import PauseReason, State
from mcp_durable.engine.steps.changes import change
from mcp_durable.engine.steps.delegate import is_held_by_envelope
from mcp_durable.journal import Tx

MOST_REASON = 2000


def approve(tx: Tx, call: Call, by: str, reason: str | None, approver: tuple[str, ...] = ()) -> Call:
    """`approver` has the names by which a rule may mean them."""
    require(call, "approve", "approved")
    _intact_body(tx, call)
    ref = "a_" + jsontext.digest([call.id, call.arguments_digest, by, tx.now], tx.key)
    until = max(tx.now, call.not_before or 0) + holds.APPROVAL_LIFE
    return change(tx, call, CallApproved(tx.now, by, ref, until, checked_reason(reason), approver))


def require_approver(tx: Tx, call: Call, needed: list[Approval], approver: tuple[str, ...]) -> None:
    """Raises `Refusal` unless the one with these names may give these approvals, for this call or its undo."""
    if unmet := approvers.excluding(needed, approver):
        why = f"Call {call.id} needs the approval of {approvers.spoken(unmet)}, and you are {approver[0]}."
        raise Refusal(f"{why} Nothing was changed.", code="forbidden")
    if approvers.is_own(tx.envelopes.chain(call.envelope_path), approver[0]):
        raise Refusal(f"Call {call.id} is your own. Someone else must approve it.", code="forbidden")


def approvals_of(tx: Tx, call: Call, now: ToolState) -> list[Approval]:
    arguments = (tx.calls.read_payload(call.id, "request") or {}).get("arguments") or {}
    return gate.approvals(call, Situation(tx.now, tx.envelopes.chain(call.envelope_path), arguments, now))


def deny(tx: Tx, call: Call, by: str, reason: str | None) -> Call:
    require(call, "deny", "denied")
    why = f"{by} refused it"
    if checked_reason(reason):
        why += f", saying: {reason}"
    return change(tx, call, CallDenied(tx.now, by, why))


def pause(tx: Tx, call: Call, by: str) -> Call:
    require(call, "pause", "paused")
    return change(tx, call, holds.hold(PauseReason.PAUSED, tx.now, f"{by} paused it", by=by))


def resume(tx: Tx, call: Call, by: str) -> Call:
    """Under `tool_changed` this accepts the tool and the entry as they were last seen."""
    require(call, "resume", "resumed")
    paused = cautions.pausing(call, tx.envelopes.chain(call.envelope_path))
    if paused and call.pause_reason is PauseReason.PAUSED and is_held_by_envelope(tx, call):
        raise Refusal(cautions.of_pause(paused, f"Call {call.id} was not resumed: it stays held"), code="paused")
    seal = None
    if call.pause_reason is PauseReason.TOOL_CHANGED:
        accepted = replace(call, checkpoint=with_change(call.checkpoint, call.changed))
        seal = accepted.seal_with(_intact_body(tx, call), tx.key)
    return change(tx, call, CallResumed(tx.now, by, seal))


def require(call: Call, action: str, done: str) -> None:
    if action in actions(call):
        return
    stands = str(call.state)
    if call.state is State.HELD:
        stands += f" ({call.pause_reason or 'about to be sent'})"
    elif call.reason and not call.open:
        stands += f": {call.reason.rstrip('.')}"
    raise Refusal(f"Call {call.id} cannot be {done}. It is {stands}.", code="moved_on")


def checked_reason(reason: str | None) -> str | None:
    if reason and len(reason) > MOST_REASON:
        raise Refusal(f"The reason is {len(reason)} characters; the limit is {MOST_REASON}.", code="too_large")
    return reason or None


def _intact_body(tx: Tx, call: Call) -> bytes:
    body = tx.calls.payload(call.id, "request")
    if body is None or call.seal != call.seal_with(body, tx.key):
        why = f"The checkpoint of call {call.id} is damaged, so it will never be sent. Cancel it."
        raise Refusal(why, code="damaged")
    return body
