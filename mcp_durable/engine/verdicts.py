"""Settling an unknown outcome by a verdict."""

from typing import Any

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import event
from mcp_durable.core.states import NOTES, Kind, Phase
from mcp_durable.engine import ids
from mcp_durable.engine.admission import Draft, accept
from mcp_durable.engine.callers import living_chain
from mcp_durable.engine.changes import change
from mcp_durable.engine.checkpoint import intact_request
from mcp_durable.journal import Tx

MOST_EVIDENCE = 4000


def descendant(call: Call, **differences: Any) -> Call:
    """A new call for the same principal and upstream, traced beneath this one."""
    kept = ("principal", "envelope_path", "server", "upstream", "tool", "effect_class", "twin", "arguments_digest")
    fields = {name: getattr(call, name) for name in (*kept, "checkpoint", "created_at")}
    trace = {**call.trace, "span_id": ids.span_id(), "parent_span_id": call.trace["span_id"]}
    return Call(**{**fields, "id": ids.new_id("c"), "trace": trace, **differences})


def _being_resent(tx: Tx, call: Call) -> bool:
    moves = [kind for each in tx.events_of(call.id) if (kind := each.event.kind) not in NOTES or kind == Kind.DISOWNED]
    return call.phase is Phase.UNKNOWN and moves[-1] == Kind.RESENT


def give_verdict(tx: Tx, call: Call, outcome: Kind, *, by: str, evidence: str, settings: Settings) -> Call:
    """The first verdict wins. The same one again changes nothing, and a different one is refused."""
    if len(evidence) > MOST_EVIDENCE:
        raise Refusal(f"The evidence is {len(evidence)} characters; the limit is {MOST_EVIDENCE}.", code="too_large")
    if call.verdict and not call.verdict.get("overridden"):
        if call.verdict["outcome"] == outcome:
            return call
        said = f"{call.verdict['outcome']} by {call.verdict['by']}"
        raise Refusal(f"Call {call.id} was already settled as {said}. The first verdict stands.", code="moved_on")
    if not call.unsettled:
        known = f"it is {call.state}, with effect {call.effect}"
        raise Refusal(f"Call {call.id} has no unknown outcome to settle: {known}.", code="moved_on")
    if outcome is not Kind.APPLIED and _being_resent(tx, call):
        raise Refusal(
            f"Call {call.id} is being sent again under its key right now, so it may yet take effect. Nothing was "
            "settled. Wait for its answer, or cancel it and then check again.",
            code="moved_on",
        )
    if outcome is not Kind.RUN_AGAIN:
        return change(tx, call, event(outcome, tx.now, by=by, evidence=evidence))
    request, envelope = intact_request(tx, call), tx.envelopes.get(call.envelope_id)
    if request is None or envelope is None:
        raise Refusal(
            f"Call {call.id} cannot be run again: its arguments are not stored intact. "
            "Settle it as not_applied, and make the call anew.",
            code="no_checkpoint",
        )
    chain = living_chain(tx, envelope)
    again = descendant(call, key=call.key, cost=call.cost, compensates=call.compensates)
    call = change(tx, call, event(outcome, tx.now, by=by, evidence=evidence, successor=again.id))
    accept(tx, Draft(again, request, call.rule), chain, settings)
    return call
