"""What each event does to a call. A record is the fold of its events, and `replay` checks that it still is.

The phase comes from the table in `core.states`; this module keeps the rest of the record in step with it. Journals
hold records that were folded by earlier releases, so what an existing event does must never change.
"""

from collections.abc import Iterable

from msgspec.structs import asdict, replace

from mcp_durable.core import events
from mcp_durable.core.calls import Call, CancelOrder, Change, Checkpoint, Consent, Departure, Verdict
from mcp_durable.core.events import Event
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import NOTES, OPEN, Effect, IllegalEvent, Kind, PauseReason, Phase, after


def refusal(call: Call, kind: str) -> str | None:
    """Why this event cannot happen now, beyond what the table says."""
    match kind:
        case Kind.ANSWERED | Kind.ERRORED if call.answered:
            return "it has its answer"
        case Kind.INTERRUPTED if call.effect_class is EffectClass.WRITE:
            return "a write is never repeated by the proxy"
        case Kind.RESENT if call.cancel or not call.rule.idempotency_arg:
            return "it is cancelled, or its upstream takes no key"
        case Kind.LOST if call.phase is Phase.QUEUED and call.effect is not Effect.UNKNOWN:
            return "no attempt of it is unanswered"
        case Kind.DOUBTED if call.is_read:
            return "a read has no effect to doubt"
        case Kind.APPROVED if call.pause_reason is not PauseReason.APPROVAL:
            return "it does not wait for an approval"
        case Kind.APPLIED | Kind.NOT_APPLIED | Kind.RUN_AGAIN if not call.uncertain:
            return "its outcome is already known"
        case Kind.PROBED if call.phase is Phase.CANCELLED and (call.job or not call.uncertain):
            return "its outcome is known, or its job has the word on that"
        case Kind.COMPENSATED if call.effect is not Effect.APPLIED:
            return "it is not applied"
    return None


def apply(before: Call, event: Event) -> Call:
    """The call after one more event. Raises `IllegalEvent` when that cannot happen to it."""
    kind = event.kind
    call = replace(before, phase=after(before.phase, kind), version=before.version + 1)
    if kind in NOTES:
        _note(call, event)
        return call
    call.updated_at = event.at
    if before.phase is Phase.NEW:  # `accepted` carries the record itself
        return call
    if why := refusal(before, kind):
        raise IllegalEvent(f"call {before.id} cannot be {kind}: {why}")
    if call.phase is not before.phase:
        _leave_phase(call, event.at)
    _move(call, before, event)
    if call.phase is Phase.UNKNOWN and not call.settling:
        call.reported_unknown = True
    if call.phase is Phase.CANCELLED and before.settling:
        _go_on_settling(call, before, event)
    if not _needs_owner(call):
        call.owner = None
    return call


def fold(history: Iterable[Event]) -> Call:
    """Raises `IllegalEvent` for what is not a possible history."""
    remaining = iter(history)
    first = next(remaining, None)
    if not isinstance(first, events.CallAccepted):
        raise IllegalEvent("a call's history begins with its acceptance")
    call = apply(first.call, first)
    for event in remaining:
        call = apply(call, event)
    return call


def with_change(checkpoint: Checkpoint, change: Change | None) -> Checkpoint:
    if change is None:
        return checkpoint
    return replace(checkpoint, tool=change.tool or checkpoint.tool, entry=change.entry or checkpoint.entry)


def _go_on_settling(call: Call, before: Call, event: Event) -> None:
    """A probe of a cancelled write outlasts the cancel's acknowledgement, and ends once there is word of the write."""
    if call.job:
        call.settling = False
    elif not call.uncertain:
        call.settling, call.due_at = False, None
    elif isinstance(event, events.CallAcknowledged):
        call.due_at = before.due_at


def _needs_owner(call: Call) -> bool:
    awaits_ack = call.phase is Phase.CANCELLED and call.terminal_ack is None
    return call.phase in OPEN or call.due_at is not None or awaits_ack


