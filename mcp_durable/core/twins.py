"""Whether a new call is a retry of an earlier one.

With a key, the caller has said so. Without one, calls are twins when principal, server name, tool and arguments are
equal. That is enough to stop a repeat. To join a twin or be given its answer, the new call must also be bound for the
same target, under the same credentials.

Turning a call away changes nothing here, so what is not sent stays so however often it is asked for.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from msgspec import Struct

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call, Subtrees
from mcp_durable.core.events import CallSent, Event, Sending
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import NOTES, UNCERTAIN, Effect, Kind, Phase
from mcp_durable.core.targets import Target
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


class Weight(IntEnum):
    """How a call bears on its later twins. The journal indexes this, so the numbers must stay."""

    NONE = 0
    ENDED = 1  # it may be replayed for a while
    APPLIED = 2  # and after that, it is told of
    LEFT = 3  # it is open, and nobody waits for it
    REJOINED = 4  # it is open, and only retries wait for it
    AWAITED = 5
    CANCELLED = 6  # this and the next are uncertain
    UNKNOWN = 7


class Milestones(NamedTuple):
    """Where a call's events lie among all the journal's, by seq. Unlike times, those never go back."""

    accepted: int
    sent: int | None
    """For the first time."""
    moved: int
    """Its latest event that is no note."""


def milestones(history: Iterable[tuple[int, Event]]) -> Milestones:
    moves = [(seq, event) for seq, event in history if event.kind not in NOTES]
    sent = next((_place_of(event, seq) for seq, event in moves if isinstance(event, Sending)), None)
    return Milestones(moves[0][0], sent, moves[-1][0])


def _place_of(sending: Sending, seq: int) -> int:
    """A read that went ahead may have been sent before writes that were recorded first."""
    if isinstance(sending, CallSent) and sending.after_seq is not None:
        return sending.after_seq + 1
    return seq


class Arrival(Struct):
    """What is known of the new call."""

    now: float
    subtrees: Subtrees
    """The calls that its caller may see."""
    target: Target
    replay_window: float
    last_write: tuple[str, int] | None
    """The id and seq of the latest write that this principal sent to this server."""
    milestones: Mapping[str, Milestones]
    """Of each twin, by its id. A call that is `detached` needs none."""
    set_back_after: int = 0
    """The seq of the last event before the clock was set back."""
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


def twin_digest(principal: str, server: str, tool: str, arguments_digest: str, secret: bytes) -> str:
    return jsontext.digest([principal, server, tool, arguments_digest], secret)


def key_digest(envelope_id: str, key: str | list[str], secret: bytes) -> str:
    return jsontext.digest([envelope_id, key], secret)


def unreadable_key(key: str, secret: bytes) -> str:
    """Someone who knows the key can still search for it."""
    return f"digest:{jsontext.digest(key, secret)}"


def concerns(twin: Call, run_id: str) -> bool:
    """Runs are not each other's twins, except that an uncertain write blocks in all. No run counts as one more."""
    return twin.run_id == run_id or blocks(twin)


def matters(call: Call) -> bool:
    """Whether a later twin could be stopped by this call. The journal indexes no others."""
    if call.compensates:
        return False
    if call.schedule and call.rule.dedupe != "always":  # nobody asked for it, so no later call is its retry
        return blocks(call)
    if call.open or blocks(call):
        return True
    if not call.answered and call.effect is Effect.NONE:
        return call.stopped_behind_caller and not call.delivered
    if call.rule.dedupe == "always":
        return True
    written_off = call.verdict is not None and call.verdict.outcome is not Kind.APPLIED and not call.answered
    return not (call.delivered or written_off or call.repeated or call.uncertain)


def weight(call: Call) -> Weight:
    if not matters(call):
        return Weight.NONE
    if blocks(call):
        return Weight.UNKNOWN if call.phase is Phase.UNKNOWN else Weight.CANCELLED
    if call.open and (call.unattended or call.origin is None):
        return Weight.REJOINED if call.requests else Weight.LEFT
    if call.open or call.requests:
        return Weight.AWAITED
    return Weight.APPLIED if call.effect is Effect.APPLIED else Weight.ENDED


def in_window(call: Call, since: float) -> bool:
    """An open call never gets too old to stop a twin, and nor does an unknown one."""
    return call.open or call.phase is Phase.UNKNOWN or (call.ended_at or 0) >= since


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
    from_another_folder = first.key_target is not None and first.key_target == target.in_repository
    if not same_request(first, new) or not (target.is_that_of(first) or from_another_folder):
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


def stands_in(twin: Call, subtrees: Subtrees, target: Target) -> bool:
    """Whether a new call may wait for this twin and be given its answer."""
    same_place = target.is_that_of(twin) and target.has_roots_of(twin)
    return twin.within(subtrees) and same_place and target.has_credential_of(twin)


def _action(twin: Call, arrival: Arrival) -> Action:
    action = _action_at_same_target(twin, arrival)
    gets_its_answer = action in (Action.JOIN, Action.REPLAY, Action.TELL)
    if gets_its_answer and not stands_in(twin, arrival.subtrees, arrival.target):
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
    if not twin.within(arrival.subtrees):
        return Action.RUN
    if arrival.dedupe == "always":
        return Action.JOIN if twin.open else Action.REPLAY
    if arrival.detached or _sent_together(twin, arrival):
        return Action.RUN
    if twin.is_read and written_since(twin, arrival.milestones[twin.id].sent, arrival.last_write):
        return Action.RUN  # it may show the world as it was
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
    ended = arrival.milestones[twin.id].moved
    is_recent = ended > arrival.set_back_after and arrival.now - twin.updated_at < window
    if is_recent and not written_since(twin, ended, arrival.last_write):
        return Action.REPLAY
    if twin.effect_class is EffectClass.WRITE and twin.effect is Effect.APPLIED:
        return Action.TELL
    return Action.RUN


def _sent_together(twin: Call, arrival: Arrival) -> bool:
    """The new call came on the twin's own connection, while its caller was still waiting there."""
    left = twin.departure
    if left is None or left.connection != arrival.connection:
        return False
    return arrival.arrived_at < left.at and arrival.milestones[twin.id].accepted > arrival.set_back_after


def _caller_left(twin: Call, arrival: Arrival) -> bool:
    return twin.unattended or twin.origin is None or twin.requests.get(twin.origin) in arrival.silent


def _caller_gave_up_in_silence(twin: Call, arrival: Arrival) -> bool:
    if twin.effect_class is not EffectClass.WRITE or twin.origin not in arrival.given_up:
        return False
    began = arrival.milestones[twin.id]
    return not written_since(twin, began.sent or began.accepted, arrival.last_write)


def _on_its_way(twin: Call, arrival: Arrival) -> bool:
    """An answer is consumed once, so one that a request is about to get is as good as delivered."""
    for span_id, worker in twin.requests.items():
        only_hears_of_cancel = twin.cancel is not None and span_id == twin.origin
        if not (only_hears_of_cancel or worker in arrival.silent or span_id in arrival.unheard):
            return True
    return False


def written_since(call: Call, seq: int | None, last_write: tuple[str, int] | None) -> bool:
    """Whether another write was sent after that event of the call's."""
    if last_write is None or seq is None:
        return False
    call_id, written = last_write
    return call_id != call.id and written >= seq
