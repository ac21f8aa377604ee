"""Whether anything may be sent for a call now: the rules behind `engine.steps.authorize`.

Nothing that was decided earlier is trusted. Each function takes the envelope, the roles, the rule, the server and the
tool as they are at this moment, and holds them against what the call was accepted under.
"""

from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import allowances, approvers, envelopes, holds
from mcp_durable.core.calls import Call, Change
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.events import CallCancelled, CallDenied, CallFailed, CallHeld, CallLost, CallSent, Event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rights import Rights, Roles
from mcp_durable.core.rules import (
    BY_CAUTION,
    Approval,
    EffectClass,
    Rule,
    RuleInDoubt,
    clash_with,
    denial,
    needs_approval,
)
from mcp_durable.core.states import Effect, PauseReason
from mcp_durable.core.targets import Target
from mcp_durable.core.units import spoken_moment

WITHHELD = "withheld"
"""Stands for the digest of a tool that is disabled, or pinned and changed."""


class Outage(NamedTuple):
    reason: PauseReason
    message: str


class ToolState(Struct):
    """A call's tool and server, as a worker sees them now."""

    rule: Rule
    target: Target | None = None
    """`None` when the catalog has no such server, or nobody has looked."""
    digest: str | None = None
    """Of the tool's definition. This and `effect_class` are `None` until the server has listed its tools."""
    effect_class: EffectClass | None = None
    outage: Outage | None = None
    starting: bool = False
    """The upstream is not up, and has not been waited for yet."""
    in_turn: bool = False
    """A new call is to wait for a capture: its own, or that of a call ahead of it."""
    roles: Roles = None


class Situation(Struct):
    now: float
    chain: Chain
    arguments: Any
    tool: ToolState
    ahead: int | None = None
    """`None` when it is the call's turn; otherwise how many others are already held in line."""
    max_queue: int | None = None
    """The longest line that the call may join."""
    written_since: bool = False
    """Its server has been sent another write since the call was first sent."""


def rights(call: Call, at: Situation) -> Rights:
    return Rights.behind(call, at.chain, at.tool.roles)


def effect_class(call: Call, tool: ToolState) -> EffectClass:
    """The more cautious of what the tool said when the call was accepted, and what it says now."""
    if tool.effect_class is None or tool.effect_class is call.effect_class:
        return call.effect_class
    return max(call.effect_class, tool.effect_class, key=BY_CAUTION.index)


def change(call: Call, tool: ToolState) -> Change | None:
    new_definition = new_target = None
    if call.checkpoint.tool and tool.digest != call.checkpoint.tool:
        new_definition = tool.digest
    if tool.target and not tool.target.is_that_of(call):
        new_target = tool.target.digest
    return Change(new_definition, new_target) if new_definition or new_target else None


def obstacle(call: Call, at: Situation) -> Event | None:
    """What happens to a queued call instead of being sent. `None` means: send it."""
    return (
        _refusal(call, at)
        or _unsafe_retry(call, at)
        or _in_doubt(call, at)
        or _awaited(call, at)
        or _not_ready(call, at)
    )


def is_limited(call: Call, rule: Rule, obstacle: Event | None) -> bool:
    """Whether the rule's limits decide now: the call would be sent, or a request's would be once its server is up."""
    if not (rule.rate_limit or rule.max_concurrent) or call.compensates:
        return False
    return obstacle is None or (isinstance(obstacle, CallHeld) and obstacle.brief and call.owner is not None)


def sending(call: Call, at: Situation, span_id: str, size: int, child: Envelope | None) -> tuple[CallSent, Chain]:
    """For a call with no obstacle: its event, and the chain with the write counted, if it is a new one."""
    sent_as, chain = effect_class(call, at.tool), at.chain
    if sent_as is not EffectClass.READ and not call.attempts:
        chain = [replace(each, writes=each.writes + 1) for each in chain]
    sent = CallSent(at.now, span_id, size, chain[-1].writes, child.id if child else None)
    if sent_as is not call.effect_class:
        sent = replace(sent, effect_class=sent_as)
    if at.tool.target and at.tool.target.credential != call.credential:
        sent = replace(sent, credential=at.tool.target.credential)
    return sent, chain


