"""How long a balancer will go on needing a server that has said it is not ready.

That is told from how it has behaved. One that checks `/readyz` needs a few checks to believe it. One that does not
learns only from a refused connection, and then shuns that server for a while, even once it is back.
"""

import math
import time
from collections.abc import Sequence

_FAILURES_IT_TAKES = 3
_SLOWEST_CHECK = 35.0
_TIME_TO_ACT = 1.0
_SHUNNED_FOR = 11.0  # nginx's `fail_timeout` is 10 s, which it counts in whole seconds


class Balancer:
    def __init__(self) -> None:
        self.called_at = -math.inf
        """When it last sent a request, by the monotonic clock."""
        self._first_call = math.inf
        """By the clock that other replicas have too."""
        self._checked_at = -math.inf
        self._interval = 0.0

    def called(self) -> None:
        if self.called_at == -math.inf:
            self._first_call = time.time()
        self.called_at = time.monotonic()

    def checked(self) -> None:
        """Several checkers ask in between each other, so a short gap wears a long one down only slowly."""
        now = time.monotonic()
        gap, self._checked_at = now - self._checked_at, now
        self._interval = max(gap, self._interval * 0.9) if gap <= _SLOWEST_CHECK else 0

    def needs_us_for(self, heirs_listen_since: Sequence[float]) -> float:
        return max(self._time_to_notice(), min(map(self._time_to_forgive, heirs_listen_since), default=0))

    def _time_to_notice(self) -> float:
        if not self._interval or time.monotonic() - self._checked_at > _FAILURES_IT_TAKES * self._interval:
            return 0
        return _FAILURES_IT_TAKES * self._interval + _TIME_TO_ACT

    def _time_to_forgive(self, listens_since: float) -> float:
        """A replica that was down while requests came may have refused one."""
        if listens_since < self._first_call:
            return 0
        return min(listens_since + _SHUNNED_FOR - time.time(), _SHUNNED_FOR)
