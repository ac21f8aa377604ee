"""May it be sent? This module alone makes a `SendPermit`, and nothing reaches an upstream for a call without one.

Each function asks `core.gate`, with the tool, the rule, the envelope and its epoch as they are now. A permit to send
the call itself is made in the transaction that records the sending, so the journal knows before the upstream does.
Only a read that nothing guards may go first. An undo and a `run_again` are new calls, and pass here like any other.
"""

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import allowances, gate, holds, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.captures import NoUndo, ToolCall
from mcp_durable.core.envelopes import Chain, Envelope, spend, without_runs
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.events import CallDenied, CallFailed, CallHeld, CallResent, CallSent, CallUnsent, Event
from mcp_durable.core.gate import Situation, ToolState
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rights import Rights
from mcp_durable.core.states import Effect, PauseReason, Phase
from mcp_durable.engine import ids
from mcp_durable.engine.steps import captures, delegate, limits, line
from mcp_durable.engine.steps.captures import Reading
from mcp_durable.engine.steps.changes import change, end_envelope, owned, written_since
from mcp_durable.journal import NewCall, Payload, Tx


class SendPermit(Struct, frozen=True):
    """Leave to speak to a call's upstream. One task holds it, and no other ever does."""

    call: Call
    """As the permit's transaction left it."""
    span_id: str
    request: JsonObject
    """The call's `params`, less the tool's name."""
    envelope: Envelope
    """Its caller's, or under a `delegate` rule the child's."""
    effect_before: Effect = Effect.NONE
    token: str | None = None


class NotPermitted(DurableError):
    """Not now. The message says why."""


class DamagedCheckpoint(DurableError):
    def __init__(self) -> None:
        super().__init__("its checkpoint is damaged")


class Draft(Struct):
    """A call before it is accepted."""

    call: Call
    request: JsonObject
    tool: ToolState
    arguments: JsonObject = {}
    body: bytes = b""
    """The request as it is stored."""
    body_digest: str = ""
    """A large request comes with both, since making them takes long."""

    def __post_init__(self) -> None:
        self.arguments = self.request.get("arguments") or {}
        self.body = self.body or jsontext.encode(self.request)

    @property
    def payload(self) -> Payload:
        return Payload("request", self.body, self.body_digest)


class _Decision(Struct):
    event: Event
    chain: Chain
    """With the write counted, if this is one."""
    child: Envelope | None = None
    token: str | None = None

    def permit(self, before: Call, after: Call, request: JsonObject) -> SendPermit | None:
        if not isinstance(self.event, CallSent):
            return None
        envelope = self.child or without_runs(self.chain)[-1]
        return SendPermit(after, self.event.span_id, request, envelope, before.effect, self.token)


def new_call(
    tx: Tx, draft: Draft, chain: Chain, first_events: list[Event], max_queue: int
) -> tuple[Call, SendPermit | None]:
    """Record a new call, and in the same breath send it, hold it or deny it."""
    call = draft.call
    charged = chain if call.compensates else _charged(draft, chain, tx.now)
    at = Situation(tx.now, charged, draft.arguments, draft.tool, _calls_ahead(tx, call, charged), max_queue)
    decision = _decide(tx, call, at, len(draft.body))
    if isinstance(decision.event, CallSent | CallHeld):
        for each in decision.chain:
            tx.envelopes.update(each)
    recorded = change(tx, call, *first_events, decision.event, payload=_request_payload(draft, decision.event))
    return recorded, decision.permit(call, recorded, draft.request)


def read_ahead(tx: Tx, draft: Draft, chain: Chain, first_events: list[Event]) -> tuple[NewCall, SendPermit] | None:
    """For a new call that may be sent now and recorded afterwards. Nothing is written."""
    call, at = draft.call, Situation(tx.now, chain, draft.arguments, draft.tool)
    if not gate.may_be_recorded_later(call, at):
        return None
    decision = _decide(tx, call, at, len(draft.body))
    if not isinstance(decision.event, CallSent):
        return None
    read, sent = NewCall(call), replace(decision.event, after_seq=tx.latest_event())
    permit = decision.permit(call, read.add(*first_events, sent, payload=_request_payload(draft, sent)), draft.request)
    return (read, permit) if permit else None