def resend_obstacle(call: Call, at: Situation) -> str | None:
    """Why an unknown call may not be sent again under its key.

    The first attempt may never have arrived, so a re-send needs all the authority that a first send does.
    """
    if stop := _refusal(call, at) or _in_doubt(call, at) or _awaited(call, at) or _not_ready(call, at):
        return stop.reason
    if at.tool.rule.idempotency_arg != call.rule.idempotency_arg:
        return "its rule no longer says that the server takes this key"
    if at.tool.target and not at.tool.target.has_credential_of(call):
        return "the server's credentials changed, and it may know the key only under the old ones"
    return None


def follow_up_obstacle(call: Call, tool: ToolState) -> str | None:
    """Why the proxy may not ask about work that it has sent, or stop it.

    That needs nothing of the caller's authority: a cancelled envelope's job must still be cancelled. But another
    server's word on the work would mean nothing.
    """
    if tool.target and not tool.target.is_that_of(call):
        return f"the entry of {call.server} changed after the call was accepted"
    return tool.outage.message if tool.outage else None


def keeps_pack_from_reading(tool: ToolState, known: list[JsonObject]) -> bool:
    """Whether the user has ruled out a read that a pack would make. `known` is what its conditions can read.

    Only an operator sees what is captured. So what merely keeps a tool from the agent, as `hide` or an operator's
    approval does, is no obstacle. A step that users wrote themselves has none at all.
    """
    rule = tool.rule
    if tool.digest == WITHHELD or rule.record == "digests":
        return True
    reserved = rule.approval if rule.approval and rule.approval.by else None
    return any(denial(rule, facts) or (reserved and needs_approval(reserved, facts)) for facts in known)


def may_go_unrecorded(call: Call, at: Situation) -> bool:
    """Without the journal, only a plain read that no budget or limit counts can go ahead."""
    return _is_plain_read(call, at) and not (_refusal(call, at) or _in_doubt(call, at) or _awaited(call, at))


def may_be_recorded_later(call: Call, at: Situation) -> bool:
    """For a new call with no obstacle: whether it may be sent ahead of its checkpoint, since nothing rests on that."""
    rule = at.tool.rule
    return _is_plain_read(call, at) and not (call.key or rule.approval or rule.deny or rule.dedupe == "always")


def _is_plain_read(call: Call, at: Situation) -> bool:
    rule = at.tool.rule
    if not call.is_read or call.checkpoint.client.detached or rule.job or rule.delegate:
        return False
    if rule.rate_limit or rule.max_concurrent or (at.tool.roles and rights(call, at).payers(call.label, at.arguments)):
        return False
    return len(envelopes.without_runs(at.chain)) == 1 and not any(each.budget for each in at.chain)


def _refusal(call: Call, at: Situation) -> CallCancelled | CallDenied | None:
    """The caller has no authority for this call, and will not get it by waiting."""
    own = at.chain[-1]
    if why := envelopes.death(at.chain, at.now):
        return CallCancelled(at.now, by="proxy", reason=why)
    if call.checkpoint.epoch != own.epoch:
        return CallCancelled(at.now, by="proxy", reason=f"envelope {own.id} was cancelled")
    if call.compensates:  # an operator's order to undo is not subject to the agent's limits
        return None
    if why := _against_policy(call, at):
        return CallDenied(at.now, by="policy", reason=why)
    if call.paid_by and at.tool.roles and not call.attempts:
        return allowances.overspent(at.chain[0], at.tool.roles, call, at.now)
    return None


def _against_policy(call: Call, at: Situation) -> str | None:
    if at.tool.rule.hide:
        return "its tool is hidden"
    has_scope = len(at.chain) > 1 or at.tool.roles is not None
    if has_scope and (why := rights(call, at).refusal(call.label, at.arguments)):
        return why
    if clash := clash_with(at.tool.rule, at.arguments) or clash_with(call.rule, at.arguments):
        return f"{clash}, which its rule reads"
    for facts in rights(call, at).facts(at.arguments) if at.tool.rule.deny else ():
        if why := denial(at.tool.rule, facts):
            return why
    retry_at = at.chain[0].retry_at
    if retry_at and retry_at > at.now:
        return f"all work here was cancelled, and calls are refused until {spoken_moment(retry_at)}"
    if call.attempts:  # it was paid for when it was first sent
        return None
    return envelopes.overspent(at.chain, call.cost, admitting=call.version == 0)


