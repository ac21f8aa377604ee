"""Whether a new call is a retry of an earlier one.

With a key, the caller has said so. Without one, calls are twins when principal, server name, tool and arguments are
equal. That is enough to stop a repeat. To join a twin or be given its answer, the new call must also be bound for the
same target, under the same credentials.

Turning a call away changes nothing here, so what is not sent stays so however often it is asked for.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from msgspec import Struct

from mcp_durable.core.calls import Call, Target
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import UNCERTAIN, Effect, Kind, Phase
from mcp_durable.core.units import HOUR

HANDED_OFF_WINDOW = HOUR
"""A hand-off tells its caller to ask again, so its answer is replayed for longer."""


class Action(Enum):
    """In the order in which they outrank each other."""

    BLOCK = auto()  # not sent: nobody knows whether the twin took effect
    JOIN = auto()
    REPLAY = auto()
    TELL = auto()  # not sent: the twin took effect, and its answer is too old to pass for a new one
    REFUSE = auto()  # not sent, and the earlier call cannot stand in for it
    RUN = auto()


class Arrival(Struct):
    """What is known of the new call."""

    now: float
    envelope_path: str
    target: Target
    replay_window: float
    last_write: tuple[str, float] | None
    """The id and time of the latest write that this principal sent to this server."""
    dedupe: str = "undelivered"
    is_read: bool = False
    detached: bool = False
    """It asks for the background or a later time."""
    silent: Collection[str] = ()
    """Workers that showed no life since it arrived. Their requests do not count as waiting."""
    connection: str | None = None
    arrived_at: float = 0
    unheard: Collection[str] = ()
    """Requests, by span id, that will not deliver the answer: they were turned away, or their client does not read."""
    given_up: Collection[str] = ()
    """Requests, by span id, that the same client may have given up in silence."""


def matters(call: Call) -> bool:
    """Whether a later twin could be stopped by this call. The journal indexes no others."""
    if call.compensates:
        return False
    if call.open or blocks(call):
        return True
    if not call.answered and call.effect is Effect.NONE:
        return call.stopped_behind_caller and not call.delivered
    if call.rule.dedupe == "always":
        return True
    written_off = call.verdict is not None and call.verdict.outcome is not Kind.APPLIED and not call.answered
    return not (call.delivered or written_off or call.repeated or call.uncertain)


def blocks(call: Call) -> bool:
    """It is a write that may or may not have taken effect, whether its answer was lost or it was cancelled."""
    return call.phase is Phase.UNKNOWN or (call.uncertain and call.effect_class is EffectClass.WRITE)


def can_be_repeated(call: Call) -> bool:
    """It is a write that took effect and stops its twins, so a second effect takes the verdict `run_again`."""
    return call.effect is Effect.APPLIED and not (call.delivered or call.repeated or call.compensates)


def attendant(call: Call) -> str | None:
    """The worker whose request still waits for its own call. A twin on that worker is most often deliberate."""
    if call.unattended or call.origin is None or call.phase in UNCERTAIN:
        return None
    return call.requests.get(call.origin)


def same_request(first: Call, new: Call) -> bool:
    return (first.label, first.arguments_digest) == (new.label, new.arguments_digest)


def by_key(first: Call, new: Call, target: Target) -> Action:
    """One key is one call, to one target. A changed credential does not make it another."""
    if not same_request(first, new) or not target.is_that_of(first):
        return Action.REFUSE
    if first.open:
        return Action.JOIN
    return Action.BLOCK if first.phase is Phase.UNKNOWN else Action.REPLAY


def decide(twins: Sequence[Call], arrival: Arrival) -> tuple[Action, Call | None]:
    """`twins` are oldest first. Of equals, one that no retry has joined yet goes first, so each retry gets its own."""
    if not twins or arrival.dedupe == "off":
        return Action.RUN, None
    ranked = [(_action(twin, arrival), twin) for twin in twins]
    action, twin = min(ranked, key=lambda pair: (pair[0].value, len(pair[1].requests)))
    return action, None if action is Action.RUN else twin


def stands_in(twin: Call, envelope_path: str, target: Target) -> bool:
    """Whether a new call may wait for this twin and be given its answer."""
    return twin.within(envelope_path) and target.is_that_of(twin) and target.has_credential_of(twin)


def _action(twin: Call, arrival: Arrival) -> Action:
    action = _action_at_same_target(twin, arrival)
    gets_its_answer = action in (Action.JOIN, Action.REPLAY, Action.TELL)
    if gets_its_answer and not stands_in(twin, arrival.envelope_path, arrival.target):
        may_act = twin.effect_class is EffectClass.WRITE and (twin.open or twin.effect is Effect.APPLIED)
        action = Action.REFUSE if may_act else Action.RUN
    if arrival.is_read and action not in (Action.JOIN, Action.REPLAY):  # its tool has become a read since
        return Action.RUN
    return action


def _action_at_same_target(twin: Call, arrival: Arrival) -> Action:
    if not matters(twin):
        return Action.RUN
    if blocks(twin):
        return Action.BLOCK
    if not twin.within(arrival.envelope_path):
        return Action.RUN
    if arrival.dedupe == "always":
        return Action.JOIN if twin.open else Action.REPLAY
    if arrival.detached or _sent_together(twin, arrival):
        return Action.RUN
    if twin.is_read and _written_since(twin, twin.sent_at, arrival):  # it may show the world as it was
        return Action.RUN
    if twin.open:
        return _action_when_open(twin, arrival)
    if twin.answered and _on_its_way(twin, arrival):
        return Action.RUN
    return _action_when_undelivered(twin, arrival)


def _action_when_open(twin: Call, arrival: Arrival) -> Action:
    if twin.is_read and twin.retry_timed_out:  # it may be stuck, and another attempt does no harm
        return Action.RUN
    if _caller_left(twin, arrival) or _caller_gave_up_in_silence(twin, arrival):
        return Action.JOIN
    return Action.RUN


def _action_when_undelivered(twin: Call, arrival: Arrival) -> Action:
    window = arrival.replay_window
    if twin.handed_off:
        window = max(window, HANDED_OFF_WINDOW)
    if arrival.now - twin.updated_at < window and not _written_since(twin, twin.updated_at, arrival):
        return Action.REPLAY
    if twin.effect_class is EffectClass.WRITE and twin.effect is Effect.APPLIED:
        return Action.TELL
    return Action.RUN


def _sent_together(twin: Call, arrival: Arrival) -> bool:
    """The new call came on the twin's own connection, while its caller was still waiting there."""
    left = twin.departure
    return left is not None and left.connection == arrival.connection and arrival.arrived_at < left.at


def _caller_left(twin: Call, arrival: Arrival) -> bool:
    return twin.unattended or twin.origin is None or twin.requests.get(twin.origin) in arrival.silent


def _caller_gave_up_in_silence(twin: Call, arrival: Arrival) -> bool:
    if twin.effect_class is not EffectClass.WRITE or twin.origin not in arrival.given_up:
        return False
    return not _written_since(twin, twin.sent_at or twin.created_at, arrival)


def _on_its_way(twin: Call, arrival: Arrival) -> bool:
    """An answer is consumed once, so one that a request is about to get is as good as delivered."""
    for span_id, worker in twin.requests.items():
        only_hears_of_cancel = twin.cancel is not None and span_id == twin.origin
        if not (only_hears_of_cancel or worker in arrival.silent or span_id in arrival.unheard):
            return True
    return False


def _written_since(twin: Call, moment: float | None, arrival: Arrival) -> bool:
    if arrival.last_write is None or moment is None:
        return False
    call_id, sent_at = arrival.last_write
    return call_id != twin.id and sent_at >= moment
