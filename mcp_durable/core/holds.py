"""Held calls: how long each kind of hold lasts, and what the passing of time does to one.

Every hold has a moment at which it expires, so no call waits for ever. Whether a call is held at all is for
`core.gate` to say.
"""

from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call, Change, OpenJob
from mcp_durable.core.events import CallAsked, CallCancelled, CallDenied, CallFailed, CallHeld, CallParked, CallReminded
from mcp_durable.core.limits import Excess
from mcp_durable.core.rules import Approval
from mcp_durable.core.states import Effect, PauseReason, Phase
from mcp_durable.core.units import DAY, HOUR, MINUTE, spoken_duration

LIFETIME = {
    PauseReason.INPUT: HOUR,
    PauseReason.TIMER: DAY,  # past its time, for a worker to come
    PauseReason.PAUSED: 7 * DAY,
    PauseReason.BACKPRESSURE: DAY,
    PauseReason.LIMITED: DAY,  # past the first moment at which there could be room
    PauseReason.UPSTREAM_UNAVAILABLE: DAY,
    PauseReason.REAUTH_REQUIRED: 3 * DAY,
    PauseReason.TOOL_CHANGED: 7 * DAY,
}
"""Approvals and jobs take theirs from the rule."""
APPROVAL_LIFE = DAY
"""How long an approved call waits for a worker."""

WAITS_FOR_OTHERS = frozenset(
    {PauseReason.APPROVAL, PauseReason.INPUT, PauseReason.PAUSED, PauseReason.BACKPRESSURE, PauseReason.TOOL_CHANGED}
)
"""Holds that no worker can end by itself. One comes due only to remind or to expire."""

_MOST_REFUSALS = 1000
_NEEDS_INPUT = "its server needs input from the client"


def may_be_long(call: Call) -> bool:
    """It waits for a person or for a set time, and not for a server."""
    return call.pause_reason not in (None, PauseReason.UPSTREAM_UNAVAILABLE, PauseReason.BACKPRESSURE, PauseReason.JOB)


def is_at_rest(call: Call) -> bool:
    """Nothing of it is in its owner's memory, so another worker could go on with it."""
    return call.due_at is not None and (call.job is not None or call.phase is not Phase.PARKED)


def is_unwanted(call: Call) -> bool:
    """It waits for its server, nobody waits for it, and nobody was told that it would run later."""
    return call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE and not (call.requests or call.promised)


def hold(
    reason: PauseReason,
    now: float,
    why: str,
    *,
    due_at: float | None = None,
    expires_at: float | None = None,
    by: str | None = None,
    envelope: str | None = None,
    changed: Change | None = None,
) -> CallHeld:
    return CallHeld(
        now,
        pause_reason=reason,
        reason=why,
        expires_at=now + LIFETIME[reason] if expires_at is None else expires_at,
        due_at=due_at,
        by=by,
        envelope=envelope,
        changed=changed,
    )


def briefly(now: float, why: str) -> CallHeld:
    """For a call that is to be looked at again at once, when its upstream is ready."""
    reason = PauseReason.UPSTREAM_UNAVAILABLE
    return CallHeld(now, pause_reason=reason, reason=why, expires_at=now + LIFETIME[reason], due_at=now, brief=True)


def for_approval(approval: Approval, now: float, why: str, new_credential: str | None = None) -> CallHeld:
    return CallHeld(
        now,
        pause_reason=PauseReason.APPROVAL,
        reason=why,
        expires_at=now + approval.expires,
        due_at=_next_reminder(approval, now, now),
        credential=new_credential,
    )


def asked(now: float, effect: Effect) -> CallAsked:
    """The upstream has answered with questions, and must be called again."""
    reason = PauseReason.INPUT
    return CallAsked(now, pause_reason=reason, reason=_NEEDS_INPUT, expires_at=now + LIFETIME[reason], effect=effect)


def for_input(call: Call, now: float) -> CallParked | CallHeld:
    """The upstream has questions, and its request or task stays open."""
    reason = PauseReason.INPUT
    if call.phase is not Phase.RUNNING:
        return hold(reason, now, _NEEDS_INPUT)
    return CallParked(now, pause_reason=reason, reason=_NEEDS_INPUT, expires_at=now + LIFETIME[reason])


def for_job(now: float, job: OpenJob, first_poll: float) -> CallParked:
    why, due_at = f"its {job.kind} is running", min(now + first_poll, job.until)
    return CallParked(now, pause_reason=PauseReason.JOB, reason=why, expires_at=job.until, due_at=due_at, job=job)


