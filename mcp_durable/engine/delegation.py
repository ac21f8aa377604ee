"""Issuing envelopes and steering them."""

from msgspec.structs import replace

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope, EnvelopeEvent, Standing
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import event
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Kind, PauseReason
from mcp_durable.engine import ids
from mcp_durable.engine.changes import change, note_envelope, wake_line
from mcp_durable.journal import CallFilter, Tx


def issue(tx: Tx, chain: Chain, grant: Grant, *, by: str, for_call: Call | None = None) -> tuple[Envelope, str]:
    """A child of the chain's last envelope, and its token, which is not stored."""
    delegatee = grant.to or (for_call.label if for_call else "delegate")
    token = ids.new_token()
    child = replace(
        envelopes.child(chain, grant, ids.new_id("e"), delegatee, tx.now),
        token_digest=ids.token_digest(token),
        tool_call_id=for_call.id if for_call else None,
        trace=for_call.trace if for_call else chain[-1].trace,
    )
    tx.envelopes.insert(child)
    tx.append(
        child.id, event(EnvelopeEvent.ISSUED, tx.now, by=by, epoch=child.epoch, budget=child.budget, effect_cursor=0)
    )
    return child, token


def described(envelope: Envelope, call: Call) -> JsonObject:
    """What an upstream is told of the authority behind a call."""
    return {
        "delegator": envelope.delegator,
        "delegatee": envelope.delegatee,
        "tool_call_id": call.id,
        "capability_scope": envelope.scope,
        "cancellation_epoch": envelope.epoch,
    }


def _require(envelope: Envelope, standing: Standing, action: str) -> None:
    if envelope.standing != standing:
        raise Refusal(f"Envelope {envelope.id} is {envelope.standing}, so it cannot be {action}.", code="moved_on")


def pause(tx: Tx, envelope: Envelope, by: str) -> Envelope:
    _require(envelope, Standing.ACTIVE, "paused")
    return note_envelope(tx, replace(envelope, standing=Standing.PAUSED), EnvelopeEvent.PAUSED, by=by)


def resume(tx: Tx, envelope: Envelope, by: str) -> Envelope:
    """Calls that were paused one by one stay so."""
    _require(envelope, Standing.PAUSED, "resumed")
    envelope = note_envelope(tx, replace(envelope, standing=Standing.ACTIVE), EnvelopeEvent.RESUMED, by=by)
    for call in reversed(tx.calls.find(CallFilter(pause_reason=PauseReason.PAUSED, within=envelope.path))):
        holds = [logged.event for logged in tx.events_of(call.id) if logged.event.kind == Kind.HELD]
        if "envelope" in holds[-1].data:
            change(tx, call, event(Kind.RESUMED, tx.now, by=by))
    return envelope


def limit(tx: Tx, envelope: Envelope, budget: Budget, by: str) -> Envelope:
    """Set budgets. They bind calls that are already held, too."""
    limits = envelopes.limits_under(tx.envelopes.chain(envelope.path)[:-1], budget)
    envelope = replace(envelope, budget={**envelope.budget, **limits})
    note_envelope(tx, envelope, EnvelopeEvent.LIMITED, by=by, budget=limits)
    wake_line(tx, envelope.path)
    return envelope
