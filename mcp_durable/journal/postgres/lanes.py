"""Which writes may be under way side by side.

The writes that lock the same thing form a lane, in which they keep their order and repay their own debts. One that
needs the whole journal stays in the queue, with all that come after it, until every lane is empty. So it keeps its
order with all of them. So does what is owed from an outage, which is written before anything else.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import takewhile

from mcp_durable.journal.locks import name_of
from mcp_durable.journal.queue import Lane, Write, WriteQueue
from mcp_durable.journal.store import LOCK_WAIT, Sql
from mcp_durable.journal.transaction import Tx

_REPAY_EVERY = 0.5
_MOST_IN_A_BATCH = 60  # each may be a subtransaction, and PostgreSQL slows down past 64 of them


def next_batch(lane: Lane) -> list[Write]:
    """In the queue itself, the writes further back may be bound for other lanes."""
    batch = lane.next_batch(_MOST_IN_A_BATCH)
    return list(takewhile(lambda write: write.locking is None, batch)) if lane.name is None else batch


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
            self._start(lane)
        del queue.waiting[:moved]

    def _start(self, lane: Lane) -> None:
        if lane not in self._running:
            self._running[lane] = self._loop.create_task(self._run(lane))

    async def _run(self, lane: Lane) -> None:
        try:
            await self._finish_some(lane)
            while lane.waiting and lane.name is not None:
                await self._finish_some(lane)
        finally:
            del self._running[lane]
        if lane.name is not None:
            self._after_last_write(lane, lane.name)
        self.flush_soon()

    def _after_last_write(self, lane: Lane, name: str) -> None:
        if not lane.debts or self._is_down():
            self._queue.debts[:0] = lane.debts
            del self._queue.lanes[name]
        elif self._reminder is None:
            self._reminder = self._loop.call_later(_REPAY_EVERY, self._repay)

    def _repay(self) -> None:
        """A debt is repaid ahead of its lane's next write, and there may never be one."""
        if self._reminder:
            self._reminder.cancel()
            self._reminder = None
        for lane in self._queue.lanes.values():
            if self._begin and lane not in self._running:
                outcome = self._loop.create_future()
                outcome.add_done_callback(self._repaid)
                empty = Write(lambda tx: None, self._begin, False, time.monotonic(), outcome, locking=lane.name)
                lane.waiting.append(empty)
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
        while self._running or self._queue.waiting:
            self.flush_soon()
            await asyncio.sleep(0.005)
        if self._reminder:
            self._reminder.cancel()
