"""Whether a queued call may be sent now. Asked when it is admitted, and again each time that it is released."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from mcp_durable.core import envelopes
from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.events import Event, event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import Approval, EffectClass, Rule, needs_approval
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.core.units import DAY, HOUR, MINUTE, spoken_duration, spoken_moment

PATIENCE = {
    PauseReason.INPUT: HOUR,
    PauseReason.TIMER: DAY,  # past its time, for a worker to come
    PauseReason.PAUSED: 7 * DAY,
    PauseReason.BACKPRESSURE: DAY,
    PauseReason.UPSTREAM_UNAVAILABLE: DAY,
    PauseReason.REAUTH_REQUIRED: 3 * DAY,
    PauseReason.TOOL_CHANGED: 7 * DAY,
}
"""How long each kind of hold lasts. Approvals and jobs take theirs from the rule."""

WAITS_FOR_OTHERS = frozenset(
    {PauseReason.APPROVAL, PauseReason.INPUT, PauseReason.PAUSED, PauseReason.BACKPRESSURE, PauseReason.TOOL_CHANGED}
)
"""Holds that no worker can end by itself. One comes due only to remind or to expire."""

_MOST_REFUSALS = 1000


class Outage(NamedTuple):
    reason: PauseReason
    message: str


class Situation(Struct):
    now: float
    chain: Chain
    arguments: Any
    rule: Rule
    """As the catalog has it now."""
    crowded: bool = False
    outage: Outage | None = None
    starting: bool = False
    """The upstream is not up, and has not been waited for yet."""
    changed: JsonObject | None = None
    """The checkpoint's entries that no longer hold, with their new values."""
    written_since: bool = False


def hold(reason: PauseReason, now: float, why: str, /, *, kind: Kind = Kind.HELD, **data: Any) -> Event:
    if "expires_at" not in data:
        data["expires_at"] = now + PATIENCE[reason]
    return event(kind, now, pause_reason=reason, reason=why, **data)


def _next_reminder(approval: Approval, held_at: float, now: float) -> float:
    moments = [held_at + approval.expires]
    if approval.remind_every:
        moments.append(now + approval.remind_every)
    if approval.escalate_after is not None and held_at + approval.escalate_after >= now:
        moments.append(held_at + approval.escalate_after)
    return min(moments)


def _refusal(call: Call, at: Situation) -> Event | None:
    chain, now = at.chain, at.now
    if why := envelopes.death(chain, now):
        return event(Kind.CANCELLED, now, by="proxy", reason=why)
    if call.checkpoint["epoch"] != chain[-1].epoch:
        return event(Kind.CANCELLED, now, by="proxy", reason=f"envelope {chain[-1].id} was cancelled")
    if call.compensates:  # an operator's order to undo is not subject to the agent's limits
        return None
    why = "its tool is hidden" if at.rule.hide else envelopes.out_of_scope(chain, call.label, at.arguments)
    if not why and (retry_at := chain[0].retry_at) and retry_at > now:
        why = f"all work here was cancelled, and calls are refused until {spoken_moment(retry_at)}"
    if not why and not call.attempts:
        why = envelopes.overspent(chain, call.cost, admitting=call.version == 0)
    return event(Kind.DENIED, now, by="policy", reason=why) if why else None


def after_outage(call: Call, outage: Outage, now: float) -> Event:
    """A caller that waits hears of it at once. A call that was promised waits for the upstream."""
    if not call.parks or call.tries > _MOST_REFUSALS:
        return event(Kind.FAILED, now, reason=outage.message, code=outage.reason)
    since = call.held_at if call.pause_reason is outage.reason and call.held_at else now
    retry_in = min(max((now - since) / 4, backoff(call.tries, 1, 60)), 60)
    return hold(outage.reason, now, outage.message, due_at=now + retry_in, expires_at=since + PATIENCE[outage.reason])


