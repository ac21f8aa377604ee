"""Events, and what each does to a call. A record is the fold of its events."""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import (
    NOTES,
    OPEN,
    UNCERTAIN,
    VERDICTS,
    Effect,
    IllegalEvent,
    Kind,
    PauseReason,
    Phase,
    after,
)


class Event(Struct, frozen=True):
    kind: str
    at: float
    data: JsonObject
    """Never arguments or results: events outlive payloads."""


def event(kind: str, at: float, /, **data: Any) -> Event:
    if None in data.values():
        data = {name: value for name, value in data.items() if value is not None}
    return Event(kind, at, data)


_REFUSALS: dict[Kind, tuple[Callable[[Call], object], str]] = {
    Kind.INTERRUPTED: (lambda call: call.effect_class is EffectClass.WRITE, "a write is never repeated by the proxy"),
    Kind.RESENT: (
        lambda call: call.cancel or not call.rule.idempotency_arg,
        "it is cancelled, or its upstream takes no key",
    ),
    Kind.APPROVED: (lambda call: call.pause_reason is not PauseReason.APPROVAL, "it does not wait for an approval"),
    **dict.fromkeys(VERDICTS, (lambda call: not call.unsettled, "its outcome is already known")),
    **dict.fromkeys((Kind.ANSWERED, Kind.ERRORED), (attrgetter("answered"), "it has its answer")),
    Kind.COMPENSATED: (lambda call: call.effect is not Effect.APPLIED, "it is not applied"),
}


def refusal(call: Call, kind: Kind) -> str | None:
    """Why this event cannot happen now, beyond what the table says."""
    if kind not in _REFUSALS:
        return None
    applies, why = _REFUSALS[kind]
    return why if applies(call) else None


def apply(before: Call, happened: Event) -> Call:
    """The call after one more event. Raises `IllegalEvent` when that cannot happen to it."""
    kind = happened.kind if type(happened.kind) is Kind else Kind(happened.kind)
    call = replace(before)
    call.phase = phase = after(before.phase, kind)
    call.version += 1
    if kind in NOTES:
        _note(call, kind, happened.data)
        return call
    if kind in _REFUSALS and (why := refusal(before, kind)):
        raise IllegalEvent(f"call {before.id} cannot be {kind}: {why}")
    call.updated_at = happened.at
    if not before.version:  # `accepted` carries the record itself
        return call
    if phase is not before.phase:
        _leave_phase(call, happened.at)
    _move(call, before, kind, happened.at, happened.data)
    awaits_ack = False
    if phase in UNCERTAIN:
        awaits_ack = phase is Phase.CANCELLED and call.terminal_ack is None
        call.reported_unknown |= phase is Phase.UNKNOWN and not call.settling
    if not (phase in OPEN or call.due_at or awaits_ack):
        call.owner = None
    return call


def fold(events: Iterable[Event]) -> Call:
    first, *rest = events
    call = apply(Call.from_stored(first.data), first)
    for each in rest:
        call = apply(call, each)
    return call


def _leave_phase(call: Call, at: float) -> None:
    if call.running_since is not None:
        call.running_time = round(call.running_time + max(at - call.running_since, 0), 6)
    call.running_since = at if call.phase is Phase.RUNNING else None
    call.pause_reason = call.held_at = call.expires_at = call.due_at = call.reason = None
    call.settling = False
    call.ended_at = None if call.phase in OPEN else at