def _leave_phase(call: Call, at: float) -> None:
    if call.running_since is not None:
        call.running_time = round(call.running_time + max(at - call.running_since, 0), 6)
    call.running_since = at if call.phase is Phase.RUNNING else None
    call.pause_reason = call.held_at = call.expires_at = call.due_at = call.reason = None
    call.settling = False
    call.ended_at = None if call.phase in OPEN else at


def _move(call: Call, before: Call, event: Event) -> None:
    match event:
        case events.Sending():
            _send(call, event)
        case events.Answering():
            _answer(call, before, event)
        case events.CallParked() if call.phase is Phase.CANCELLED:  # there is a job to cancel after all
            call.job, call.due_at, call.terminal_ack = event.job, event.at, None
        case events.Hold():
            _hold(call, before, event)
        case events.CallApproved():
            call.approval = Consent(event.by, event.at, event.ref, event.reason, event.until, event.approver)
            call.expires_at = event.until
            _make_due(call, event.at)
        case events.CallResumed():
            if event.seal:
                call.checkpoint, call.seal = with_change(call.checkpoint, call.changed), event.seal
            call.changed = None
            _make_due(call, event.at)
        case events.CallReplied():
            call.round += 1
            if not event.partial:
                _make_due(call, event.at)
        case events.CallUnsent():
            call.attempts -= 1
            call.tries += 1
            call.effect = event.effect
            if not call.attempts:
                call.sent_at = None
        case events.CallInterrupted():
            call.tries += 1
            call.job = None
            _keep_progress(call, event.progress)
        case events.CallLost():
            call.reason, call.sender_stopped = event.reason, event.stopped
            call.due_at, call.settling, call.tries = event.due_at, event.settling, 0
            call.effect_class = event.effect_class or call.effect_class
            _keep_progress(call, event.progress)
        case events.CallDoubted():
            call.reason, call.effect, call.doubted = event.reason, Effect.UNKNOWN, True
            call.due_at, call.settling, call.sender_stopped = None, False, False
        case events.CallProbed():
            call.due_at, call.settling = event.due_at, event.settling
            call.tries += 1
            if event.stopped is not None:
                call.sender_stopped = event.stopped
        case events.Settling():
            _settle(call, event)
        case events.CallFailed():
            call.reason = event.reason
        case events.CallDenied():
            call.reason, call.retry_at = event.reason, event.retry_at
        case events.CallCancelled():
            _cancel(call, before, event)
        case events.CallAcknowledged():
            call.terminal_ack, call.due_at = event.ack, None
            call.effect = event.effect or call.effect
            _keep_progress(call, event.progress)
        case events.CallCompensated():
            call.effect = Effect.COMPENSATED


def _make_due(call: Call, at: float) -> None:
    call.pause_reason, call.reason, call.due_at = None, None, at


def _keep_progress(call: Call, progress: float | None) -> None:
    if progress is not None:
        call.progress = progress


def _send(call: Call, event: events.Sending) -> None:
    call.child_envelope = None
    if isinstance(event, events.CallSent):
        call.child_envelope = event.child_envelope
        call.effect_class = event.effect_class or call.effect_class
        call.credential = event.credential or call.credential
        call.captured = event.captured or call.captured
    call.attempts += 1
    call.attempt = event.span_id
    call.sent_at = call.sent_at or event.at
    call.bytes_sent += event.bytes
    call.effect = Effect.NONE if call.is_read else Effect.UNKNOWN
    call.sender_stopped = False


def _hold(call: Call, before: Call, event: events.Hold) -> None:
    same_hold = before.pause_reason is event.pause_reason
    call.held_at = before.held_at if same_hold else event.at
    call.pause_reason, call.reason, call.expires_at = event.pause_reason, event.reason, event.expires_at
    call.due_at = event.expires_at if event.due_at is None else event.due_at
    call.changed = None
    match event:
        case events.CallHeld():
            call.changed = event.changed
            if event.credential:
                call.credential, call.approval = event.credential, None
            if event.disapproved:
                call.approval = None
        case events.CallAsked():
            call.effect = event.effect
        case events.CallParked():
            call.job, call.tries = event.job, 0


