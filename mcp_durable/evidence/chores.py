"""Background work that follows the journal's events, and outlasts any fault.

A chore knows when to run again, and nothing of what its work is. It runs once at a time, and raises no error.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.platform.tasks import Subtasks, Task

logger = logging.getLogger(__name__)

Work = Callable[[], Awaitable[float | None]]
"""Does what can be done now. Returns how soon there is more to do even with no new event, if ever."""


class Chore:
    def __init__(self, name: str, work: Work, on_due: Callable[[], None], *, longest_pause: float = 5) -> None:
        """`on_due` is called when it should be offered a run again: after each, and when its pause is over."""
        self._name = name
        self._work = work
        self._on_due = on_due
        self._longest_pause = longest_pause
        self._task: Task | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._failures = 0
        self._due = True
        self.seen = -1
        """The latest event as of its last start."""

    def awaits(self, latest: int) -> bool:
        """Whether it is idle, and has reason to run."""
        has_news = latest != self.seen and not self._failures
        return self._task is None and (has_news or self._due)

    def offer(self, tasks: Subtasks, latest: int) -> None:
        if self.awaits(latest):
            self.seen = latest
            self._task = tasks.start(self._run)

    def _end_pause(self) -> None:
        self._due = True
        self._on_due()

    async def _run(self) -> None:
        self._due = False
        if self._timer:
            self._timer.cancel()
        try:
            pause = await self._work()
        except Exception as error:
            self._report(error)
            pause = backoff(self._failures, 0.5, self._longest_pause)
            self._failures += 1
        else:
            if self._failures:
                logger.info("%s work again.", self._name)
            self._failures = 0
        finally:
            self._task = None
        if pause is not None:
            self._timer = asyncio.get_running_loop().call_later(pause, self._end_pause)
        self._on_due()

    def _report(self, error: Exception) -> None:
        """Once for each outage."""
        if self._failures:
            return
        if isinstance(error, DurableError):
            logger.warning("%s must wait: %s", self._name, error.message)
        else:
            logger.warning("%s must wait: %s", self._name, type(error).__name__, exc_info=error)

    async def finish(self) -> None:
        """Let a run that is under way end, since cutting it short would send its batch twice. Then run once more."""
        if self._task is not None:
            await self._task.wait()
        await self._run()
