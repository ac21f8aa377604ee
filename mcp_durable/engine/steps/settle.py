"""Settling an uncertain write: by a verdict, or by what a probe found. Also repeating a write on someone's word.

The first verdict wins. Only the upstream's own answer, should it come after all, outranks it.
"""

from typing import Any

from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, losses, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import CallApplied, CallNotApplied, CallRepeated, CallRunAgain, Event
from mcp_durable.core.gate import ToolState
from mcp_durable.core.states import NOTES, Kind, Phase
from mcp_durable.engine import ids
from mcp_durable.engine.callers import living_chain
from mcp_durable.engine.steps.admit import accept
from mcp_durable.engine.steps.authorize import Draft, intact_request
from mcp_durable.engine.steps.changes import change, owned
from mcp_durable.journal import Tx

MOST_EVIDENCE = 4000


def by_verdict(tx: Tx, call: Call, outcome: Kind, *, by: str, evidence: str, settings: Settings) -> Call:
    """The same verdict again changes nothing, and a different one is refused."""
    if len(evidence) > MOST_EVIDENCE:
        raise Refusal(f"The evidence is {len(evidence)} characters; the limit is {MOST_EVIDENCE}.", code="too_large")
    if outcome is Kind.RUN_AGAIN and _asks_for_second_effect(tx, call):
        return _repeat(tx, call, by, evidence, settings)
    if call.verdict and not call.verdict.overridden:
        if call.verdict.outcome is outcome:
            return call
        said = f"{call.verdict.outcome} by {call.verdict.by}"
        raise Refusal(f"Call {call.id} was already settled as {said}. The first verdict stands.", code="moved_on")
    if not call.uncertain:
        known = f"it is {call.state}, with effect {call.effect}"
        raise Refusal(f"Call {call.id} has no unknown outcome to settle: {known}.", code="moved_on")
    if outcome is Kind.APPLIED:
        return change(tx, call, CallApplied(tx.now, by, evidence))
    if _being_resent(tx, call):
        raise Refusal(
            f"Call {call.id} is being sent again under its key right now, so it may yet take effect. Nothing was "
            "settled. Wait for its answer, or cancel it and then check again.",
            code="moved_on",
        )
    if outcome is Kind.NOT_APPLIED:
        return change(tx, call, CallNotApplied(tx.now, by, evidence))
    return _run_again(tx, call, by, evidence, settings)


def _run_again(tx: Tx, call: Call, by: str, evidence: str, settings: Settings) -> Call:
    again = descendant(
        call,
        key=call.key,
        written_key=call.written_key,
        tool_call_id=call.tool_call_id,
        ordinal=call.ordinal,
        cost=call.cost,
        compensates=call.compensates,
        expects=call.expects,
        more_to_undo=call.more_to_undo,
        not_before=call.not_before,
        repeats=call.id,
    )
    settled = _send_anew(tx, call, again, CallRunAgain(tx.now, by, evidence, successor=again.id), settings)
    if settled is None:
        raise Refusal(
            f"Call {call.id} cannot be run again: its arguments are not stored intact. "
            "Settle it as not_applied, and make the call anew.",
            code="no_checkpoint",
        )
    tx.runs.pass_ids_on(call, again)
    return settled


def _asks_for_second_effect(tx: Tx, call: Call) -> bool:
    """Of a write that was uncertain, `run_again` may come from someone who has not heard that it is settled.

    So it stands for a second effect only once a caller has been answered since.
    """
    if call.repeated:
        return True
    if not twins.can_be_repeated(call):
        return False
    if not (call.verdict or call.cancel or call.reported_unknown):
        return True
    return _latest(tx, call, Kind.RESPONDED) == Kind.RESPONDED


def _repeat(tx: Tx, call: Call, by: str, evidence: str, settings: Settings) -> Call:
    """A second effect, once. Where its arguments are gone, its twins are only let through."""
    if call.repeated:
        return call
    again = descendant(call, cost=call.cost, repeats=call.id)
    repeated = _send_anew(tx, call, again, CallRepeated(tx.now, by, evidence, again.id), settings)
    return repeated or tx.record(call, CallRepeated(tx.now, by, evidence))


def _send_anew(tx: Tx, call: Call, again: Call, why: Event, settings: Settings) -> Call | None:
    """Record `why` on the call, and accept `again` with its arguments. `None`, and no change, if those are gone."""
    request, envelope = intact_request(tx, call), tx.envelopes.get(call.envelope_id)
    if request is None or envelope is None:
        return None
    chain = living_chain(tx, envelope)
    call = change(tx, call, why)
    accept(tx, Draft(again, request, ToolState(call.rule, starting=True, roles=settings.roles)), chain, settings)
    return call


def descendant(call: Call, **differences: Any) -> Call:
    """A new call for the same principal and upstream, traced beneath this one."""
    fresh = Call(
        id=ids.new_id("c"),
        principal=call.principal,
        envelope_path=call.envelope_path,
        server=call.server,
        upstream=call.upstream,
        tool=call.tool,
        effect_class=call.effect_class,
        twin=call.twin,
        arguments_digest=call.arguments_digest,
        checkpoint=call.checkpoint,
        trace=replace(call.trace, span_id=ids.span_id(), parent_span_id=call.trace.span_id),
        created_at=call.created_at,
        credential=call.credential,
        run=call.run,
        run_attempt=call.run_attempt,
        roles=call.roles,
    )
    return replace(fresh, **differences)


def _being_resent(tx: Tx, call: Call) -> bool:
    return call.phase is Phase.UNKNOWN and _latest(tx, call, Kind.DISOWNED) == Kind.RESENT


def _latest(tx: Tx, call: Call, note: Kind) -> str:
    """The kind of its latest event that is this note, or is no note."""
    kinds = [logged.event.kind for logged in tx.events_of(call.id)]
    return [kind for kind in kinds if kind not in NOTES or kind == note][-1]


def by_probe(tx: Tx, known: Call, probe: str, *, found: bool, started_at: float) -> None:
    call = _still_settling(tx, known)
    if call is None or call.attempt != known.attempt:
        return
    if found:
        change(tx, call, CallApplied(tx.now, "reconcile", f"{probe} found it", True, started_at))
    else:
        change(tx, call, CallNotApplied(tx.now, "reconcile", f"{probe} found nothing", True, started_at))


def not_yet(tx: Tx, known: Call, found: str, *, started_at: float, stopped: bool, twin_window: float) -> None:
    """A try settled nothing. `stopped`: whatever took its re-send, if it made one, is known to be gone."""
    if (call := _still_settling(tx, known)) is None:
        return
    envelope_lives = envelopes.death(tx.envelopes.chain(call.envelope_path), tx.now) is None
    resends = envelope_lives and losses.may_resend(call, tx.now, twin_window)
    probed = replace(losses.unsettled(call, tx.now, found, twin_window, resends=resends), started_at=started_at)
    if call.attempt != known.attempt:
        probed = replace(probed, stopped=stopped and known.sender_stopped)
    change(tx, call, probed)


def _still_settling(tx: Tx, known: Call) -> Call | None:
    call = owned(tx, known)
    return call if call and (call.phase is Phase.UNKNOWN or call.settling) else None
