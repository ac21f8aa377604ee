"""Issuing envelopes, and pausing, resuming and limiting them. `core.envelopes` sees that a child is never wider."""

from msgspec.structs import replace

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope, Standing
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import (
    CallHeld,
    CallResumed,
    EnvelopeIssued,
    EnvelopeLimited,
    EnvelopePaused,
    EnvelopeResumed,
)
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.states import PauseReason
from mcp_durable.engine import ids
from mcp_durable.engine.steps import line
from mcp_durable.engine.steps.changes import change, change_envelope
from mcp_durable.journal import CallFilter, Tx


def issue(tx: Tx, chain: Chain, grant: Grant, *, by: str, for_call: Call | None = None) -> tuple[Envelope, str]:
    """A child of the chain's last envelope, and its token, which is not stored."""
    delegatee = grant.to or (for_call.label if for_call else "delegate")
    token = ids.new_token()
    child = envelopes.child(chain, grant, ids.new_id("e"), delegatee, tx.now)
    child = replace(child, token_digest=ids.token_digest(token), trace=chain[-1].trace)
    if for_call:
        child = replace(child, tool_call_id=for_call.id, trace=for_call.trace)
    tx.envelopes.insert(child)
    tx.append(child.id, EnvelopeIssued(tx.now, child.epoch, by=by, budget=child.budget, effect_cursor=0))
    return child, token


def pause(tx: Tx, envelope: Envelope, by: str) -> Envelope:
    _require(envelope, Standing.ACTIVE, "paused")
    return change_envelope(tx, replace(envelope, standing=Standing.PAUSED), EnvelopePaused, by=by)


def resume(tx: Tx, envelope: Envelope, by: str) -> Envelope:
    """Calls that were paused one by one stay so."""
    _require(envelope, Standing.PAUSED, "resumed")
    envelope = change_envelope(tx, replace(envelope, standing=Standing.ACTIVE), EnvelopeResumed, by=by)
    for call in reversed(tx.calls.find(CallFilter(pause_reason=PauseReason.PAUSED, within=envelope.path))):
        if is_held_by_envelope(tx, call):
            change(tx, call, CallResumed(tx.now, by=by))
    return envelope


def is_held_by_envelope(tx: Tx, call: Call) -> bool:
    """For a paused call: whether that is for an envelope's pause, and not for one of its own."""
    holds = [logged.event for logged in tx.events_of(call.id) if isinstance(logged.event, CallHeld)]
    return bool(holds[-1].envelope)


def limit(tx: Tx, envelope: Envelope, budget: Budget, by: str) -> Envelope:
    """Set budgets. They bind calls that are already held, too."""
    ancestors = tx.envelopes.chain(envelope.path)[:-1]
    limits = envelopes.limits_under(ancestors, budget, for_run=envelope.is_run)
    envelope = replace(envelope, budget={**envelope.budget, **limits})
    change_envelope(tx, envelope, EnvelopeLimited, by=by, budget=limits)
    line.wake(tx, envelope.path)
    return envelope


def _require(envelope: Envelope, standing: Standing, action: str) -> None:
    if envelope.standing != standing:
        raise Refusal(f"Envelope {envelope.id} is {envelope.standing}, so it cannot be {action}.", code="moved_on")