def held_call(
    tx: Tx, known: Call, tool: ToolState, unstored: JsonObject | None, reading: Reading | None = None
) -> SendPermit | None:
    """Let a held call go, if all that was true when it was accepted still is. `unstored` is its request in memory.

    Raises `Overtaken` if what was read for it is out of date.
    """
    call = owned(tx, known)
    if call is None or call.phase is not Phase.QUEUED or call.pause_reason in holds.WAITS_FOR_OTHERS:
        return None
    if lapsed := holds.lapse(call, tx.now):
        change(tx, call, lapsed)
        return None
    request = intact_request(tx, call) or unstored
    if request is None:
        change(tx, call, _without_request(tx, call))
        return None
    size = tx.calls.payload_size(call.id, "request")
    body = jsontext.encode(request) if size is None else b""
    chain = tx.envelopes.chain(call.envelope_path)
    at = Situation(tx.now, chain, request.get("arguments") or {}, tool, _calls_ahead(tx, call, chain))
    at.written_since = written_since(tx, call)
    decision = _decide(tx, call, at, size or len(body), reading)
    if decision.chain is not chain:
        for each in decision.chain:
            tx.envelopes.update(each)
    held_after_all = body and isinstance(decision.event, CallHeld) and not call.attempts
    payload = Payload("request", body) if held_after_all else None
    request = _with_replies(tx, call, request)
    return decision.permit(call, change(tx, call, decision.event, payload=payload), request)


def resend(tx: Tx, known: Call, tool: ToolState) -> SendPermit:
    """For an unknown call, under the same key. Raises `NotPermitted` or `DamagedCheckpoint`."""
    call = owned(tx, known)
    if call is None or call.phase is not Phase.UNKNOWN or call.cancel:
        raise NotPermitted("it may no longer be re-sent")
    if (request := intact_request(tx, call)) is None:
        raise DamagedCheckpoint
    chain = tx.envelopes.chain(call.envelope_path)
    if why := gate.resend_obstacle(call, Situation(tx.now, chain, request.get("arguments") or {}, tool)):
        raise NotPermitted(f"it was not re-sent: {why}")
    resent = CallResent(tx.now, ids.span_id(), tx.calls.payload_size(call.id, "request") or 0)
    return SendPermit(change(tx, call, resent), resent.span_id, request, without_runs(chain)[-1])


def follow_up(tx: Tx, call: Call, tool: ToolState) -> SendPermit:
    """For a probe, a poll or a cancel of work that was sent. Raises `NotPermitted` or `DamagedCheckpoint`."""
    if why := gate.follow_up_obstacle(call, tool):
        raise NotPermitted(why)
    request = intact_request(tx, call)
    is_task = call.open_task is not None  # it is asked after by its id alone
    if request is None and not is_task:
        raise DamagedCheckpoint
    return SendPermit(call, call.trace.span_id, request or {}, tx.envelopes.chain(call.caller_path)[-1])


def capture(
    tx: Tx, known: Call, request: JsonObject, tool: ToolState, read: ToolCall, pack_reads: ToolState | None
) -> SendPermit:
    """For one read of what a call replaces. Raises `NotPermitted`, or `NoUndo` if that read is not to be made at all.

    `pack_reads` is the tool that is read with, where a pack chose it. What is read goes to no caller, so it needs no
    scope. But a read outside the scope is made as the principal's, so the delegate hears nothing that it causes.
    """
    chain = tx.envelopes.chain(known.envelope_path)
    at = Situation(tx.now, chain, request.get("arguments") or {}, tool)
    if known.phase is Phase.QUEUED:
        _require_sendable(tx, known, at)
    elif why := gate.follow_up_obstacle(known, tool):
        raise NotPermitted(why)
    rights = gate.rights(known, at)
    if pack_reads and gate.keeps_pack_from_reading(pack_reads, rights.facts(read.arguments)):
        raise NoUndo(f"the rules restrict {read.tool}, so what it touched was not read")
    in_scope = rights.refusal(f"{known.server}/{read.tool}", read.arguments) is None
    return SendPermit(known, known.trace.span_id, request, without_runs(chain)[-1] if in_scope else chain[0])


def _require_sendable(tx: Tx, known: Call, at: Situation) -> None:
    """Nothing is read for a call that would not be sent."""
    call = owned(tx, known)
    if call is None or call.phase is not Phase.QUEUED or call.pause_reason in holds.WAITS_FOR_OTHERS:
        raise NotPermitted("its call was not to be sent")
    at.ahead = _calls_ahead(tx, call, at.chain)
    if _obstacle(tx, call, at):
        raise NotPermitted("its call was not to be sent yet")


def unrecorded(draft: Draft, chain: Chain, now: float) -> SendPermit | None:
    """For a plain read, when the journal cannot be written. `chain` is the latest that could be read."""
    call = replace(draft.call, checkpoint=replace(draft.call.checkpoint, epoch=chain[-1].epoch))
    if not gate.may_go_unrecorded(call, Situation(now, chain, draft.arguments, draft.tool)):
        return None
    return SendPermit(call, ids.span_id(), draft.request, without_runs(chain)[-1])


