"""What becomes of a call when its answer is lost, or its worker dies."""

from mcp_durable.core import gate
from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, apply, event
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Kind, PauseReason, Phase

MOST_RETRIES = 3
TRIES_WORTH_WAITING_FOR = 3
"""How many tries at an automatic settlement a caller waits for. Later ones go on without it."""


def may_resend(call: Call, now: float, twin_window: float) -> bool:
    """Under the same key, while the upstream can be expected to remember it."""
    fresh = now - (call.sent_at or 0) < twin_window
    return bool(call.rule.idempotency_arg) and not call.cancel and not call.job and fresh


def answer_lost(call: Call, now: float, why: str, *, stopped: bool, written_since: bool, seen: bool) -> list[Event]:
    """`stopped`: what took the request is known to be gone. `seen`: the loss was noticed when it happened."""
    truncated = None if seen else True
    if call.effect_class is EffectClass.WRITE:
        rule = call.rule
        resends = rule.idempotency_arg and not call.job
        delay = 0 if resends else rule.reconcile.after if rule.reconcile else None
        settle = {} if delay is None else {"due_at": now + delay, "settling": True}
        return [event(Kind.LOST, now, reason=why, stopped=stopped, truncated=truncated, **settle)]
    wanted = bool(call.requests) or call.parks
    safe = call.is_read or not written_since
    if wanted and safe and call.tries < MOST_RETRIES:
        then = gate.hold(PauseReason.UPSTREAM_UNAVAILABLE, now, why, due_at=now + backoff(call.tries, 0.2, 5))
    else:
        then = event(Kind.FAILED, now, reason=why, code="interrupted", truncated=truncated)
    return [event(Kind.INTERRUPTED, now, reason=why, truncated=truncated), then]


def unsettled(call: Call, now: float, found: str, twin_window: float) -> Event:
    """A try at an automatic settlement showed nothing: when to try again, if at all."""
    reconcile = call.rule.reconcile
    if now - (call.ended_at or now) > twin_window or not (reconcile or may_resend(call, now, twin_window)):
        return event(Kind.PROBED, now, found=found)
    soon = call.settling and call.tries + 1 < TRIES_WORTH_WAITING_FOR
    pause = max(reconcile.after if reconcile else 0, 0.5)
    return event(
        Kind.PROBED, now, found=found, settling=soon, due_at=now + backoff(0 if soon else call.tries, pause, 3600)
    )


def orphaned(call: Call, worker: str, now: float, *, locked: bool, written_since: bool) -> list[Event]:
    """The events that untie a call from a worker that is gone. They depend on nothing but the arguments.

    `locked`: the worker's death is certain, and so its stdio upstreams died with it. A lapsed lease proves neither.
    """
    events = [
        event(Kind.LEFT, now, span_id=span, reason="its worker ended", truncated=True)
        for span, waiting_on in call.requests.items()
        if waiting_on == worker
    ]
    if call.owner != worker:
        return events
    for each in events:
        call = apply(call, each)
    if call.phase is Phase.RUNNING or (call.phase is Phase.PARKED and not call.job):
        stopped = locked and call.checkpoint["transport"] == "stdio"
        why = "the proxy stopped before the answer came"
        events += answer_lost(call, now, why, stopped=stopped, written_since=written_since, seen=False)
    elif call.phase is Phase.CANCELLED and call.terminal_ack is None and not call.job:
        events.append(event(Kind.ACKNOWLEDGED, now, ack="unconfirmed", truncated=True))
    elif call.phase is Phase.QUEUED and call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE and not call.parks:
        # Nobody was told that it would run later, so it must not.
        events.append(event(Kind.FAILED, now, reason="the proxy stopped before sending it", code="interrupted"))
    return [*events, event(Kind.DISOWNED, now, worker=worker)]
