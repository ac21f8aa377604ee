"""Undoing applied calls: which can be undone and how, and recording the undos.

An undo is a call of its own, so it is durable, passes `authorize`, and runs at most once. One that rests on a capture
is sent only in the state that its call left, which `captures` sees to.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

from msgspec.structs import replace

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import envelopes, jsontext, paths
from mcp_durable.core.calls import Call, Consent
from mcp_durable.core.captures import AS_BEFORE, CHANGED, Change, NoUndo, UndoStep, marks, value_in
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import CallCompensating
from mcp_durable.core.folding import ReadKeys
from mcp_durable.core.gate import ToolState
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.records import glimpse, moment
from mcp_durable.core.rules import NO_RULE, Approval, EffectClass, Rule, Undo, needs_approval
from mcp_durable.core.states import Effect
from mcp_durable.engine.steps import captures
from mcp_durable.engine.steps.admit import accept
from mcp_durable.engine.steps.authorize import Draft, intact_request
from mcp_durable.engine.steps.settle import descendant
from mcp_durable.journal import CallFilter, Tx, tree_of

Status = Literal["to_undo", "under_way", "undone", "failed", "changed", "no_undo", "unknown", "not_applied"]
CurrentSettings = Callable[[Call], Settings | None]
"""Those of a call's own files as they are now, if they can be read."""

_SAFEGUARDS = ("idempotency_arg", "reconcile", "deadline", "job", "record")
"""Of the undo tool's own rule, only what makes a lost answer safe applies: the operator's order is its approval."""
_TOUCHED = (Effect.APPLIED, Effect.UNKNOWN, Effect.COMPENSATED)
_WHY_NOT = {
    "undone": "it was already undone ",
    "under_way": "it is already being undone; ",
    "not_applied": "it was not applied; ",
}


@dataclass
class PlanItem:
    """One line of a plan or a report."""

    call: Call
    status: Status
    detail: str
    steps: list[UndoStep] = field(default_factory=list)
    """What would be sent."""
    request: JsonObject = field(default_factory=dict)
    """The call's own, if that is still stored."""
    change: Change | None = None

    def refuse(self, why: str) -> None:
        self.status, self.detail, self.steps = "changed", why, []

    def refusal(self) -> Refusal:
        why = _WHY_NOT.get(self.status, "")
        return Refusal(f"Call {self.call.id} cannot be compensated: {why}{self.detail}.", code=self.status)

    def record(self) -> JsonObject:
        call, steps = self.call, [{"tool": step.tool, "arguments": step.arguments} for step in self.steps]
        return {
            "id": call.id,
            "server": call.server,
            "tool": call.tool,
            "summary": glimpse(self.request.get("arguments") or {}),
            "sent_at": moment(call.sent_at),
            "workspace": call.checkpoint.cwd,
            "status": self.status,
            "detail": self.detail,
            "undo": next(iter(steps), None),
            "then": steps[1:],
            "captured": self.change is not None,
            "compensation": call.compensation,
        }


def plan_digest(items: Iterable[PlanItem]) -> str:
    """Of all that a plan would send."""
    return jsontext.digest([[item.call.id, item.steps] for item in items if item.steps])


def candidates(tx: Tx, envelope_path: str, since: float | None) -> list[Call]:
    """The calls of a subtree that have or may have had an effect, the latest sent first. `since` is a moment."""
    found = tx.calls.find(CallFilter(within=envelope_path, effects=_TOUCHED, since=since))
    calls = (call for call in found if not call.compensates and (since is None or (call.sent_at or 0) >= since))
    return sorted(calls, key=lambda call: -(call.sent_at or 0))


# How its latest undo stands


def _with_successors(tx: Tx, undo_id: str | None) -> Call | None:
    undo = tx.calls.get(undo_id) if undo_id else None
    while undo and undo.successor:
        undo = tx.calls.get(undo.successor)
    return undo


