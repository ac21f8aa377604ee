"""Whether a new call is a retry of an earlier one.

With a key, the caller has said so. Without one, calls are twins when principal, server name, tool and arguments are
equal. That is enough to stop a repeat. To join a twin or be given its answer, the new call must also be bound for the
same target, under the same credentials.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from msgspec import Struct

from mcp_durable.core.calls import Call, Target
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import OPEN, UNCERTAIN, Effect, Kind, Phase
from mcp_durable.core.units import MINUTE

CANCEL_WINDOW = 10 * MINUTE
STALLED_AFTER = 1.0
"""An answer that has waited this long to be written is going to a client that does not read."""
_UNFINISHED = OPEN | {Phase.UNKNOWN}


class Action(Enum):
    """In the order in which they outrank each other."""

    BLOCK = auto()  # the twin's outcome is unknown
    JOIN = auto()
    REPLAY = auto()
    TELL = auto()  # not sent, once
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
    detached: bool = False
    """It asks for the background or a later time."""
    silent: Collection[str] = ()
    """Workers that showed no life since it arrived. Their requests do not count as waiting."""
    connection: str | None = None
    arrived_at: float = 0
    stalled: Collection[str] = ()
    """Requests, by span id, whose client is not reading the answer. They do not count as waiting either."""


def matters(call: Call) -> bool:
    """Whether a later twin could be stopped by this call. The journal indexes no others."""
    if call.compensates:
        return False
    if call.phase in _UNFINISHED:
        return True
    if not call.answered and call.effect is Effect.NONE:
        return False
    if call.rule.dedupe == "always":
        return True
    written_off = call.verdict is not None and call.verdict.outcome is not Kind.APPLIED and not call.answered
    return not (call.delivered or written_off)


def attendant(call: Call) -> str | None:
    """The worker whose request still waits for its own call. A twin on that worker is a deliberate repeat."""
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


def doubted(twins: Sequence[Call], worker: str) -> set[str]:
    """Other workers whose word the decision rests on: they must show life, and so commit what they know."""
    return {other for twin in twins for other in twin.requests.values() if other != worker}


def unwritten_since(twin: Call, joins: Sequence[RequestJoined], arrived_at: float) -> dict[str, float]:
    """For a twin that has its answer: the requests that had it to write before the new call arrived, and since when.

    Their callers cannot have read it yet. So the new call is no repeat that one of them decided on after reading it.
    """
    since = {each.span_id: max(each.at, twin.updated_at) for each in joins if each.span_id in twin.requests}
    return {span_id: moment for span_id, moment in since.items() if moment < arrived_at}


def stands_in(twin: Call, envelope_path: str, target: Target) -> bool:
    """Whether a new call may wait for this twin and be given its answer."""
    return twin.within(envelope_path) and target.is_that_of(twin) and target.has_credential_of(twin)


def may_be_retry_of(twin: Call, twin_request: RequestJoined | None, request: RequestJoined, left_at: float) -> bool:
    """For a request whose caller left before it was admitted: whether the twin may have been sent in its place.

    A retry is sent after its caller has given up, and one connection's pipe shows whether it was.
    """
    if not twin.open and twin.effect is Effect.NONE:
        return False
    if twin_request and keeps_order(request) and twin_request.connection == request.connection:
        return twin_request.started_at >= left_at
    return True


def keeps_order(request: RequestJoined) -> bool:
    """On HTTP each message has a connection of its own, so any may overtake another."""
    return request.transport == "pipe"


def _action(twin: Call, arrival: Arrival) -> Action:
    action = _action_at_same_target(twin, arrival)
    if action in (Action.BLOCK, Action.RUN) or stands_in(twin, arrival.envelope_path, arrival.target):
        return action
    return Action.REFUSE if twin.effect_class is EffectClass.WRITE else Action.RUN


def _action_at_same_target(twin: Call, arrival: Arrival) -> Action:
    if twin.phase is Phase.UNKNOWN:
        return Action.BLOCK
    if not twin.within(arrival.envelope_path) or not matters(twin):
        return Action.RUN
    if arrival.dedupe == "always":
        return Action.JOIN if twin.open else Action.REPLAY
    if arrival.detached or _sent_together(twin, arrival):
        return Action.RUN
    if twin.is_read and _written_since(twin, twin.sent_at, arrival):  # it may show the world as it was
        return Action.RUN
    if twin.open:
        return Action.JOIN if _caller_left(twin, arrival) else Action.RUN
    if twin.delivered or _on_its_way(twin, arrival):
        return Action.RUN
    return _action_when_undelivered(twin, arrival)


def _action_when_undelivered(twin: Call, arrival: Arrival) -> Action:
    age = arrival.now - twin.updated_at
    if twin.verdict and not twin.answered:
        return Action.REPLAY
    if twin.answered and age < arrival.replay_window and not _written_since(twin, twin.updated_at, arrival):
        return Action.REPLAY
    if twin.effect_class is not EffectClass.WRITE or twin.effect is Effect.COMPENSATED:
        return Action.RUN
    return Action.TELL if twin.answered or age < CANCEL_WINDOW else Action.RUN


def _sent_together(twin: Call, arrival: Arrival) -> bool:
    """The new call came on the twin's own connection, while its caller was still waiting there."""
    left = twin.departure
    return left is not None and left.connection == arrival.connection and arrival.arrived_at < left.at


def _caller_left(twin: Call, arrival: Arrival) -> bool:
    return twin.unattended or twin.origin is None or twin.requests.get(twin.origin) in arrival.silent


def _on_its_way(twin: Call, arrival: Arrival) -> bool:
    """An answer is consumed once, so one that a request is about to get is as good as delivered."""
    for span_id, worker in twin.requests.items():
        only_hears_of_cancel = twin.cancel is not None and span_id == twin.origin
        if not (only_hears_of_cancel or worker in arrival.silent or span_id in arrival.stalled):
            return True
    return False


def _written_since(twin: Call, moment: float | None, arrival: Arrival) -> bool:
    if arrival.last_write is None or moment is None:
        return False
    call_id, sent_at = arrival.last_write
    return call_id != twin.id and sent_at >= moment
