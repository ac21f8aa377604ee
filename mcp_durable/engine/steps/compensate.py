"""Undoing applied calls: which can be undone and how, and recording the undos.

An undo is a call of its own, so it is durable, passes `authorize`, and runs at most once.
"""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, jsontext, paths
from mcp_durable.core.calls import Call, Consent
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import CallCompensating
from mcp_durable.core.folding import ReadKeys
from mcp_durable.core.gate import ToolState
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import NO_RULE, Approval, EffectClass, Rule, Step, needs_approval
from mcp_durable.core.states import Effect
from mcp_durable.engine.steps.admit import accept
from mcp_durable.engine.steps.authorize import Draft, intact_request
from mcp_durable.engine.steps.settle import descendant
from mcp_durable.journal import CallFilter, Tx

_SAFEGUARDS = ("idempotency_arg", "reconcile", "deadline", "job", "record")
"""Of the undo tool's own rule, only what makes a lost answer safe applies: the operator's order is its approval."""
_WHY_NOT = {
    "undone": "it was already undone ",
    "under_way": "it is already being undone; ",
    "not_applied": "it was not applied; ",
}


@dataclass
class PlanItem:
    """One line of a plan or a report."""

    call: Call
    status: Literal["to_undo", "under_way", "undone", "failed", "no_undo", "unknown", "not_applied"]
    detail: str
    step: Step | None = None
    arguments: JsonObject | None = None

    def refusal(self) -> Refusal:
        why = _WHY_NOT.get(self.status, "")
        return Refusal(f"Call {self.call.id} cannot be compensated: {why}{self.detail}.", code=self.status)

    def record(self) -> JsonObject:
        undo = {"tool": self.step.tool, "arguments": self.arguments} if self.step else None
        call = self.call
        return {
            "id": call.id,
            "server": call.server,
            "tool": call.tool,
            "status": self.status,
            "detail": self.detail,
            "undo": undo,
            "compensation": call.compensation,
        }


def candidates(tx: Tx, envelope_path: str) -> list[Call]:
    """The calls of a subtree that have or may have had an effect, the latest sent first."""
    touched = CallFilter(within=envelope_path, effects=(Effect.APPLIED, Effect.UNKNOWN, Effect.COMPENSATED))
    calls = (call for call in tx.calls.find(touched) if not call.compensates)
    return sorted(calls, key=lambda call: -(call.sent_at or 0))


def _current_rule(call: Call, tool: str, catalog: Catalog | None) -> Rule | None:
    return catalog.settings.rule_for(call.server, tool) if catalog else None


def _latest_undo(tx: Tx, call: Call) -> Call | None:
    undo = tx.calls.get(call.compensation) if call.compensation else None
    while undo and undo.successor:
        undo = tx.calls.get(undo.successor)
    return undo


def assess(tx: Tx, call: Call, catalog: Catalog | None, *, retry: bool) -> PlanItem:
    """With `retry`, a call whose last compensation is known to have had no effect is to be undone again."""
    if call.effect is Effect.COMPENSATED:
        return PlanItem(call, "undone", f"by {call.compensation}")
    if call.effect is Effect.UNKNOWN:
        return PlanItem(call, "unknown", "it is still under way" if call.open else "its outcome must be settled first")
    if call.effect is not Effect.APPLIED:
        return PlanItem(call, "not_applied", f"it is {call.state}, with effect {call.effect}")
    if undo := _latest_undo(tx, call):
        if undo.open or undo.settling:
            return PlanItem(
                call, "under_way", f"{undo.id} is {undo.state}" + (f": {undo.reason}" if undo.reason else "")
            )
        if undo.effect is Effect.UNKNOWN:
            return PlanItem(call, "unknown", f"the outcome of its compensation {undo.id} must be settled first")
        if not retry:
            return PlanItem(
                call, "failed", f"{undo.id} is {undo.state}: {undo.reason or 'its server reported an error'}"
            )
    current = _current_rule(call, call.tool, catalog)
    if (step := (current and current.compensate) or call.rule.compensate) is None:
        return PlanItem(call, "no_undo", f"{call.label} has no compensate rule")
    if (request := intact_request(tx, call)) is None:
        return PlanItem(call, "failed", "its arguments are no longer stored intact; nothing was sent")
    if clash := ReadKeys.along(paths.read_by(step.arguments)).clash(call.facts(request)):
        return PlanItem(call, "failed", f"{clash}, so what to undo is not certain; nothing was sent")
    output = paths.output_of(object_at(tx.calls.read_payload(call.id, "answer"), "result"))
    try:
        arguments = paths.fill(step.arguments, {**call.facts(request), "output": output})
    except paths.MissingField as missing:
        return PlanItem(call, "failed", f"{missing.message}; nothing was sent")
    return PlanItem(call, "to_undo", f"with {call.server}/{step.tool}", step, arguments)


def reserved_approvals(tx: Tx, item: PlanItem, catalog: Catalog | None) -> list[Approval]:
    """The undo tool's approval, if its rule names who may give it. An order to undo stands in only for theirs."""
    call = item.call
    rule = item.step and _current_rule(call, item.step.tool, catalog)
    if not (rule and rule.approval and rule.approval.by):
        return []
    facts = envelopes.facts(tx.envelopes.chain(call.envelope_path), call.roles, item.arguments)
    return [rule.approval] if needs_approval(rule.approval, facts) else []


def begin(tx: Tx, items: list[PlanItem], by: str, settings: Settings, catalogs: dict[str, Catalog]) -> None:
    """Record a compensation for each item that needs one. Each is sent only after the one before it has ended."""
    previous = None
    for item in items:
        call = item.call
        if item.status == "under_way":
            previous = call.compensation
        if item.step is None:
            continue
        rule = _current_rule(call, item.step.tool, catalogs.get(call.upstream)) or NO_RULE
        written = {name: value for name, value in rule.written().items() if name in _SAFEGUARDS}
        root = tx.envelopes.chain(call.envelope_path)[:1]
        undo = descendant(
            call,
            tool=item.step.tool,
            effect_class=EffectClass.WRITE,
            envelope_path=root[0].path,
            twin=jsontext.digest(["compensation", call.id], tx.key),
            arguments_digest=jsontext.digest(item.arguments, tx.key),
            checkpoint=replace(call.checkpoint, tool=None, written_rule=written),
            compensates=call.id,
            after=previous,
            approval=Consent(by, tx.now, f"compensate:{call.id}"),
        )
        accept(tx, Draft(undo, {"arguments": item.arguments}, ToolState(undo.rule, starting=True)), root, settings)
        tx.record(call, CallCompensating(tx.now, undo.id, by))
        previous = undo.id