def _latest_undo(tx: Tx, call: Call) -> Call | None:
    """Of one with several steps: the last, unless that was refused because an earlier one did not work."""
    undo = _with_successors(tx, call.compensation)
    while undo and undo.reason in (CHANGED, AS_BEFORE):
        earlier = _with_successors(tx, undo.after)
        if earlier is None or earlier.compensates != call.id or earlier.effect is Effect.APPLIED:
            break
        undo = earlier
    return undo


def steps_of(tx: Tx, undo_id: str) -> list[str]:
    """The ids of all the steps of the undo that ends with this one."""
    steps, undo = [undo_id], tx.calls.get(undo_id)
    while undo and undo.after and (undo := tx.calls.get(undo.after)) and undo.more_to_undo:
        steps.append(undo.id)
    return steps


def _standing(tx: Tx, call: Call) -> tuple[Status, str] | None:
    if call.effect is Effect.COMPENSATED:
        return "undone", f"by {call.compensation}"
    if (undo := _latest_undo(tx, call)) is None:
        return None
    if undo.open or undo.settling:
        return "under_way", f"{undo.id} is {undo.state}" + (f": {undo.reason}" if undo.reason else "")
    if undo.effect is Effect.UNKNOWN:
        return "unknown", f"the outcome of its compensation {undo.id} must be settled first"
    if undo.reason in (CHANGED, AS_BEFORE):
        return "changed", f"{undo.reason}; nothing was sent"
    return "failed", f"{undo.id} is {undo.state}: {undo.reason or 'its server reported an error'}"


def standing(tx: Tx, call: Call) -> JsonObject | None:
    """What came of the latest try at undoing it, if there was one."""
    found = _standing(tx, call) if call.compensation else None
    return {"id": call.compensation, "status": found[0], "detail": found[1]} if found else None


# How it could be undone


def _rule_now(call: Call, tool: str, current: CurrentSettings) -> Rule:
    if (settings := current(call)) is None:
        return NO_RULE
    return settings.rule_for_call(call) if tool == call.tool else settings.rule_for(call.server, tool)


def _undo_rule(call: Call, current: CurrentSettings) -> Undo:
    """The user's rule as it is now wins over the one that the call was accepted under. Raises `NoUndo`."""
    rule = _rule_now(call, call.tool, current)
    if not rule.model_fields_set & {"compensate", "no_undo"}:
        rule = call.rule
    if rule.compensate is None:
        raise NoUndo((rule.no_undo or f"{call.label} has no compensate rule").rstrip("."))
    return rule.compensate


def _by_pack(tx: Tx, item: PlanItem) -> list[UndoStep]:
    if (recipe := captures.recipe_of(item.call)) is None or recipe.undo is None:
        raise NoUndo(captures.NOT_CAPTURED)
    change = item.change = captures.change_by(tx, item.call, item.request)
    if marks(change.before) == change.after:
        raise NoUndo("it changed nothing")
    return recipe.undo(change)


def _by_template(tx: Tx, item: PlanItem, undo: Undo) -> list[UndoStep]:
    call, read = item.call, list(paths.read_by(undo.arguments))
    facts: dict[str, Any] = call.facts(item.request)
    if clash := ReadKeys.along(read).clash(facts):
        raise Refusal(f"{clash}, so what to undo is not certain")
    if call.rule.capture and not call.rule.capture.pack:
        item.change = captures.change_by(tx, call, item.request)
        facts["before"] = value_in(item.change.before)
    elif any(path[0] == "before" for path in read):
        raise NoUndo(captures.NOT_CAPTURED)
    facts |= paths.shown_by(object_at(tx.calls.read_payload(call.id, "answer"), "result"))
    return [UndoStep(undo.tool, paths.fill(undo.arguments, facts), item.change.after if item.change else None)]


