"""A rule's limits on how often its tools are called, and on how many calls run at once.

A call counts when it is sent, so the limits hold as the upstream sees them. One that is held, refused, joined or
replayed uses up nothing. Reading and writing the counts is left to `engine.steps.limits`.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import Field, PrivateAttr

from mcp_durable.core import jsontext
from mcp_durable.core.model import Count, Duration, Model
from mcp_durable.core.plain import counted
from mcp_durable.core.units import MINUTE, spoken_number

_MOST = 10**9


class Excess(NamedTuple):
    """Why a call may not be sent yet."""

    why: str
    retry_at: float


class Limit(Model):
    shared: bool = False
    """Count all callers together. By default each has the whole limit."""

    _pattern: str = PrivateAttr("")

    def over(self, pattern: str) -> Self:
        """All the tools that take it from this pattern are counted together."""
        limit = self.model_copy()
        limit._pattern = pattern
        return limit

    def counter(self, holder_path: str) -> str:
        """The numbers are no part of its name, so an edit to them forgets no call."""
        name = jsontext.digest([type(self).__name__, self._pattern])
        return f"/{name}/" if self.shared else f"{holder_path}{name}"

    @property
    def _whom(self) -> str:
        return f"{self._pattern}, for all callers together" if self.shared else self._pattern


class CallRate(Limit):
    """The most calls that are sent in any stretch of time."""

    requests: Annotated[Count, Field(ge=1, le=_MOST)]
    """How many."""
    per: Annotated[Duration, Field(gt=0)] = 1.0
    """In what time."""

    def excess(self, oldest_sent_at: float) -> Excess:
        """For when `requests` calls were sent within `per`. There is room once the oldest of them is that old."""
        rate = f"{counted(self.requests, 'call')} in {spoken_number(self.per)}s"
        return Excess(f"the rate limit of {rate} is reached ({self._whom})", oldest_sent_at + self.per)


class CallCap(Limit):
    """The most calls that run at once, jobs included. A number is short for `{"calls": number}`."""

    calls: Annotated[Count, Field(ge=1, le=_MOST)]
    """How many."""

    def excess(self, under_way_since: Sequence[float], now: float) -> Excess | None:
        """Nobody knows when one will end. The longer they have all run, the longer that is likely to take."""
        if len(under_way_since) < self.calls:
            return None
        wait = min(max(now - max(under_way_since), 1), MINUTE)
        return Excess(f"the limit of {counted(self.calls, 'call')} at once is reached ({self._whom})", now + wait)


def seconds_until(retry_at: float, now: float) -> int:
    """Rounded up, so that a caller who waits just that long is not too early."""
    return max(math.ceil(retry_at - now), 1)
