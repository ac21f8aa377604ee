"""The connections that write. They are opened as they are needed, and belong to the event loop.

Whoever finds none free gets the first to become so, new or not. So a server or a pooler that has no more connections
to give only makes the others take turns.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor

from mcp_durable.journal.postgres.writer import Writer

WRITERS = 8
"""How many transactions of one process may be under way at once."""
_LONGEST_IDLE = 60.0
_AFTER_REFUSAL = 1.0


class Writers:
    def __init__(self, connect: Callable[[], Writer], threads: Executor) -> None:
        self._connect = connect
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._idle: list[tuple[Writer, float]] = []
        """Each with the time since when, the longest first."""
        self._in_use = 0
        self._opening: set[asyncio.Future[Writer]] = set()
        self._waiting: deque[asyncio.Future[Writer]] = deque()
        self._refused_at = 0.0

    async def take(self) -> Writer:
        """Raises why it could not connect, unless another connection may yet become free."""
        if self._idle:
            self._in_use += 1
            return self._idle.pop()[0]
        turn: asyncio.Future[Writer] = self._loop.create_future()
        self._waiting.append(turn)
        self._open_more()
        return await turn

    def give_back(self, writer: Writer) -> None:
        if self._waiting:
            self._waiting.popleft().set_result(writer)
            return
        self._in_use -= 1
        self._idle.append((writer, now := time.monotonic()))
        if now - self._idle[0][1] > _LONGEST_IDLE:
            self._threads.submit(self._idle.pop(0)[0].close)

    def discard(self, writer: Writer, *, others_too: bool) -> None:
        """`others_too`: it was cut off, and then so were the idle ones, most likely."""
        writer.disconnect()
        self._in_use -= 1
        while others_too and self._idle:
            self._idle.pop()[0].disconnect()
        self._open_more()

    def _open_more(self) -> None:
        if self._in_use and time.monotonic() - self._refused_at < _AFTER_REFUSAL:
            return
        while len(self._opening) < min(len(self._waiting), WRITERS - self._in_use):
            self._opening.add(opening := self._loop.run_in_executor(self._threads, self._connect))
            opening.add_done_callback(self._opened)

    def _opened(self, opening: asyncio.Future[Writer]) -> None:
        self._opening.remove(opening)
        if (error := opening.exception()) is None:
            self._in_use += 1
            self.give_back(opening.result())
            return
        self._refused_at = time.monotonic()
        while self._waiting and not self._in_use:
            self._waiting.popleft().set_exception(error)

    async def close(self) -> None:
        """Once none is in use."""
        if self._opening:
            await asyncio.wait(self._opening)
        idle, self._idle = self._idle, []
        await asyncio.gather(*(self._loop.run_in_executor(self._threads, writer.close) for writer, _ in idle))
