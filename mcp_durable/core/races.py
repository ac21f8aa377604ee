"""When a retry arrives and the word that its caller gave up does not, or not yet.

That word may never be sent, be overtaken, or lie with another worker. These rules say which of a twin's requests
cannot be taken at face value. What follows for the new call is for `core.twins` to say.
"""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from mcp_durable.core.calls import Call
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Effect

TOGETHER = 1.0
"""Equal calls that arrive within this many seconds were sent together. Nobody gives up so soon."""
STALLED_AFTER = 1.0
"""An answer that has waited this long to be written is going to a client that does not read."""
OVERTAKING = 0.25
"""How long the end of an HTTP request may trail the retry that was sent after it."""


def keeps_order(request: RequestJoined) -> bool:
    """On HTTP each message has a connection of its own, so any may overtake another."""
    return request.transport == "pipe"


def long_ago(request: RequestJoined) -> RequestJoined:
    """For one from before the clock was set back, whose time says nothing beside later ones."""
    return replace(request, started_at=-math.inf)


def sent_well_before(waiting: Iterable[RequestJoined], new: RequestJoined) -> list[RequestJoined]:
    """Those of a twin's waiting requests that the new one may be the retry of."""
    return [each for each in waiting if new.started_at - each.started_at >= TOGETHER]


def given_up_in_silence(waiting: Iterable[RequestJoined], new: RequestJoined) -> set[str]:
    """For a client that may give up without a word: the span ids of the requests that it now sends again."""
    if new.connection is None:
        return set()
    return {each.span_id for each in sent_well_before(waiting, new) if each.connection == new.connection}


def may_have_overtaken(waiting: Iterable[RequestJoined], new: RequestJoined, waited: float) -> bool:
    """Whether to wait a moment, for a closed stream or a cancel that was sent ahead of the new request."""
    return not keeps_order(new) and waited < OVERTAKING and bool(sent_well_before(waiting, new))


def may_cross_a_cancel(call: Call, request: RequestJoined, waited: float) -> bool:
    """Whether its client may have timed out just before this answer, and only its twins would then show a retry."""
    is_named = call.key or request.tool_call_id or request.run_attempt
    return call.effect_class is EffectClass.WRITE and not is_named and waited >= TOGETHER / 2


def doubted(twins: Sequence[Call], worker: str) -> set[str]:
    """Other workers whose word the decision rests on: they must show life, and so commit what they know."""
    return {other for twin in twins for other in twin.requests.values() if other != worker}


def unwritten_since(twin: Call, waiting: Iterable[RequestJoined], arrived_at: float) -> dict[str, float]:
    """For a twin that has its answer: the requests that had it to write before the new call arrived, and since when.

    Their callers cannot have read it yet. So the new call is no repeat that one of them decided on after reading it.
    """
    since = {each.span_id: max(each.at, twin.updated_at) for each in waiting}
    return {span_id: moment for span_id, moment in since.items() if moment < arrived_at}


def may_be_retry_of(twin: Call, twin_request: RequestJoined | None, request: RequestJoined, left_at: float) -> bool:
    """For a request whose caller left before it was admitted: whether the twin may have been sent in its place.

    A retry is sent after its caller has given up, and one connection's pipe shows whether it was.
    """
    if not twin.open and twin.effect is Effect.NONE:
        return False
    if twin_request and keeps_order(request) and twin_request.connection == request.connection:
        return twin_request.started_at >= left_at
    return True
