"""Recording what came of an attempt: an answer, a question, a job, or nothing.

Each step is harmless to repeat, since it is owed until it is committed. An answer is taken from whoever received it.
Anything less is taken only from the worker that still owns the attempt.
"""

import re

from msgspec import Struct

from mcp_durable.core import holds, jsontext, losses, slices
from mcp_durable.core.calls import Call, OpenJob
from mcp_durable.core.events import (
    CallAcknowledged,
    CallAdopted,
    CallAnswered,
    CallDisowned,
    CallErrored,
    CallUnsent,
    Event,
)
from mcp_durable.core.gate import Outage
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.losses import Loss
from mcp_durable.core.plain import pieces_without_tokens, without_tokens
from mcp_durable.core.slices import Steps
from mcp_durable.core.states import TRANSITIONS, Effect, Kind, Phase
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.steps.captures import Outcome
from mcp_durable.engine.steps.changes import change, change_if_current, written_since
from mcp_durable.journal import Payload, Tx
from mcp_durable.wire.large import writing

_SAYS_CANCELLED = re.compile(r"cancel|abort", re.IGNORECASE)


class Answer(Struct):
    """`{"result": …}` or `{"error": …}`, ready to be stored."""

    message: JsonObject
    body: bytes
    digest: str
    progress: float | None
    capture: Outcome | None = None

    @classmethod
    def of(cls, message: JsonObject, key: bytes, progress: float | None = None) -> "Answer":
        body = without_tokens(jsontext.encode(message))
        return cls(message, body, jsontext.bytes_digest(body, key), progress)

    @classmethod
    def in_steps(cls, message: JsonObject, key: bytes, progress: float | None = None) -> Steps["Answer"]:
        """Like `of`, for a large one."""
        body = yield from writing.joined(pieces_without_tokens(slices.pieces(message, jsontext.encode)))
        digest = yield from writing.bytes_digest(body, key)
        return cls(message, body, digest, progress)

    @property
    def is_error(self) -> bool:
        return "error" in self.message or object_at(self.message, "result").get("isError") is True

    @property
    def payload(self) -> Payload:
        return Payload("answer", self.body, self.digest)

    def event(self, now: float) -> Event:
        if self.message.get("error") is None:
            captured = self.capture.captured if self.capture else None
            return CallAnswered(now, self.digest, len(self.body), self.is_error, None, self.progress, captured)
        code = object_at(self.message, "error").get("code")
        return CallErrored(now, self.digest, len(self.body), True, code if type(code) is int else None, self.progress)

    @property
    def only_confirms_cancel(self) -> bool:
        """Some servers answer a cancel with an error that says so, and says nothing of the effect."""
        return self.is_error and len(self.body) < 1000 and _SAYS_CANCELLED.search(self.body.decode()) is not None


def answered(tx: Tx, known: Call, answer: Answer, *, store: bool) -> None:
    """Without `store`, the journal learns how the call came out, and not what the answer says."""
    event = answer.event(tx.now)
    payload = answer.payload if store else None
    if known.phase is Phase.RUNNING and change_if_current(tx, known, event, payload=payload):
        _keep_capture(tx, known, answer, store=store)
        return
    call = tx.calls.get(known.id)
    if call is None or event.kind not in TRANSITIONS[call.phase] or call.answered:
        return
    if call.phase is not Phase.CANCELLED or not answer.only_confirms_cancel:
        change(tx, call, event, payload=payload)
        _keep_capture(tx, call, answer, store=store)
    elif call.terminal_ack != "answered":
        change(tx, call, CallAcknowledged(tx.now, "answered", progress=answer.progress))


def _keep_capture(tx: Tx, call: Call, answer: Answer, *, store: bool) -> None:
    if store and answer.capture and answer.capture.payload:
        tx.calls.put_payload(call.id, *answer.capture.payload)


