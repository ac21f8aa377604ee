"""A server's end of the stdio transport: the client's three pipes, which it can let go of while it lives on."""

import asyncio
import os
import select
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcp_durable.platform.pipes import ReadMark, events

_LAST_READ_WAIT = 1.0


def take_standard_streams() -> list[int]:
    """New descriptors for 0 to 2, which from now on lead nowhere. So a stray `print` cannot corrupt a stream."""
    taken = [os.dup(number) for number in range(3)]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)
    os.close(nowhere)
    return taken


class ClientPipes:
    def __init__(self, descriptors: Sequence[int]) -> None:
        """It owns them from now on."""
        self._input, self._output, self._errors = descriptors
        self._was_blocking = {number: os.get_blocking(number) for number in (self._input, self._output)}
        for number in self._was_blocking:
            os.set_blocking(number, False)
        self._loop = asyncio.get_running_loop()
        self._backlog: deque[tuple[memoryview, asyncio.Future[bool]]] = deque()
        self._on_end: Callable[[str], None] = lambda reason: None
        self.open = True
        self.accepted = 0
        """How many bytes `write` has been given."""
        self._mark = ReadMark(self._output)
        self._output_is_kept = self._paused = False

    def listen(
        self, take: Callable[[int], bytes], on_data: Callable[[bytes], None], on_end: Callable[[str], None]
    ) -> None:
        """`take` reads from a descriptor."""

        def read() -> bool:
            try:
                data = take(self._input) if self.open else b""
            except BlockingIOError:
                return True
            except OSError:
                data = b""
            if data:
                on_data(data)
            elif self.open:
                self._loop.remove_reader(self._input)
                on_end("its input ended")
            return bool(data)

        self._on_end = on_end
        self._read = read
        self.resume()

    def pause(self) -> None:
        self._paused = True
        if self.open:
            self._loop.remove_reader(self._input)

    def resume(self) -> None:
        def read_file() -> None:
            if not self._paused and self._read():
                self._loop.call_soon(read_file)

        self._paused = False
        try:
            if self.open:
                self._loop.add_reader(self._input, self._read)
        except PermissionError:  # a plain file, which cannot be polled and never blocks
            self._loop.call_soon(read_file)

    def read_what_is_left(self) -> None:
        """A cancel that was sent just before a kill still counts."""
        for _ in range(256):
            if not self.open or not events(self._input, select.POLLIN) or not self._read():
                return

    def write(self, data: bytes) -> bool | asyncio.Future[bool]:
        """Whether all of it is in the pipe; as a future when the pipe is full."""
        if not self.open:
            return False
        self.accepted += len(data)
        rest = memoryview(data)
        if not self._backlog:
            try:
                rest = rest[self._mark.write(data) :]
            except BlockingIOError:
                pass
            except OSError:
                self._loop.call_soon(self._on_end, "its output was closed")
                return False
            if not rest:
                return True
            self._loop.add_writer(self._output, self._write_more)
        self._backlog.append((rest, written := self._loop.create_future()))
        return written

    def _write_more(self) -> None:
        while self._backlog:
            rest, written = self._backlog[0]
            try:
                rest = rest[self._mark.write(rest) :]
            except BlockingIOError:
                return
            except OSError:
                self._on_end("its output was closed")
                return
            if rest:
                self._backlog[0] = rest, written
            else:
                self._backlog.popleft()
                if not written.done():
                    written.set_result(True)
        self._loop.remove_writer(self._output)

    def write_errors(self, data: bytes) -> None:
        """Never blocks: what a client does not read is in the log files anyway."""
        with suppress(OSError):
            while data and self.open and events(self._errors, select.POLLOUT):
                data = data[os.write(self._errors, data[: select.PIPE_BUF]) :]

    def let_go(self) -> None:
        """The output is kept while something lies unread in it, until `last_read` has seen what becomes of that."""
        if not self.open:
            return
        self.open = False
        self._loop.remove_reader(self._input)
        self._loop.remove_writer(self._output)
        with suppress(OSError):
            for number, blocking in self._was_blocking.items():  # a shell may share them
                os.set_blocking(number, blocking)
        self._output_is_kept = self._mark.taken() < self._mark.written
        for number in (self._input, self._errors):
            os.close(number)
        if not self._output_is_kept:
            os.close(self._output)
        for _, written in self._backlog:
            if not written.done():
                written.set_result(False)
        self._backlog.clear()

    def close(self) -> None:
        self.let_go()
        if self._output_is_kept:
            self._output_is_kept = False
            os.close(self._output)

    async def last_read(self) -> int:
        """After `let_go`: how many bytes the client has read. One that has only ended its input gets a moment more."""
        mark = self._mark
        if not self._output_is_kept:
            return mark.written
        give_up = time.monotonic() + _LAST_READ_WAIT
        while mark.has_reader and mark.taken() < mark.written and time.monotonic() < give_up:
            await asyncio.sleep(0.005)
        taken = mark.taken()
        self.close()
        return taken