def assess(tx: Tx, call: Call, current: CurrentSettings) -> PlanItem:
    """A call whose last undo is known to have had no effect is to be undone again."""
    request = intact_request(tx, call)
    item = PlanItem(call, "to_undo", "", request=request or {})
    latest = _standing(tx, call)
    if call.effect is Effect.UNKNOWN:
        item.status = "unknown"
        item.detail = "it is still under way" if call.open else "its outcome must be settled first"
    elif call.effect not in _TOUCHED:
        item.status, item.detail = "not_applied", f"it is {call.state}, with effect {call.effect}"
    elif latest and latest[0] not in ("failed", "changed"):
        item.status, item.detail = latest
    else:
        try:
            undo = _undo_rule(call, current)
            if request is None and undo.pack:
                raise NoUndo("what it replaced is no longer stored intact")
            if request is None:
                raise Refusal("its arguments are no longer stored intact")
            item.steps = _by_pack(tx, item) if undo.pack else _by_template(tx, item, undo)
            item.detail = "with " + ", then ".join(f"{call.server}/{step.tool}" for step in item.steps)
        except NoUndo as why:
            item.status, item.detail, item.change = "no_undo", why.message, None
        except Refusal as why:
            item.status, item.detail, item.change = "failed", f"{why.message}; nothing was sent", None
    return item


def follow(tx: Tx, item: PlanItem) -> PlanItem:
    """For a report: an item whose undo was begun, as that stands now."""
    call = tx.calls.get(item.call.id) or item.call
    status, detail = _standing(tx, call) or (item.status, item.detail)
    return PlanItem(call, status, detail, request=item.request)


def reserved_approvals(tx: Tx, item: PlanItem, current: CurrentSettings) -> list[Approval]:
    """The undo tools' approvals, where a rule names who may give one. An order to undo stands in only for theirs."""
    call, needed = item.call, []
    for step in item.steps:
        if (approval := _rule_now(call, step.tool, current).approval) and approval.by:
            facts = envelopes.facts(tx.envelopes.chain(call.envelope_path), call.roles, step.arguments)
            needed += [approval] if needs_approval(approval, facts) else []
    return needed


# Recording the undos


def _undo_call(tx: Tx, item: PlanItem, step: UndoStep, by: str, current: CurrentSettings) -> Call:
    call, rule = item.call, _rule_now(item.call, step.tool, current)
    written = {name: value for name, value in rule.written().items() if name in _SAFEGUARDS}
    return descendant(
        call,
        tool=step.tool,
        effect_class=EffectClass.WRITE,
        envelope_path=f"/{tree_of(call.envelope_path)}/",
        twin=jsontext.digest(["compensation", call.id], tx.key),
        arguments_digest=jsontext.digest(step.arguments, tx.key),
        checkpoint=replace(call.checkpoint, tool=None, written_rule=written),
        compensates=call.id,
        expects=None if step.expects is None else captures.seal(step.expects, tx.key),
        more_to_undo=step is not item.steps[-1],
        approval=Consent(by, tx.now, f"compensate:{call.id}"),
    )


def begin(tx: Tx, items: list[PlanItem], by: str, settings: Settings, current: CurrentSettings) -> None:
    """Record an undo for each item that needs one. Each is sent only after the one before it has ended."""
    chain: list[tuple[Call, UndoStep | None]] = []
    for item in items:
        if item.status == "under_way" and (begun := _with_successors(tx, item.call.compensation)):
            chain.append((begun, None))
        chain += [(_undo_call(tx, item, step, by, current), step) for step in item.steps]
    for (earlier, earlier_step), (undo, step) in pairwise(chain):
        same_line = earlier.envelope_path == undo.envelope_path
        if step and (same_line or earlier_step):
            undo.after = earlier.id
            earlier.wakes = earlier.wakes if same_line else undo.envelope_path
    for undo, step in chain:
        if step is None:
            continue
        draft = Draft(undo, {"arguments": step.arguments}, ToolState(undo.rule, starting=True))
        accept(tx, draft, tx.envelopes.chain(undo.envelope_path), settings)
        if not undo.more_to_undo and (call := tx.calls.get(undo.compensates or "")):
            tx.record(call, CallCompensating(tx.now, undo.id, by))
