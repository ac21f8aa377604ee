"""Background work that follows the journal's events, and outlasts any fault."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError

logger = logging.getLogger(__name__)

Work = Callable[[], Awaitable[float | None]]
"""Does what can be done now. Returns how soon there is more to do even with no new event, if ever."""


class Chore:
    def __init__(self, name: str, work: Work, *, longest_pause: float = 5) -> None:
        self._name = name
        self._work = work
        self._longest_pause = longest_pause
        self._task: asyncio.Task[None] | None = None
        self._failures = 0
        self._again = 0.0
        self.seen = -1
        """The latest event as of its last start."""

    def offer(self, latest: int, now: float) -> None:
        """Start it, if it is idle and has reason to run."""
        if self._task and not self._task.done():
            return
        if now >= self._again or (latest != self.seen and not self._failures):
            self.seen = latest
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            pause = await self._work()
        except Exception as error:
            if not self._failures:  # once for each outage
                said = error.message if isinstance(error, DurableError) else type(error).__name__
                logger.warning("%s must wait: %s", self._name, said, exc_info=not isinstance(error, DurableError))
            pause = backoff(self._failures, 0.5, self._longest_pause)
            self._failures += 1
        else:
            if self._failures:
                logger.info("%s work again.", self._name)
            self._failures = 0
        self._again = math.inf if pause is None else time.monotonic() + pause

    async def finish(self) -> None:
        """Let a run that is under way end, since cutting it short would send its batch twice. Then run once more."""
        if self._task and not self._task.done():
            await self._task
        await self._run()