def after_outage(call: Call, reason: PauseReason, why: str, now: float) -> CallHeld | CallFailed:
    """A caller that waits hears of it at once. A call that was promised waits for the upstream."""
    if not call.promised or call.tries > _MOST_REFUSALS:
        return CallFailed(now, why, code=reason.value)
    return until_it_passes(call, reason, why, now)


def until_it_passes(call: Call, reason: PauseReason, why: str, now: float) -> CallHeld:
    """For a call that is looked at again and again, the less often the longer it has waited."""
    since = now
    if call.pause_reason is reason and call.held_at:
        since = call.held_at
    pause = max((now - since) / 4, backoff(call.tries, 1, MINUTE))
    return hold(reason, now, why, due_at=now + min(pause, MINUTE), expires_at=since + LIFETIME[reason])


def over_limit(call: Call, excess: Excess, now: float) -> CallDenied | CallHeld:
    """A caller that waits is told when to try again. A call that was promised, or has begun, waits for room."""
    if call.version == 0 or not (call.promised or call.attempts):
        return CallDenied(now, by="policy", reason=excess.why, retry_at=excess.retry_at)
    reason = PauseReason.LIMITED
    due_at, expires_at = excess.retry_at, excess.retry_at + LIFETIME[reason]
    if call.pause_reason is reason and call.held_at and call.expires_at:  # others took the room that it waited for
        due_at, expires_at = max(due_at, now + min((now - call.held_at) / 4, MINUTE)), call.expires_at
    return hold(reason, now, excess.why, due_at=min(due_at, expires_at), expires_at=expires_at)


def _next_reminder(approval: Approval, held_at: float, now: float) -> float:
    moments = [held_at + approval.expires]
    if approval.remind_every:
        moments.append(now + approval.remind_every)
    if approval.escalate_after is not None and held_at + approval.escalate_after >= now:
        moments.append(held_at + approval.escalate_after)
    return min(moments)


def deadline(call: Call) -> float | None:
    """When time alone ends its hold. A job's timeout is left to its last poll."""
    if call.due_at is None or (call.job and call.pause_reason not in WAITS_FOR_OTHERS):
        return None
    return call.expires_at


def expiry(call: Call, now: float) -> CallDenied | CallCancelled | CallFailed | None:
    """The end of a hold whose time is up."""
    expires_at = deadline(call)
    if expires_at is None or expires_at > now:
        return None
    waited = spoken_duration(expires_at - (call.held_at or call.updated_at))
    if call.pause_reason is PauseReason.APPROVAL:
        return CallDenied(now, by="expiry", reason=f"its approval expired: nobody decided within {waited}")
    why = f"it expired after waiting {waited} ({call.reason or 'no worker came to send it'})"
    if call.phase is Phase.PARKED:
        return CallCancelled(now, by="expiry", reason=why)
    return CallFailed(now, why, code="expired")


def _reminder(call: Call, now: float) -> CallReminded | None:
    if call.pause_reason is not PauseReason.APPROVAL or not call.expires_at or not call.due_at or call.due_at > now:
        return None
    approval = call.rule.approval or Approval()
    since = call.held_at or call.updated_at
    overdue = approval.escalate_after is not None and since + approval.escalate_after <= now
    due_at = min(_next_reminder(approval, since, now + 0.001), call.expires_at)
    return CallReminded(now, due_at, escalated=overdue and not call.escalated)


def lapses_at(call: Call) -> float | None:
    """When `lapse` next has something to say: for an approval, that may be a reminder."""
    return call.due_at if call.pause_reason is PauseReason.APPROVAL else deadline(call)


def lapse(call: Call, now: float) -> CallDenied | CallCancelled | CallFailed | CallReminded | None:
    """What the passing of time alone does to a held call."""
    return expiry(call, now) or _reminder(call, now)


def needs_worker(call: Call, now: float) -> bool:
    """Whether a worker with no client should stay, or be started, for this call."""
    if call.pause_reason is PauseReason.BACKPRESSURE:
        return call.owner is not None
    if call.due_at is None or call.pause_reason in (*WAITS_FOR_OTHERS, PauseReason.REAUTH_REQUIRED):
        return False
    if call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE:
        return now - (call.held_at or now) < 5 * MINUTE and call.tries < 10
    if call.phase is Phase.UNKNOWN:
        return call.settling
    if call.phase is Phase.CANCELLED:
        return call.settling or call.tries < 5
    return call.job is not None or call.pause_reason is PauseReason.TIMER or call.due_at <= now + HOUR
