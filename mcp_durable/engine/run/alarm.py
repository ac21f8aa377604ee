"""Waking at a time of the wall clock.

The event loop's timers stand still while a laptop sleeps, and know nothing of a clock that is set. So while the alarm
is set, it glances at the clock now and then.
"""

import asyncio
import math
import time
from collections.abc import Callable

_GLANCE_EVERY = 2.0


class Alarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: asyncio.TimerHandle | None = None

    def set(self, seconds: float, since: float) -> None:
        """It rings when that long has passed since that time, by the clock or in truth. `math.inf` is never."""
        self.clear()
        if seconds < math.inf:
            moment = since + seconds
            self._glance(moment, time.monotonic() + min(moment - time.time(), seconds))

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _glance(self, moment: float, at_the_latest: float) -> None:
        left = min(moment - time.time(), at_the_latest - time.monotonic())
        if left <= 0:
            self._ring()
        else:
            pause = min(left + 0.001, _GLANCE_EVERY)  # the loop counts in milliseconds
            self._timer = asyncio.get_running_loop().call_later(pause, self._glance, moment, at_the_latest)
