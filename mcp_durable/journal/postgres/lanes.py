"""Which writes may be under way side by side.

The writes that lock the same thing form a lane, in which they keep their order and repay their own debts. One that
needs the whole journal stays in the queue, with all that come after it, until every lane is empty. So it keeps its
order with all of them. So does what is owed from an outage, which is written before anything else.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import NamedTuple

from mcp_durable.journal.locks import name_of
from mcp_durable.journal.queue import Lane, Write, WriteQueue
from mcp_durable.journal.store import LOCK_WAIT, Sql
from mcp_durable.journal.transaction import Tx

_PATIENCE = 0.02
"""A commit costs far more here than on SQLite, so a patient write waits longer to share one."""
_LONGEST_GATHERING = 0.03
_REPAY_EVERY = 0.5
_MOST_IN_A_BATCH = 60  # each may be a subtransaction, and PostgreSQL slows down past 64 of them


def next_batch(lane: Lane) -> list[Write]:
    """In the queue itself, the writes further back may be bound for other lanes."""
    batch = lane.next_batch(_MOST_IN_A_BATCH)
    return list(takewhile(lambda write: write.locking is None, batch)) if lane.name is None else batch


def _awaited(lane: Lane) -> int:
    return sum(not write.patient for write in lane.waiting)


class _Pause(NamedTuple):
    timer: asyncio.TimerHandle
    until_awaited: int
    """It ends early once the lane has this many writes that someone waits for."""


class Lanes:
    def __init__(
        self, queue: WriteQueue, finish_some: Callable[[Lane], Awaitable[None]], is_down: Callable[[], bool]
    ) -> None:
        """`finish_some` commits or fails some writes from the front of a lane."""
        self._queue = queue
        self._finish_some = finish_some
        self._is_down = is_down
        self._loop = asyncio.get_running_loop()
        self._running: dict[Lane, asyncio.Task[None]] = {}
        self._begin: Callable[[Sql, float], Tx] | None = None
        """As every write has it."""
        self._paused: dict[Lane, _Pause] = {}
        self._scheduled = False
        self._reminder: asyncio.TimerHandle | None = None

    def flush_soon(self) -> None:
        if self._queue.waiting and not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._scheduled, queue = False, self._queue
        if queue in self._running:
            return
        if not queue.debts:
            self._move_to_lanes()
        if queue.waiting and queue.lanes:
            self._repay()
        elif queue.waiting:
            self._start(queue)

    def _move_to_lanes(self) -> None:
        queue, moved = self._queue, 0
        for write in queue.waiting:
            if (name := name_of(write.locking)) is None:
                break
            if (lane := queue.lanes.get(name)) is None:
                lane = queue.lanes[name] = Lane(queue, name)
            lane.waiting.append(write)
            self._begin, moved = write.begin, moved + 1
            self._offer(lane)
        del queue.waiting[:moved]

    def _offer(self, lane: Lane) -> None:
        """It has writes."""
        if lane in self._running:
            return
        pause = self._paused.get(lane)
        if _awaited(lane) >= (pause.until_awaited if pause else 1):
            self._start(lane)
        elif pause is None:
            left = lane.waiting[0].queued_at + _PATIENCE - time.monotonic()
            self._paused[lane] = _Pause(self._loop.call_later(left, self._start, lane), 1)

    def _start(self, lane: Lane) -> None:
        if pause := self._paused.pop(lane, None):
            pause.timer.cancel()
        self._running[lane] = self._loop.create_task(self._run(lane))

    async def _run(self, lane: Lane) -> None:
        began, served = time.monotonic(), _awaited(lane)
        try:
            await self._finish_some(lane)
        finally:
            del self._running[lane]
        if lane.name is not None:
            self._gather(lane, served, time.monotonic() - began)
        self.flush_soon()

    def _gather(self, lane: Lane, served: int, seconds: float) -> None:
        """The writes that a commit sets off come a moment after it. In a busy lane, the next batch waits for them.

        Otherwise its calls would fall into two groups, each of which waits while the other commits. It waits no
        longer than the commit took.
        """
        expected = served + _awaited(lane)
        if served and 1 < expected < _MOST_IN_A_BATCH and not lane.debts:
            timer = self._loop.call_later(min(seconds, _LONGEST_GATHERING), self._go_on, lane)
            self._paused[lane] = _Pause(timer, expected)
        else:
            self._go_on(lane)

    def _go_on(self, lane: Lane) -> None:
        self._paused.pop(lane, None)
        if lane.waiting:
            self._offer(lane)
        elif lane.name is not None:
            self._after_last_write(lane, lane.name)
            self.flush_soon()

    def _after_last_write(self, lane: Lane, name: str) -> None:
        if not lane.debts or self._is_down():
            self._queue.debts[:0] = lane.debts
            del self._queue.lanes[name]
        elif self._reminder is None:
            self._reminder = self._loop.call_later(_REPAY_EVERY, self._repay)

    def _repay(self) -> None:
        """Empty the lanes. A debt is repaid ahead of its lane's next write, and there may never be one."""
        if self._reminder:
            self._reminder.cancel()
            self._reminder = None
        for lane in [each for each in self._queue.lanes.values() if each not in self._running]:
            if self._begin and lane.debts and not lane.waiting:
                outcome = self._loop.create_future()
                outcome.add_done_callback(self._repaid)
                lane.waiting.append(
                    Write(lambda tx: None, self._begin, False, time.monotonic(), outcome, locking=lane.name)
                )
            if lane.waiting:
                self._start(lane)

    def _repaid(self, outcome: asyncio.Future[None]) -> None:
        """If not, what waits for the whole journal would wait for ever."""
        error, queue = outcome.exception(), self._queue
        if isinstance(error, Exception) and queue.waiting and (queue.debts or queue.waiting[0].locking is None):
            hopeless = queue.overdue(LOCK_WAIT) or queue.waiting[:1]
            for write in hopeless:
                write.error = error
            queue.finish(hopeless)

    async def close(self) -> None:
        """Returns once every queued write has ended."""
        while self._running or self._paused or self._queue.waiting:
            self.flush_soon()
            await asyncio.sleep(0.005)
        if self._reminder:
            self._reminder.cancel()