def _unsafe_retry(call: Call, at: Situation) -> CallLost | CallFailed | None:
    """An interrupted call is sent again only while that is still harmless."""
    if call.effect is Effect.UNKNOWN and effect_class(call, at.tool) is EffectClass.WRITE:
        why = "its answer was lost, and its tool is no longer known to be safe to repeat"
        return CallLost(at.now, why, stopped=False, effect_class=EffectClass.WRITE)
    if at.written_since and call.tries and call.effect_class is EffectClass.IDEMPOTENT:
        return CallFailed(at.now, "its answer was lost, and another write has been sent since")
    return None


def _in_doubt(call: Call, at: Situation) -> CallFailed | CallHeld | None:
    """Nobody can say whether it may be sent. A new call's caller is told so, and one that was accepted waits."""
    rule = at.tool.rule
    if not isinstance(rule, RuleInDoubt):
        return None
    if effect_class(call, at.tool) is EffectClass.READ and not rule.stops_reads:
        return None
    why = f"the proxy's rules do not load, and the user must mend them. {rule.fault}"
    if call.version == 0:
        return CallFailed(at.now, why, code="bad_config")
    return holds.until_it_passes(call, PauseReason.UPSTREAM_UNAVAILABLE, why, at.now)


def _awaited(call: Call, at: Situation) -> CallHeld | CallDenied | None:
    """The call must wait for a person, a time or its turn."""
    now = at.now
    if not call.compensates and (paused := envelopes.paused(at.chain)):
        return holds.hold(PauseReason.PAUSED, now, f"envelope {paused.id} is paused", envelope=paused.id)
    if held := _for_approval(call, at):
        return held
    if call.not_before and call.not_before > now:
        why = f"it is not to be sent before {spoken_moment(call.not_before)}"
        until = call.not_before + holds.LIFETIME[PauseReason.TIMER]
        return holds.hold(PauseReason.TIMER, now, why, due_at=call.not_before, expires_at=until)
    if at.ahead is None:
        return None
    if at.max_queue is not None and at.ahead >= at.max_queue and not call.compensates:
        why = f"{at.ahead} calls already wait their turn, and the limit is {at.max_queue} (max_queue)"
        return CallDenied(now, by="policy", reason=why)
    return holds.hold(PauseReason.BACKPRESSURE, now, "it waits its turn behind other calls")


def approvals(call: Call, at: Situation) -> list[Approval]:
    """Those that it needs. The rule as it is now may ask for one, and so may the rule that it was accepted under."""
    if call.compensates or not (asked := [*filter(None, (at.tool.rule.approval, call.rule.approval))]):
        return []
    known = rights(call, at).facts(at.arguments)
    return [approval for approval in asked if any(needs_approval(approval, facts) for facts in known)]


def _for_approval(call: Call, at: Situation) -> CallHeld | None:
    if not (needed := approvals(call, at)):
        return None
    approval = needed[0]
    if call.approval is None:
        again = f"; it runs call {call.repeats} again, which risks a duplicate" if call.repeats else ""
        return holds.for_approval(approval, at.now, f"a person must approve it{again}")
    if unmet := approvers.excluding(needed, call.approval.approver):
        why = f"it must be approved by {approvers.spoken(unmet)}, which {call.approval.by} is not"
        return replace(holds.for_approval(approval, at.now, why), disapproved=True)
    target = at.tool.target
    if target and not target.has_credential_of(call) and call.approval.at < target.credential_since:
        why = "a person must approve it again, because its server's credentials changed"
        return holds.for_approval(approval, at.now, why, new_credential=target.credential)
    return None


def _not_ready(call: Call, at: Situation) -> CallHeld | CallFailed | None:
    """The server is not the one that the call was accepted for, or is not up."""
    if changed := change(call, at.tool):
        parts = (changed.entry and "the server's entry", changed.tool and "the tool's definition")
        why = f"{' and '.join(filter(None, parts))} changed after it was accepted"
        return holds.hold(PauseReason.TOOL_CHANGED, at.now, why, changed=changed)
    if at.tool.starting:
        return holds.briefly(at.now, "its server is starting")
    if at.tool.in_turn:
        return holds.briefly(at.now, "what a write will replace is being read")
    if outage := at.tool.outage:
        return holds.after_outage(call, outage.reason, outage.message, at.now)
    return None
