"""What to do about a running read that its server may have dropped.

Nothing tells a dropped read from a slow one. So a retry joins it, and when that has not helped, the read is sent again
while the first request stays open. On a direct connection every retry would have been sent, so this is never more work
for the server. Sending and cancelling are left to the engine.
"""

from enum import Enum, auto

from msgspec import Struct

from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call

PATIENCE = 10.0
"""How long anyone waits behind a read of which its server says nothing."""
PATIENCE_AFTER_HAND_OFF = 60.0
"""Its caller was told to ask again, and a model takes a while over that."""


class Remedy(Enum):
    SEND_AGAIN = auto()
    GIVE_WAY = auto()  # it is cancelled, which frees its place under `max_outstanding`


class Demand(Struct):
    """Who depends on the read, of those that came after it was last sent."""

    waiting: list[float]
    """When each retry came that still waits, beside it or in line behind it."""
    gone: list[float]
    """The same for those that gave up, or were handed off."""
    holds_up_line: bool = False


def is_watched(call: Call) -> bool:
    """A second attempt would start a second job, or end the token that the first has delegated."""
    return call.is_read and not (call.job or call.rule.job or call.rule.delegate)


def remedy(read: Call, demand: Demand, now: float, heard_at: float, wanted_at: float) -> Remedy | None:
    """`heard_at` is its server's latest progress, or its sending. `wanted_at` is when a request last came or went."""
    if demand.waiting and _retry_has_waited_enough(read, demand, now, heard_at):
        return Remedy.SEND_AGAIN
    abandoned = not (read.requests or read.checkpoint.client.detached or read.not_before)
    patience = PATIENCE_AFTER_HAND_OFF if read.promised else PATIENCE
    if abandoned and demand.holds_up_line and now - max(heard_at, wanted_at) >= patience:
        return Remedy.GIVE_WAY
    return None


def _retry_has_waited_enough(read: Call, demand: Demand, now: float, heard_at: float) -> bool:
    # Each attempt gets longer than the last, so that quick retries of a slow read do not all reach its server.
    if read.tries and now - heard_at < backoff(read.tries, 1, 60):
        return False
    waited_in_vain = any(came_at > heard_at for came_at in demand.gone) and not read.checkpoint.client.detached
    return waited_in_vain or now - max(heard_at, min(demand.waiting)) >= PATIENCE
