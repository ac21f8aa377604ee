"""Recording what came of an attempt. Each step is harmless to repeat, since it is owed until it is committed."""

import re

from msgspec import Struct

from mcp_durable.core import gate, jsontext, losses
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, event
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import without_tokens
from mcp_durable.core.states import TRANSITIONS, Effect, Kind, PauseReason, Phase
from mcp_durable.engine import ids
from mcp_durable.engine.changes import change, written_since
from mcp_durable.engine.checkpoint import Permission
from mcp_durable.journal import Tx
from mcp_durable.upstream.contract import AnswerLost, LoginRequired, NotTaken, RefusedByStatus

_SAYS_CANCELLED = re.compile(r"cancel|abort", re.IGNORECASE)


class Answer(Struct):
    """`{"result": …}` or `{"error": …}`, ready to be stored."""

    message: JsonObject
    body: bytes
    digest: str
    is_error: bool

    @classmethod
    def of(cls, message: JsonObject, key: bytes) -> "Answer":
        body = without_tokens(jsontext.encode(message))
        is_error = "error" in message or object_at(message, "result").get("isError") is True
        return cls(message, body, ids.payload_digest(body, key), is_error)

    def event(self, now: float, progress: float | None = None) -> Event:
        error = self.message.get("error")
        data: JsonObject = {"digest": self.digest, "bytes": len(self.body)}
        if self.is_error:
            data["is_error"] = True
            if isinstance(code := object_at(error).get("code"), int):
                data["code"] = code
        if progress is not None:
            data["progress"] = progress
        return Event(Kind.ANSWERED if error is None else Kind.ERRORED, now, data)

    @property
    def only_confirms_cancel(self) -> bool:
        """Some servers answer a cancel with an error that says so, and says nothing of the effect."""
        return self.is_error and len(self.body) < 1000 and _SAYS_CANCELLED.search(self.body.decode()) is not None


def outage_of(error: NotTaken) -> gate.Outage:
    reason = PauseReason.REAUTH_REQUIRED if isinstance(error, LoginRequired) else PauseReason.UPSTREAM_UNAVAILABLE
    return gate.Outage(reason, error.message)


def record_answer(tx: Tx, known: Call, answer: Answer, progress: float | None = None) -> None:
    """Needs no fence: whoever receives the upstream's answer has the truth about the call."""
    call = tx.calls.get(known.id, known)
    happened = answer.event(tx.now, progress)
    if call is None or happened.kind not in TRANSITIONS[call.phase] or call.answered:
        return
    if call.phase is Phase.CANCELLED and answer.only_confirms_cancel:
        if call.terminal_ack != "answered":
            change(tx, call, event(Kind.ACKNOWLEDGED, tx.now, ack="answered", progress=progress))
        return
    if call.checkpoint["rule"].get("record") != "digests":
        tx.calls.add_payload(call.id, "answer", answer.body)
    change(tx, call, happened)


def in_flight(tx: Tx, known: Call) -> Call | None:
    """The call, if the attempt that it had when it was known is still open, and still this worker's to end."""
    call = tx.calls.get(known.id, known)
    if call is None or (call.attempt, call.owner, call.fence) != (known.attempt, known.owner, known.fence):
        return None
    unacknowledged = call.phase is Phase.CANCELLED and call.terminal_ack is None
    return call if unacknowledged or call.phase in (Phase.RUNNING, Phase.PARKED) else None


def record_unsent(tx: Tx, known: Call, permission: Permission, error: NotTaken) -> None:
    if (call := in_flight(tx, known)) is None or call.phase is Phase.PARKED:
        return
    effect, outage = permission.effect_before, outage_of(error)
    if call.phase is Phase.CANCELLED:
        ack = "never_sent" if call.attempts == 1 else "unconfirmed"
        change(tx, call, event(Kind.ACKNOWLEDGED, tx.now, ack=ack, effect=effect))
        return
    # A renewed token, or a process that died just now: there is no reason yet to trouble the caller.
    if not call.tries and not isinstance(error, RefusedByStatus | LoginRequired):
        then = gate.hold(outage.reason, tx.now, outage.message, due_at=tx.now, brief=True)
    else:
        then = gate.after_outage(call, outage, tx.now)
    change(tx, call, event(Kind.UNSENT, tx.now, effect=effect, reason=outage.message), then)


def abandon(tx: Tx, call_id: str, permissions: list[Permission], why: str, *, retry: bool) -> None:
    """A checkpoint was reported as failed, so nothing was sent. In case it was committed after all, say so."""
    if (call := tx.calls.get(call_id)) is None:
        return
    for each in permissions:
        if call.phase is Phase.RUNNING and call.attempt == each.span_id:
            unsent = event(Kind.UNSENT, tx.now, effect=each.effect_before, reason=why)
            call = change(
                tx, call, unsent, gate.hold(PauseReason.UPSTREAM_UNAVAILABLE, tx.now, why, due_at=tx.now, brief=True)
            )
    if call.phase is Phase.QUEUED and not retry:
        change(tx, call, event(Kind.FAILED, tx.now, reason=why, code="journal_unavailable"))


def record_loss(tx: Tx, known: Call, error: AnswerLost, progress: float | None = None) -> None:
    if (call := in_flight(tx, known)) is None:
        return
    if call.phase is Phase.CANCELLED:
        change(tx, call, event(Kind.ACKNOWLEDGED, tx.now, ack="unconfirmed", progress=progress))
        return
    since = written_since(tx, call)
    events = losses.answer_lost(call, tx.now, error.message, stopped=error.stopped, written_since=since, seen=True)
    if progress is not None:
        events[0].data["progress"] = progress
    change(tx, call, *events)


def record_questions(tx: Tx, known: Call, permission: Permission, result: JsonObject) -> None:
    """The upstream answered `input_required`: nothing is open there until the call is sent again."""
    if (call := in_flight(tx, known)) is None or call.phase is Phase.PARKED:
        return
    if call.phase is Phase.CANCELLED:
        change(tx, call, event(Kind.ACKNOWLEDGED, tx.now, ack="answered", effect=permission.effect_before))
        return
    asked = {"requests": object_at(result, "inputRequests"), "state": result.get("requestState"), "replies": {}}
    extras = {name: value for name, value in result.items() if name not in ("inputRequests", "requestState")}
    tx.calls.put_payload(call.id, "input", jsontext.encode({**asked, "extras": extras}))
    why = "its server needs input from the client"
    change(tx, call, gate.hold(PauseReason.INPUT, tx.now, why, kind=Kind.ASKED, effect=permission.effect_before))


def record_job(tx: Tx, known: Call, job: JsonObject, timeout: float, first_poll: float) -> None:
    """The upstream answered with work that goes on: a job, or a task of its own."""
    call = tx.calls.get(known.id, known)
    if call is None or call.job or call.answered or Kind.PARKED not in TRANSITIONS[call.phase]:
        return
    if call.effect is not Effect.UNKNOWN and not call.is_read:  # a verdict came first
        return
    until = tx.now + timeout
    happened = gate.hold(
        PauseReason.JOB,
        tx.now,
        f"its {job['kind']} is running",
        kind=Kind.PARKED,
        job={**job, "until": until},
        due_at=min(tx.now + first_poll, until),
        expires_at=until,
    )
    change(tx, call, happened)
