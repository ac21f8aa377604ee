"""Changing a call, with everything that must follow in the same transaction."""

from msgspec.structs import replace

from mcp_durable.core import envelopes, gate
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope, EnvelopeEvent, Standing
from mcp_durable.core.events import Event, event
from mcp_durable.core.gate import Contender
from mcp_durable.core.states import Effect, Kind, PauseReason, Phase, State
from mcp_durable.journal import CallFilter, Tx


def change(tx: Tx, before: Call, *events: Event) -> Call:
    call = tx.record(before, *events)
    if call.phase is before.phase and call.effect is before.effect and call.pause_reason is before.pause_reason:
        return call
    if call.compensates and call.effect is Effect.APPLIED:
        undone = tx.calls.get(call.compensates)
        if undone and undone.effect is Effect.APPLIED:
            tx.record(undone, event(Kind.COMPENSATED, tx.now, call_id=call.id))
    if not call.open:
        call = _close(tx, before, call)
    if call.phase is not Phase.RUNNING and tx.calls.anyone_in_line():
        wake_line(tx, call.envelope_path)
    return tx.changed[call.id]


def _close(tx: Tx, before: Call, call: Call) -> Call:
    if before.open:
        if not call.attempts and before.version and not call.compensates:
            for each in envelopes.refund(tx.envelopes.chain(call.envelope_path), call.cost):
                tx.envelopes.update(each)
        if call.round or before.pause_reason is PauseReason.INPUT:
            tx.calls.drop_payloads(call.id, ["input"])
    if call.child_envelope and (child := tx.envelopes.get(call.child_envelope)):
        if call.phase is Phase.CANCELLED:
            cancel_envelope(tx, child, by=f"call {call.id}", reason="the call that delegated was cancelled")
        else:
            end_envelope(tx, child, "the call that delegated has ended")
    if call.checkpoint["rule"].get("record") == "digests" and not (call.purged or call.unsettled or call.due_at):
        tx.calls.drop_payloads(call.id)
        return tx.record(call, event(Kind.PURGED, tx.now))
    return call


def cancel_call(tx: Tx, call: Call, *, by: str, reason: str | None, envelope: str | None = None) -> Call:
    own = tx.envelopes.get(call.envelope_id)
    counters = {"epoch": own.epoch, "run_step": own.calls, "effect_cursor": own.writes} if own else {}
    return change(tx, call, event(Kind.CANCELLED, tx.now, by=by, reason=reason, envelope=envelope, **counters))


def note_envelope(tx: Tx, envelope: Envelope, kind: EnvelopeEvent, **data: object) -> Envelope:
    tx.envelopes.update(envelope)
    counters = {"epoch": envelope.epoch, "run_step": envelope.calls, "effect_cursor": envelope.writes}
    tx.append(envelope.id, event(kind, tx.now, **data, **counters))
    return envelope


def _cancel_within(tx: Tx, envelope: Envelope, states: list[State], by: str, reason: str | None) -> list[Call]:
    cancelled = []
    for found in tx.calls.find(CallFilter(states=states, within=envelope.path)):
        call = tx.changed.get(found.id, found)  # the cascade of an earlier one may have reached it
        if call.open or (call.phase is Phase.UNKNOWN and not call.cancel):
            call = cancel_call(tx, call, by=by, reason=reason, envelope=envelope.id)
        if call.cancel and not found.cancel:
            cancelled.append(call)
    return cancelled


def cancel_envelope(
    tx: Tx, envelope: Envelope, *, by: str, reason: str | None, retry_after: float | None = None
) -> list[Call]:
    """Raise the epoch of a subtree, kill its tokens and cancel its calls. A root goes on."""
    for each in tx.envelopes.subtree(envelope.path):
        if each.ended_at is not None:
            continue
        each = replace(each, epoch=each.epoch + 1)
        if each.parent_id is None:
            each = replace(each, retry_at=each.retry_at if retry_after is None else tx.now + retry_after)
        else:
            each = replace(each, standing=Standing.CANCELLED, ended_at=tx.now)
        note_envelope(tx, each, EnvelopeEvent.CANCELLED, by=by, reason=reason, retry_after=retry_after, top=envelope.id)
    reason = reason or f"envelope {envelope.id} was cancelled"
    return _cancel_within(tx, envelope, [State.HELD, State.RUNNING, State.UNKNOWN], by, reason)


def end_envelope(tx: Tx, envelope: Envelope, reason: str) -> None:
    """Its tokens die and what it has not sent is cancelled. Calls under way may finish."""
    if envelope.ended_at is not None:
        return
    for each in tx.envelopes.subtree(envelope.path):
        if each.ended_at is None:
            ended = replace(each, standing=Standing.ENDED, ended_at=tx.now)
            note_envelope(tx, ended, EnvelopeEvent.ENDED, reason=reason)
    for found in tx.calls.open_within(envelope.path):
        if (call := tx.calls.get(found.id)) and call.phase is Phase.QUEUED:
            cancel_call(tx, call, by="proxy", reason=reason, envelope=envelope.id)


def _with_room(tx: Tx, path: str, contenders: list[Contender]) -> set[str]:
    subtree = tx.envelopes.subtree(path)
    limits = {each.id: each.budget["max_outstanding"] for each in subtree if "max_outstanding" in each.budget}
    return gate.with_room(contenders, limits, {each.id: each.tool_call_id for each in subtree if each.tool_call_id})


def _waits_for_predecessor(tx: Tx, call: Call) -> bool:
    return call.after is not None and (predecessor := tx.calls.get(call.after)) is not None and predecessor.open


def calls_ahead(tx: Tx, call: Call, chain: Chain) -> int | None:
    """`None` when it is the call's turn; otherwise how many others are already held in line."""
    if _waits_for_predecessor(tx, call):
        return 0
    for top in chain:
        if "max_outstanding" in top.budget:
            break
    else:
        return None
    contenders = tx.calls.open_within(top.path)
    own = Contender(call.id, call.envelope_path, Phase.QUEUED, None)
    contenders = [own if each.id == call.id else each for each in contenders] if call.version else [*contenders, own]
    if call.id in _with_room(tx, top.path, contenders):
        return None
    return sum(each.pause_reason == PauseReason.BACKPRESSURE for each in contenders)


def wake_line(tx: Tx, envelope_path: str) -> None:
    """Let go the calls of this principal whose turn has come."""
    root_path = f"/{envelope_path.split('/')[1]}/"
    contenders = tx.calls.open_within(root_path)
    allowed = _with_room(tx, root_path, contenders)
    for each in contenders:
        if each.id in allowed and each.pause_reason == PauseReason.BACKPRESSURE:
            call = tx.calls.get(each.id)
            if call and not _waits_for_predecessor(tx, call):
                tx.record(call, event(Kind.RESUMED, tx.now, by="proxy"))


def written_since(tx: Tx, call: Call) -> bool:
    """Whether anyone has sent its upstream another write since the call was sent."""
    last = tx.calls.last_write(call.upstream)
    return last is not None and call.sent_at is not None and last[0] != call.id and last[1] >= call.sent_at
