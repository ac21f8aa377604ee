"""Changing a call, with everything that must follow from that in the same transaction.

A call that ends may give back its budget, end the envelope that it delegated, and let the next in line go. An
envelope that ends cancels calls in turn. Every step moves a call through `change`, so none can forget a part of this.
"""

from collections.abc import Callable

from msgspec.structs import replace

from mcp_durable.core import allowances, envelopes, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope, Standing
from mcp_durable.core.events import (
    CallCancelled,
    CallCompensated,
    CallPurged,
    EnvelopeCancelled,
    EnvelopeEnded,
    EnvelopeEvent,
    Event,
)
from mcp_durable.core.states import Effect, PauseReason, Phase, State
from mcp_durable.engine.steps import line
from mcp_durable.journal import CallFilter, Payload, Tx


def change(tx: Tx, before: Call, *events: Event, payload: Payload | None = None) -> Call:
    """`before` was read in this transaction."""
    return follow_change(tx, before, tx.record(before, *events, payload=payload))


def change_if_current(tx: Tx, known: Call, *events: Event, payload: Payload | None = None) -> Call | None:
    """`known` is from an earlier commit, which saves reading it. `None`, and no change, if it has moved on."""
    call = tx.record_if_current(known, *events, payload=payload)
    return follow_change(tx, known, call) if call else None


def owned(tx: Tx, known: Call) -> Call | None:
    """The call as it is now, if the worker that knew it so still owns it under the same fence."""
    call = tx.calls.get(known.id)
    if call and call.owner and (call.owner, call.fence) == (known.owner, known.fence):
        return call
    return None


def written_since(tx: Tx, call: Call) -> bool:
    """Whether anyone has sent its server another write since the call was first sent."""
    if call.sent_at is None or (last := tx.calls.last_write(call.server)) is None:
        return False
    return last[0] != call.id and twins.written_since(call, tx.milestones(call).sent, last)


def follow_change(tx: Tx, before: Call, call: Call) -> Call:
    """All else that follows, once the call is recorded."""
    if call.phase is before.phase and call.effect is before.effect and call.pause_reason is before.pause_reason:
        return call
    if call.compensates and call.effect is Effect.APPLIED and not call.more_to_undo:
        undone = tx.calls.get(call.compensates)
        if undone and undone.effect is Effect.APPLIED:
            tx.record(undone, CallCompensated(tx.now, call.id))
    if not call.open:
        _close(tx, before, call)
        if call.wakes:
            tx.lock_everything()
            line.wake(tx, call.wakes)
    if call.phase is not Phase.RUNNING and tx.calls.anyone_in_line(call.envelope_path):
        line.wake(tx, call.envelope_path)
    return tx.changed[call.id]


def _give_back(tx: Tx, before: Call, call: Call) -> None:
    was_charged = before.version > 0 and not call.compensates
    if was_charged and not call.attempts:
        for each in envelopes.refund(tx.envelopes.chain(call.envelope_path), call.cost):
            tx.envelopes.update(allowances.refund(each, call))
    if call.round or before.pause_reason is PauseReason.INPUT:
        tx.calls.drop_payloads(call.id, ["input"])


def _close(tx: Tx, before: Call, call: Call) -> None:
    if before.open:
        _give_back(tx, before, call)
    if call.child_envelope and (child := tx.envelopes.get(call.child_envelope)):
        if call.phase is Phase.CANCELLED:
            cancel_envelope(tx, child, by=f"call {call.id}", reason="the call that delegated was cancelled")
        else:
            end_envelope(tx, child, "the call that delegated has ended")
    if call.rule.record == "digests" and not (call.purged or call.uncertain or call.due_at):
        tx.calls.drop_payloads(call.id)
        tx.record(tx.changed[call.id], CallPurged(tx.now))


def cancel_call(tx: Tx, call: Call, *, by: str, reason: str | None, envelope: str | None = None) -> Call:
    cancelled = CallCancelled(tx.now, by, reason, envelope)
    if own := tx.envelopes.get(call.envelope_id):
        cancelled = replace(cancelled, epoch=own.epoch, run_step=own.calls, effect_cursor=own.writes)
    return change(tx, call, cancelled)


def change_envelope(tx: Tx, envelope: Envelope, kind: Callable[..., EnvelopeEvent], **details: object) -> Envelope:
    """Store the changed envelope, and an event of this kind that says where its counters stood."""
    tx.envelopes.update(envelope)
    happened = kind(tx.now, envelope.epoch, run_step=envelope.calls, effect_cursor=envelope.writes, **details)
    tx.append(envelope.id, happened)
    return envelope


def cancel_envelope(
    tx: Tx, envelope: Envelope, *, by: str, reason: str | None, retry_after: float | None = None
) -> list[Call]:
    """Raise the epoch of a subtree, kill its tokens and cancel its calls, which are returned.

    A root goes on, and so do its own runs: to end them all would end every conversation that an agent has ever had.
    """
    for each in tx.envelopes.subtree(envelope.path):
        if each.ended_at is not None or (each.is_run and each.parent_id == envelope.id and not envelope.parent_id):
            continue
        each = replace(each, epoch=each.epoch + 1)
        if each.parent_id:
            each = replace(each, standing=Standing.CANCELLED, ended_at=tx.now)
        elif retry_after is not None:
            each = replace(each, retry_at=tx.now + retry_after)
        change_envelope(tx, each, EnvelopeCancelled, by=by, reason=reason, retry_after=retry_after, top=envelope.id)
    reason = reason or f"envelope {envelope.id} was cancelled"
    cancelled = []
    # Apart, each of the two has an index.
    under_way = tx.calls.find(CallFilter(states=[State.HELD, State.RUNNING], within=envelope.path))
    for found in under_way + tx.calls.find(CallFilter(states=[State.UNKNOWN], within=envelope.path)):
        call = tx.changed.get(found.id, found)  # the cascade of an earlier one may have reached it
        if call.open or (call.phase is Phase.UNKNOWN and not call.cancel):
            call = cancel_call(tx, call, by=by, reason=reason, envelope=envelope.id)
        if call.cancel and not found.cancel:
            cancelled.append(call)
    return cancelled


def end_envelope(tx: Tx, envelope: Envelope, reason: str) -> None:
    """Its tokens die and what it has not sent is cancelled. Calls under way may finish."""
    if envelope.ended_at is not None:
        return
    for each in tx.envelopes.subtree(envelope.path):
        if each.ended_at is None:
            change_envelope(tx, replace(each, standing=Standing.ENDED, ended_at=tx.now), EnvelopeEnded, reason=reason)
    for found in tx.calls.open_within(envelope.path):
        call = tx.calls.get(found.id)
        if call and call.phase is Phase.QUEUED:
            cancel_call(tx, call, by="proxy", reason=reason, envelope=envelope.id)