def _answer(call: Call, before: Call, event: events.Answering) -> None:
    call.answered, call.delivered = True, False
    call.key = before.live_key  # a key that was freed may be another call's by now
    call.answer_digest = event.digest
    call.bytes_received += event.bytes
    call.captured = event.captured or call.captured
    call.is_error = event.is_error or isinstance(event, events.CallErrored)
    _keep_progress(call, event.progress)
    if before.effect is not Effect.COMPENSATED and not call.is_read:
        call.effect = Effect.FAILED if call.is_error else Effect.APPLIED
    if call.phase is Phase.CANCELLED:
        call.terminal_ack, call.due_at = "answered", None
    if call.verdict:
        said_applied = call.verdict.outcome is Kind.APPLIED
        if said_applied == call.is_error:
            call.verdict = replace(call.verdict, overridden=True)


def _settle(call: Call, event: events.Settling) -> None:
    call.verdict = Verdict(outcome=Kind(event.kind), **asdict(event))
    call.delivered = False
    if isinstance(event, events.CallApplied):
        call.effect = Effect.APPLIED
    elif isinstance(event, events.CallNotApplied):
        call.effect = Effect.NONE
    if call.phase is Phase.CANCELLED:
        call.terminal_ack = call.terminal_ack or "unconfirmed"


def _cancel(call: Call, before: Call, event: events.CallCancelled) -> None:
    call.cancel = CancelOrder(**asdict(event))
    if call.phase is Phase.UNKNOWN:  # it stays so; the cancel only stops its re-sending
        return
    call.reason = event.reason
    if before.phase is not Phase.QUEUED:
        if call.job:  # passing the cancel on is work that waits
            call.due_at, call.tries = event.at, 0
    elif not call.attempts:
        call.terminal_ack = "never_sent"
    elif call.effect is Effect.UNKNOWN:
        call.terminal_ack = "unconfirmed"
    else:
        call.terminal_ack = "answered"


def _note(call: Call, event: Event) -> None:
    match event:
        case events.RequestJoined():
            call.requests = {**call.requests, event.span_id: event.worker}
            if event.origin:
                call.origin, call.unattended, call.departure = event.span_id, False, None
            call.run_attempt = event.run_attempt or call.run_attempt
            call.superseded &= event.tool_call_id is None
        case events.RequestResponded():
            _unseat(call, event.span_id)
            call.delivered |= event.delivered
            call.handed_off |= event.handed_off
            if event.handed_off and event.span_id in (call.origin, None):
                _depart(call, event)
        case events.RequestLeft():
            _unseat(call, event.span_id)
            if event.timed_out_after is not None:
                call.timed_out_after = event.timed_out_after
            call.retry_timed_out |= event.retry_timed_out
            if event.span_id == call.origin:
                _depart(call, event)
        case events.CallUndelivered():
            call.delivered = False
            call.superseded |= event.superseded
        case events.CallRepeated():
            call.repeated = Verdict(Kind.RUN_AGAIN, **asdict(event))
        case events.CallAdopted():
            call.owner = event.worker
            call.fence += 1
        case events.CallDisowned():
            call.owner = None
        case events.CallReminded():
            call.due_at = event.due_at
            call.escalated |= event.escalated
        case events.CallPolled():
            call.due_at, call.tries = event.due_at, event.tries
            _keep_progress(call, event.progress)
        case events.CallCompensating():
            call.compensation = event.call_id
        case events.CallPurged():
            call.purged = True


def _depart(call: Call, event: events.RequestResponded | events.RequestLeft) -> None:
    call.unattended = True
    if event.connection and event.left_at:
        call.departure = Departure(event.connection, event.left_at)


def _unseat(call: Call, span_id: str | None) -> None:
    call.requests = {span: worker for span, worker in call.requests.items() if span != span_id}
