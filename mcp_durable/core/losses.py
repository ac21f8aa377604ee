"""What becomes of a call when its answer is lost, or its worker dies.

A write is never sent again on a guess: it becomes `unknown`. Only a read or an idempotent call goes back to be sent
again, and `core.gate` judges it anew when it does.
"""

from msgspec import Struct

from mcp_durable.core import holds
from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call
from mcp_durable.core.events import (
    CallAcknowledged,
    CallDisowned,
    CallFailed,
    CallInterrupted,
    CallLost,
    CallProbed,
    Event,
    RequestLeft,
)
from mcp_durable.core.fold import apply
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.core.units import HOUR, MINUTE

MOST_RETRIES = 3
WOULD_REPEAT = "The same call would get the same answer."
"""Ends the reason of a call whose answer was of no use."""
TRIES_WORTH_WAITING_FOR = 3
"""How many tries at an automatic settlement a caller waits for. Later ones go on without it."""


class Loss(Struct, frozen=True):
    why: str
    written_since: bool
    """The call's server has been sent another write since."""
    stopped: bool = False
    """What took the request is known to be gone."""
    seen: bool = True
    """It was noticed when it happened."""
    progress: float | None = None
    repeats: bool = False
    """An answer came and was of no use, so fetching it again would be none either."""


def may_resend(call: Call, now: float, twin_window: float) -> bool:
    """Under the same key, while the upstream can be expected to remember it."""
    age = now - (call.sent_at or 0)
    remembered = -MINUTE < age < twin_window  # two clocks may differ a little; one that was set back proves nothing
    in_vain = (call.reason or "").endswith(WOULD_REPEAT)
    return bool(call.rule.idempotency_arg) and remembered and not (call.cancel or call.job or in_vain)


def _first_settlement(call: Call, now: float, loss: Loss) -> float | None:
    if call.rule.idempotency_arg and not (call.job or loss.repeats):
        return now
    return now + call.probe.after if call.probe else None


def answer_lost(call: Call, now: float, loss: Loss) -> list[Event]:
    unseen = not loss.seen
    why = f"{loss.why} {WOULD_REPEAT}" if loss.repeats else loss.why
    if call.effect_class is EffectClass.WRITE:
        due_at = _first_settlement(call, now, loss)
        return [CallLost(now, why, loss.stopped, unseen, due_at, due_at is not None, loss.progress)]
    interrupted = CallInterrupted(now, loss.why, unseen, loss.progress)
    if loss.repeats:
        return [interrupted, CallFailed(now, why, code="unusable_answer")]
    wanted = bool(call.requests) or call.promised
    safe = call.is_read or not loss.written_since
    if wanted and safe and call.tries < MOST_RETRIES:
        retry_at = now + backoff(call.tries, 0.2, 5)
        return [interrupted, holds.hold(PauseReason.UPSTREAM_UNAVAILABLE, now, loss.why, due_at=retry_at)]
    return [interrupted, CallFailed(now, loss.why, code="interrupted", truncated=unseen)]


def overdue(now: float, progress: float | None) -> list[Event]:
    """For a read that `core.stalls` says to send again. Its earlier attempt may still answer."""
    why = "its server has not answered, and a retry is waiting, so it is sent again"
    return [CallInterrupted(now, why, progress=progress), holds.briefly(now, why)]


def asked_for(call: Call, now: float, twin_window: float) -> CallProbed | None:
    """A twin has come for an uncertain write: have one more try at a settlement, where the rule has one."""
    probe = call.probe
    if not call.uncertain or call.doubted or call.settling or not (probe or may_resend(call, now, twin_window)):
        return None
    if call.phase is Phase.UNKNOWN:
        return CallProbed(now, "asked for", due_at=now, settling=True)
    if call.job or probe is None:
        return None
    # Nothing has probed a cancelled write yet, so its rule's delay may still be running.
    return CallProbed(now, "asked for", due_at=max(now, (call.ended_at or now) + probe.after), settling=True)


def unsettled(call: Call, now: float, found: str, twin_window: float, *, resends: bool) -> CallProbed:
    """A try at an automatic settlement showed nothing: when to try again, if at all.

    `resends`: the call can still be sent again under its key, now or later.
    """
    probe = call.probe
    too_old = now - (call.ended_at or now) > twin_window
    if too_old or not (probe or resends):
        return CallProbed(now, found)
    pause = max(probe.after if probe else 0, 0.5)
    if call.settling and call.tries + 1 < TRIES_WORTH_WAITING_FOR:
        return CallProbed(now, found, due_at=now + pause, settling=True)
    if call.phase is Phase.CANCELLED:  # it is probed only while a twin waits
        return CallProbed(now, found)
    return CallProbed(now, found, due_at=now + backoff(call.tries, pause, HOUR))


def orphaned(call: Call, worker: str, now: float, *, stopped: bool, written_since: bool) -> list[Event]:
    """The events that free a call from a worker that is gone. They depend on nothing but the arguments.

    `stopped`: that worker's stdio upstreams are known to have ended with it.
    """
    events: list[Event] = [
        RequestLeft(now, span_id, "its worker ended", truncated=True)
        for span_id, waiting_on in call.requests.items()
        if waiting_on == worker
    ]
    if call.owner != worker:
        return events
    for each in events:
        call = apply(call, each)
    if call.phase is Phase.RUNNING or (call.phase is Phase.PARKED and not call.job):
        stopped = stopped and call.checkpoint.transport == "stdio"
        loss = Loss("the proxy stopped before the answer came", written_since, stopped, seen=False)
        events += answer_lost(call, now, loss)
    elif call.phase is Phase.CANCELLED and call.terminal_ack is None and not call.job:
        events.append(CallAcknowledged(now, "unconfirmed", truncated=True))
    elif call.phase is Phase.QUEUED and call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE and not call.promised:
        # Nobody was told that it would run later, so it must not.
        events.append(CallFailed(now, "the proxy stopped before sending it", code="interrupted"))
    return [*events, CallDisowned(now, worker)]
