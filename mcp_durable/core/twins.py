"""Whether a new call is a retry of an earlier one, when the caller sent no key to say so."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from mcp_durable.core.calls import Call
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import OPEN, UNCERTAIN, Effect, Phase
from mcp_durable.core.units import MINUTE

CANCEL_WINDOW = 10 * MINUTE
_UNFINISHED = OPEN | {Phase.UNKNOWN}


class Action(Enum):
    """In the order in which they outrank each other."""

    BLOCK = auto()  # the twin's outcome is unknown
    JOIN = auto()
    REPLAY = auto()
    TELL = auto()  # not sent, once
    RUN = auto()


@dataclass
class Arrival:
    """What is known of the new call."""

    now: float
    envelope_path: str
    replay_window: float
    last_write: tuple[str, float] | None
    """The id and time of the latest write that this principal sent to this server."""
    dedupe: str = "undelivered"
    detached: bool = False
    """It asks for the background or a later time."""
    silent: Collection[str] = ()
    """Workers that showed no life since it arrived. Their requests do not count as waiting."""


def matters(call: Call) -> bool:
    """Whether a later twin could be stopped by this call. The journal indexes no others."""
    if call.compensates:
        return False
    if call.phase in _UNFINISHED:
        return True
    if call.checkpoint.get("rule", {}).get("dedupe") == "always":
        return call.answered or call.effect is not Effect.NONE
    if call.delivered or (call.verdict and call.verdict["outcome"] != "applied" and not call.answered):
        return False
    return call.answered or call.effect is not Effect.NONE


def attendant(call: Call) -> str | None:
    """The worker whose request still waits for its own call. A twin on that worker is a deliberate repeat."""
    if call.unattended or call.origin is None or call.phase in UNCERTAIN:
        return None
    return call.requests.get(call.origin)


def _written_since(twin: Call, moment: float | None, arrival: Arrival) -> bool:
    last = arrival.last_write
    return last is not None and moment is not None and last[0] != twin.id and last[1] >= moment


def _action(twin: Call, arrival: Arrival) -> Action:
    if twin.phase is Phase.UNKNOWN:
        return Action.BLOCK
    if not twin.within(arrival.envelope_path) or not matters(twin):
        return Action.RUN
    if arrival.dedupe == "always":
        return Action.JOIN if twin.open else Action.REPLAY
    # A read that began before a write may show the world as it was.
    if arrival.detached or (twin.is_read and _written_since(twin, twin.sent_at, arrival)):
        return Action.RUN
    if twin.open:
        left = twin.unattended or twin.origin is None or twin.requests.get(twin.origin) in arrival.silent
        return Action.JOIN if left else Action.RUN
    if twin.delivered:
        return Action.RUN
    age = arrival.now - twin.updated_at
    # An answer is consumed once: one that is on its way to a request is as good as delivered. The news of a
    # cancel is no answer.
    waiting = [worker for span, worker in twin.requests.items() if span != twin.origin or not twin.cancel]
    if any(worker not in arrival.silent for worker in waiting):
        return Action.RUN
    if twin.verdict and not twin.answered:
        return Action.REPLAY
    if twin.answered and age < arrival.replay_window and not _written_since(twin, twin.updated_at, arrival):
        return Action.REPLAY
    if twin.effect_class is not EffectClass.WRITE or twin.effect is Effect.COMPENSATED:
        return Action.RUN
    return Action.TELL if twin.answered or age < CANCEL_WINDOW else Action.RUN


def decide(twins: Sequence[Call], arrival: Arrival) -> tuple[Action, Call | None]:
    """`twins` are oldest first. Of equals, one that no retry has joined yet goes first, so each retry gets its own."""
    if not twins or arrival.dedupe == "off":
        return Action.RUN, None
    ranked = [(_action(twin, arrival), twin) for twin in twins]
    action, twin = min(ranked, key=lambda pair: (pair[0].value, len(pair[1].requests)))
    return action, None if action is Action.RUN else twin


def doubted(twins: Sequence[Call], worker: str) -> set[str]:
    """Other workers whose word the decision rests on: they must show life, and so commit what they know."""
    return {other for twin in twins for other in twin.requests.values() if other != worker}