def in_flight(tx: Tx, known: Call) -> Call | None:
    """The call, if the attempt that it had when it was known is still open, and still this worker's to end."""
    call = tx.calls.get(known.id)
    if call is None or (call.attempt, call.owner, call.fence) != (known.attempt, known.owner, known.fence):
        return None
    unacknowledged = call.phase is Phase.CANCELLED and call.terminal_ack is None
    return call if unacknowledged or call.phase in (Phase.RUNNING, Phase.PARKED) else None


def not_taken(tx: Tx, permit: SendPermit, outage: Outage, *, passing: bool) -> None:
    """`passing`: a token was renewed or a process died just now, so there is no reason yet to trouble the caller."""
    call = in_flight(tx, permit.call)
    if call is None or call.phase is Phase.PARKED:
        return
    if call.phase is Phase.CANCELLED:
        first = call.attempts == 1
        change(tx, call, CallAcknowledged(tx.now, "never_sent" if first else "unconfirmed", permit.effect_before))
        return
    unsent = CallUnsent(tx.now, permit.effect_before, outage.message)
    if passing and not call.tries:
        change(tx, call, unsent, holds.briefly(tx.now, outage.message))
    else:
        change(tx, call, unsent, holds.after_outage(call, outage.reason, outage.message, tx.now))


def lost(
    tx: Tx, known: Call, why: str, *, stopped: bool = False, progress: float | None = None, repeats: bool = False
) -> None:
    if (call := in_flight(tx, known)) is None:
        return
    if call.phase is Phase.CANCELLED:
        change(tx, call, CallAcknowledged(tx.now, "unconfirmed", progress=progress))
    else:
        loss = Loss(why, written_since(tx, call), stopped, progress=progress, repeats=repeats)
        change(tx, call, *losses.answer_lost(call, tx.now, loss))


def overdue(tx: Tx, known: Call, progress: float | None, *, draining: bool) -> None:
    """A read is to be sent again, through the gate like any other attempt.

    A `draining` worker leaves that to the retry's: its client may have been restarted because that server hung.
    """
    call = in_flight(tx, known)
    if call and call.phase is Phase.RUNNING:
        call = change(tx, call, *losses.overdue(tx.now, progress))
        if draining and call.owner and (heir := _heir(tx, call)):
            change(tx, call, CallDisowned(tx.now, call.owner), CallAdopted(tx.now, heir))
    else:
        lost(tx, known, "its server did not answer", progress=progress)


def _heir(tx: Tx, call: Call) -> str | None:
    waiting = [each for each in tx.workers.all() if each.id != call.owner and each.id in call.requests.values()]
    return next((each.id for each in waiting if each.alive and each.record.reaches(call)), None)


def asked(tx: Tx, permit: SendPermit, result: JsonObject) -> None:
    """The upstream answered `input_required`: nothing is open there until the call is sent again."""
    call = in_flight(tx, permit.call)
    if call is None or call.phase is Phase.PARKED:
        return
    if call.phase is Phase.CANCELLED:
        change(tx, call, CallAcknowledged(tx.now, "answered", permit.effect_before))
        return
    questions = {
        "requests": object_at(result, "inputRequests"),
        "state": result.get("requestState"),
        "replies": {},
        "extras": {name: value for name, value in result.items() if name not in ("inputRequests", "requestState")},
    }
    tx.calls.put_payload(call.id, "input", jsontext.encode(questions))
    change(tx, call, holds.asked(tx.now, permit.effect_before))


def job_started(tx: Tx, known: Call, job: OpenJob, first_poll: float) -> None:
    """The upstream answered with work that goes on: a job, or a task of its own."""
    call = tx.calls.get(known.id)
    if call is None or call.job or call.answered or Kind.PARKED not in TRANSITIONS[call.phase]:
        return
    if call.effect is Effect.UNKNOWN or call.is_read:  # or else a verdict came first
        change(tx, call, holds.for_job(tx.now, job, first_poll))
