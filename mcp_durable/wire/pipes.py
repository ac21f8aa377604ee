"""A server's end of the stdio transport: the client's three pipes, which it can let go of while it lives on."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from mcp_durable.platform.pipes import LossyWriteEnd, MarkedWriteEnd, ReadEnd

_LAST_READ_WAIT = 1.0


class ClientPipes:
    def __init__(self, descriptors: Sequence[int]) -> None:
        """It owns them from now on."""
        self._input = ReadEnd(descriptors[0])
        self._output = MarkedWriteEnd(descriptors[1])
        self._errors = LossyWriteEnd(descriptors[2])
        self._loop = asyncio.get_running_loop()
        self._backlog: deque[tuple[memoryview, int, asyncio.Future[bool]]] = deque()
        """Of each write: what the output has yet to accept, and where in the output it ends."""
        self._on_end: Callable[[str], None] = lambda reason: None
        self.open = True
        self.accepted = 0
        """How many bytes `write` has been given."""

    def listen(
        self, take: Callable[[ReadEnd], bytes], on_data: Callable[[bytes], None], on_end: Callable[[str], None]
    ) -> None:
        """`take` reads from the input."""

        def read() -> bool:
            try:
                data = take(self._input) if self.open else b""
            except BlockingIOError:
                return False
            except OSError:
                data = b""
            if data:
                on_data(data)
            elif self.open:
                self._input.unwatch()
                on_end("its input ended")
            return bool(data)

        self._on_end = on_end
        self._read = read
        self.resume()

    def pause(self) -> None:
        self._input.unwatch()

    def resume(self) -> None:
        self._input.watch(self._read)

    def read_what_is_left(self) -> None:
        """A cancel that was sent just before a kill still counts."""
        for _ in range(256):
            if not self.open or not self._input.is_ready() or not self._read():
                return

    def write(self, data: bytes) -> bool | asyncio.Future[bool]:
        """Whether all of it is in the pipe; as a future when that takes time."""
        if not self.open:
            return False
        self.accepted += len(data)
        rest = memoryview(data)
        if not self._backlog:
            try:
                rest = rest[self._output.write(data) :]
            except BlockingIOError:
                pass
            except OSError:
                self._loop.call_soon(self._on_end, "its output was closed")
                return False
            if self._output.written == self.accepted:
                return True
            self._output.watch(self._write_more)
        self._backlog.append((rest, self.accepted, written := self._loop.create_future()))
        return written

    def _write_more(self) -> None:
        while self._backlog:
            rest, ends_at, written = self._backlog[0]
            try:
                if self._output.written < ends_at:
                    rest = rest[self._output.write(rest) :]
            except BlockingIOError:
                return
            except OSError:
                self._on_end("its output was closed")
                return
            if self._output.written < ends_at:
                self._backlog[0] = rest, ends_at, written
                return
            self._backlog.popleft()
            if not written.done():
                written.set_result(True)
        self._output.unwatch()

    def write_errors(self, data: bytes) -> None:
        """Never blocks: what a client does not read is in the log files anyway."""
        self._errors.write(data)

    def let_go(self) -> None:
        """The output is kept while something lies unread in it, until `last_read` has seen what becomes of that."""
        if not self.open:
            return
        self.open = False
        output = self._output
        output.stop_writing()
        self._input.close()
        self._errors.close()
        if output.taken() >= output.written:
            output.close()
        for _, ends_at, written in self._backlog:
            if not written.done():
                written.set_result(ends_at <= output.written)
        self._backlog.clear()

    def close(self) -> None:
        self.let_go()
        self._output.close()

    async def last_read(self) -> int:
        """After `let_go`: how many bytes the client has read. One that has only ended its input gets a moment more."""
        output = self._output
        if output.closed:
            return output.written
        give_up = time.monotonic() + _LAST_READ_WAIT
        while output.has_reader() and output.taken() < output.written and time.monotonic() < give_up:
            await asyncio.sleep(0.005)
        taken = output.taken()
        self.close()
        return taken