def _move(call: Call, before: Call, kind: Kind, at: float, data: JsonObject) -> None:
    call.progress = data.get("progress", call.progress)
    match kind:
        case Kind.SENT | Kind.RESENT:
            call.attempts += 1
            call.attempt, call.sent_at = data["span_id"], call.sent_at or at
            call.bytes_sent += data["bytes"]
            call.child_envelope = data.get("child_envelope")
            call.effect = Effect.NONE if call.is_read else Effect.UNKNOWN
            call.sender_stopped = False
        case Kind.ANSWERED | Kind.ERRORED:
            _answer(call, before, kind, at, data)
        case Kind.PARKED if call.phase is Phase.CANCELLED:
            call.job, call.due_at, call.terminal_ack = data["job"], at, None
        case Kind.HELD | Kind.PARKED | Kind.ASKED:
            _hold(call, before, at, data)
            if kind is Kind.ASKED:
                call.effect = Effect(data["effect"])
            if kind is Kind.PARKED:
                call.job, call.tries = data.get("job"), 0
        case Kind.APPROVED:
            call.approval = {**data, "at": at}
            call.pause_reason, call.reason, call.expires_at, call.due_at = None, None, data["until"], at
        case Kind.RESUMED:
            call.pause_reason, call.reason, call.due_at = None, None, at
            if "seal" in data:
                call.checkpoint, call.seal = {**call.checkpoint, **(call.changed or {})}, data["seal"]
            call.changed = None
        case Kind.REPLIED:
            call.round += 1
            if not data.get("partial"):
                call.pause_reason, call.reason, call.due_at = None, None, at
        case Kind.UNSENT:
            call.attempts, call.tries = call.attempts - 1, call.tries + 1
            call.effect = Effect(data["effect"])
            call.sent_at = call.sent_at if call.attempts else None
        case Kind.INTERRUPTED:
            call.tries, call.job = call.tries + 1, None
        case Kind.LOST | Kind.PROBED:
            call.reason = data.get("reason", call.reason)
            call.due_at = data.get("due_at")
            call.settling = data.get("settling", False)
            call.sender_stopped = data.get("stopped", call.sender_stopped)
            call.tries = call.tries + 1 if kind is Kind.PROBED else 0
        case Kind.APPLIED | Kind.NOT_APPLIED | Kind.RUN_AGAIN:
            call.verdict = {**data, "outcome": kind, "at": at}
            call.effect = {Kind.APPLIED: Effect.APPLIED, Kind.NOT_APPLIED: Effect.NONE}.get(kind, call.effect)
            call.delivered = False
            if call.phase is Phase.CANCELLED:
                call.terminal_ack = call.terminal_ack or "unconfirmed"
        case Kind.FAILED | Kind.DENIED:
            call.reason = data["reason"]
        case Kind.CANCELLED:
            call.cancel = {**data, "at": at}
            if call.phase is Phase.CANCELLED:
                call.reason = data.get("reason")
                if before.phase is Phase.QUEUED:
                    unanswered = "unconfirmed" if call.effect is Effect.UNKNOWN else "answered"
                    call.terminal_ack = unanswered if call.attempts else "never_sent"
                elif call.job:
                    call.due_at, call.tries = at, 0  # passing the cancel on is work that waits
        case Kind.ACKNOWLEDGED:
            call.terminal_ack, call.due_at = data["ack"], None
            call.effect = Effect(data.get("effect", call.effect))
        case Kind.COMPENSATED:
            call.effect = Effect.COMPENSATED


def _hold(call: Call, before: Call, at: float, data: JsonObject) -> None:
    call.pause_reason = PauseReason(data["pause_reason"])
    call.held_at = before.held_at if before.pause_reason is call.pause_reason else at
    call.expires_at = data["expires_at"]
    call.due_at = data.get("due_at", call.expires_at)
    call.reason = data.get("reason")
    call.changed = data.get("changed")


def _answer(call: Call, before: Call, kind: Kind, at: float, data: JsonObject) -> None:
    call.answered, call.delivered = True, False
    call.key = before.live_key  # a key that was freed may be another call's by now
    call.answer_digest = data["digest"]
    call.bytes_received += data["bytes"]
    call.is_error = kind is Kind.ERRORED or data.get("is_error", False)
    if before.effect is not Effect.COMPENSATED and not call.is_read:
        call.effect = Effect.FAILED if call.is_error else Effect.APPLIED
    if call.phase is Phase.CANCELLED:
        call.terminal_ack, call.due_at = "answered", None
    if call.verdict and (call.verdict["outcome"] == Kind.APPLIED) == call.is_error:
        call.verdict = {**call.verdict, "overridden": True}


def _note(call: Call, kind: Kind, data: JsonObject) -> None:
    match kind:
        case Kind.JOINED:
            call.requests = {**call.requests, data["span_id"]: data["worker"]}
            if data.get("origin"):
                call.origin, call.unattended = data["span_id"], False
        case Kind.RESPONDED | Kind.LEFT:
            span_id = data.get("span_id")
            call.requests = call.requests.copy()
            call.requests.pop(span_id or "", None)
            call.delivered = call.delivered or data.get("delivered", False)
            call.timed_out_after = data.get("timed_out_after", call.timed_out_after)
            call.handed_off = call.handed_off or data.get("handed_off", False)
            if span_id in (call.origin, None) and (kind is Kind.LEFT or data.get("handed_off")):
                call.unattended = True
        case Kind.UNDELIVERED:
            call.delivered = False
        case Kind.ADOPTED:
            call.owner, call.fence = data["worker"], call.fence + 1
        case Kind.DISOWNED:
            call.owner = None
        case Kind.REMINDED:
            call.due_at = data["due_at"]
            call.escalated = call.escalated or data.get("escalated", False)
        case Kind.POLLED:
            call.due_at, call.tries = data["due_at"], data.get("tries", 0)
            call.progress = data.get("progress", call.progress)
        case Kind.COMPENSATING:
            call.compensation = data["call_id"]
        case Kind.PURGED:
            call.purged = True