def withdraw(tx: Tx, before: Call, worker_id: str, why: str, *, retry: bool) -> None:
    """A permit's commit was reported as failed, so nothing was sent. In case it was committed after all, say so."""
    call = tx.calls.get(before.id)
    if call is None or call.owner != worker_id:
        return
    if call.phase is Phase.RUNNING and call.attempts == before.attempts + 1:
        call = change(tx, call, CallUnsent(tx.now, before.effect, why), holds.briefly(tx.now, why))
    if call.phase is Phase.QUEUED and not retry:
        change(tx, call, CallFailed(tx.now, why, code="journal_unavailable"))


def intact_request(tx: Tx, call: Call) -> JsonObject | None:
    """The stored request, unless it or the checkpoint is no longer what was accepted."""
    body = tx.calls.payload(call.id, "request")
    if body is None or call.seal != call.seal_with(body, tx.key):
        return None
    return dict(jsontext.loads(body))


def _charged(draft: Draft, chain: Chain, now: float) -> Chain:
    """The chain with the new call counted. The call is told which role pays for it, if one must."""
    call, roles = draft.call, draft.tool.roles
    charged = spend(chain, call.twin, call.cost)
    call.paid_by = None  # an earlier run of this step may have chosen one
    if roles and (payers := Rights.behind(call, chain, roles).payers(call.label, draft.arguments)):
        call.paid_by, charged[0] = allowances.spend(charged[0], payers, call, now)
    return charged


def _obstacle(tx: Tx, call: Call, at: Situation) -> Event | None:
    obstacle, rule = gate.obstacle(call, at), at.tool.rule
    if gate.is_limited(call, rule, obstacle) and (excess := limits.excess(tx, call, at.chain, rule)):
        return holds.over_limit(call, excess, tx.now)
    return obstacle


def _decide(tx: Tx, call: Call, at: Situation, size: int, reading: Reading | None = None) -> _Decision:
    if obstacle := _obstacle(tx, call, at):
        return _Decision(obstacle, at.chain)
    reading = reading and captures.still_true(tx, reading)
    if refused := captures.undo_obstacle(tx, call, reading):
        return _Decision(refused, at.chain)
    child = token = None
    if grant := call.rule.delegate:
        if call.child_envelope and (earlier := tx.envelopes.get(call.child_envelope)):
            end_envelope(tx, earlier, "its call is sent again, with a new token")
        try:
            child, token = delegate.issue(
                tx, gate.rights(call, at).parent_of_child(at.chain), grant, by="rule", for_call=call
            )
        except Refusal as refusal:
            why = f"its delegate rule cannot be met. {refusal.message}"
            return _Decision(CallDenied(tx.now, by="policy", reason=why), at.chain)
    if gate.is_limited(call, at.tool.rule, None):
        limits.count(tx, call, at.chain, at.tool.rule)
    sent, chain = gate.sending(call, at, ids.span_id(), size, child)
    if reading:
        sent = replace(sent, captured=captures.keep(tx, call, reading))
    return _Decision(sent, chain, child, token)


def _calls_ahead(tx: Tx, call: Call, chain: Chain) -> int | None:
    may_have_to_wait = call.after or call.paid_by or len(chain) > 1 or chain[0].budget
    return line.calls_ahead(tx, call, chain) if may_have_to_wait else None


def _request_payload(draft: Draft, first_step: Event) -> Payload | None:
    return draft.payload if _keeps_request(draft.call, first_step) else None


def _keeps_request(call: Call, first_step: Event) -> bool:
    """With `"record": "digests"`, arguments are stored only while a hold or a rule needs them."""
    rule = call.rule
    if rule.record != "digests":
        return True
    if isinstance(first_step, CallHeld):
        # While its server starts, the worker that its caller waits on has them in memory.
        caller_waits = call.owner is not None and not call.checkpoint.client.detached
        if not (first_step.brief and caller_waits):
            return True
    return isinstance(first_step, CallSent | CallHeld) and bool(rule.reconcile or rule.idempotency_arg or rule.job)


def _without_request(tx: Tx, call: Call) -> Event:
    if call.rule.record == "digests" and tx.calls.payload_size(call.id, "request") is None:
        return CallFailed(tx.now, "it was interrupted, and its arguments were not stored", code="interrupted")
    return holds.hold(PauseReason.TOOL_CHANGED, tx.now, "its checkpoint is damaged")


def _with_replies(tx: Tx, call: Call, request: JsonObject) -> JsonObject:
    """The request with the client's replies, when the upstream's last answer was `input_required`."""
    asked = tx.calls.read_payload(call.id, "input") if call.round else None
    if not asked or "state" not in asked:
        return request
    request = {name: value for name, value in request.items() if name not in ("inputResponses", "requestState")}
    if asked["replies"] or asked["requests"]:
        request["inputResponses"] = {key: reply.get("result") for key, reply in asked["replies"].items()}
    if asked["state"] is not None:
        request["requestState"] = asked["state"]
    return request