def obstacle(call: Call, at: Situation) -> Event | None:
    """What happens to the call instead of being sent. `None` means: send it."""
    now = at.now
    if refusal := _refusal(call, at):
        return refusal
    if at.written_since and call.tries and call.effect_class is EffectClass.IDEMPOTENT:
        return event(Kind.FAILED, now, reason="its answer was lost, and another write has been sent since")
    if not call.compensates and (paused := envelopes.paused(at.chain)):
        return hold(PauseReason.PAUSED, now, f"envelope {paused.id} is paused", envelope=paused.id)
    for rule in (at.rule, call.rule):
        if rule.approval and not call.approval and needs_approval(rule, at.arguments):
            until, due_at = now + rule.approval.expires, _next_reminder(rule.approval, now, now)
            return hold(PauseReason.APPROVAL, now, "a person must approve it", expires_at=until, due_at=due_at)
    if call.not_before and call.not_before > now:
        until = call.not_before + PATIENCE[PauseReason.TIMER]
        why = f"it is not to be sent before {spoken_moment(call.not_before)}"
        return hold(PauseReason.TIMER, now, why, due_at=call.not_before, expires_at=until)
    if at.crowded:
        return hold(PauseReason.BACKPRESSURE, now, "it waits its turn behind other calls")
    if at.changed:
        names = {"tool": "the tool's definition", "entry": "the server's entry"}
        what = " and ".join(names[part] for part in at.changed)
        return hold(PauseReason.TOOL_CHANGED, now, f"{what} changed after it was accepted", changed=at.changed)
    if at.starting:
        return hold(PauseReason.UPSTREAM_UNAVAILABLE, now, "its server is starting", due_at=now, brief=True)
    return after_outage(call, at.outage, now) if at.outage else None


def lapse(call: Call, now: float) -> Event | None:
    """What the passing of time alone does to a held call. A job's timeout is left to its last poll."""
    if call.expires_at is None or call.due_at is None or (call.job and call.pause_reason not in WAITS_FOR_OTHERS):
        return None
    since = call.held_at or call.updated_at
    if call.expires_at <= now:
        waited = spoken_duration(call.expires_at - since)
        if call.pause_reason is PauseReason.APPROVAL:
            return event(Kind.DENIED, now, by="expiry", reason=f"its approval expired: nobody decided within {waited}")
        why = f"it expired after waiting {waited} ({call.reason or 'no worker came to send it'})"
        if call.phase is Phase.PARKED:
            return event(Kind.CANCELLED, now, by="expiry", reason=why)
        return event(Kind.FAILED, now, reason=why, code="expired")
    if call.pause_reason is PauseReason.APPROVAL and call.due_at <= now:
        approval = call.rule.approval or Approval()
        escalate = approval.escalate_after is not None and since + approval.escalate_after <= now
        due_at = min(_next_reminder(approval, since, now + 0.001), call.expires_at)
        return event(Kind.REMINDED, now, due_at=due_at, escalated=(escalate and not call.escalated) or None)
    return None


def needs_worker(call: Call, now: float) -> bool:
    """Whether a worker with no client should stay, or be started, for this call."""
    if call.due_at is None or call.pause_reason in (*WAITS_FOR_OTHERS, PauseReason.REAUTH_REQUIRED):
        return call.pause_reason is PauseReason.BACKPRESSURE and call.owner is not None
    if call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE:
        return now - (call.held_at or now) < 5 * MINUTE and call.tries < 10
    if call.phase is Phase.UNKNOWN:
        return call.settling
    if call.phase is Phase.CANCELLED:
        return call.tries < 5
    return call.job is not None or call.due_at <= now + HOUR


class Contender(NamedTuple):
    id: str
    envelope_path: str
    phase: str
    pause_reason: str | None


_IN_LINE = (None, PauseReason.BACKPRESSURE, PauseReason.UPSTREAM_UNAVAILABLE)


def with_room(contenders: Sequence[Contender], limits: Mapping[str, int], delegated_by: Mapping[str, str]) -> set[str]:
    """The queued calls that `max_outstanding` lets go, taken oldest first.

    A call that has delegated lends its room to one call beneath it, since it waits for those and they must not
    wait for it. `delegated_by` has that call's id for each such envelope.
    """
    taken: Counter[str] = Counter()
    allowed = set()
    unlent: dict[str | None, set[str]] = {}
    under_way = [each for each in contenders if each.phase != Phase.QUEUED]
    in_line = [each for each in contenders if each.phase == Phase.QUEUED and each.pause_reason in _IN_LINE]
    for each in (*under_way, *in_line):
        chain = each.envelope_path.split("/")
        lender = next((delegated_by[name] for name in reversed(chain) if delegated_by.get(name) in unlent), None)
        limited = limits.keys() & chain
        needed = limited - unlent.get(lender, set())
        if each.phase != Phase.QUEUED or all(taken[name] < limits[name] for name in needed):
            taken.update(needed)
            unlent.pop(lender, None)
            unlent[each.id] = limited
            allowed.add(each.id)
    return allowed
