"""Pipes on Windows, where nothing says whether one is ready. So each end has a thread that waits in it.

The event loop's own pipe transports will not do. They need an overlapped pipe, which an editor may not give. They tie
it to this process for good, so that no later worker could take it over. And they read ahead.
"""

import asyncio
import io
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mcp_durable.platform.windows import transfers

assert sys.platform == "win32"

WHOLE_WRITE = 0
"""Any write may be cut short."""
_ROOM = 256 * 1024
"""How much a writer accepts ahead of its pipe."""
_LAST_WRITE_WAIT = 0.1
_CANCEL_WAIT = 1.0


class _Threaded:
    """A descriptor and its thread, which closes it in the end. A handle must not be closed while it is waited in."""

    def __init__(self, descriptor: int, mode: str) -> None:
        self.closed = False
        self._pipe = transfers.pipe_handle(descriptor)
        self._file = open(descriptor, mode, buffering=0)  # noqa: SIM115  (to a console it writes UTF-8 as text)
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="pipe", daemon=True)

    def fileno(self) -> int:
        return self._file.fileno()

    def _run(self) -> None:
        with self._file:
            self._work()

    def _work(self) -> None:
        raise NotImplementedError

    def _cancel_until(self, has_stopped: Callable[[], bool]) -> None:
        """With the lock held. One cancel may come before the operation that it is meant for has begun."""
        give_up = time.monotonic() + _CANCEL_WAIT
        while self._pipe is not None and not has_stopped() and time.monotonic() < give_up:
            transfers.cancel(self._pipe)
            self._changed.wait(0.005)


class ReadEnd(_Threaded):
    """Its thread only waits for bytes. They are read on the loop, once they are there."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "rb")
        self._loop = asyncio.get_running_loop()
        self._callback: Callable[[], object] | None = None
        self._is_waiting = False
        self._is_due = False
        """A call of `_call_back` is on its way, or will be when the wait ends."""
        self._thread.start()

    def watch(self, callback: Callable[..., object], *arguments: object) -> None:
        if not self.closed:
            self._callback = partial(callback, *arguments)
            self._wait_again()

    def unwatch(self) -> None:
        self._callback = None

    def _wait_again(self) -> None:
        if self._callback and not self._is_due:
            with self._changed:
                self._is_waiting = self._is_due = True
                self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_waiting or self.closed)
                if self.closed:
                    self._is_waiting = False
                    self._changed.notify_all()
                    return
            if self._pipe is not None:  # a file is always ready
                with suppress(OSError):
                    transfers.wait_for_bytes(self._pipe)
            with self._changed:
                self._is_waiting = False
                self._changed.notify_all()
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._call_back)

    def _call_back(self) -> None:
        self._is_due = False
        try:
            if self._callback:
                self._callback()
        finally:
            self._wait_again()

    def _waiting_bytes(self, pipe: int) -> int | None:
        with self._changed:
            self._cancel_until(lambda: not self._is_waiting)
            return 0 if self._is_waiting else transfers.waiting_bytes(pipe)

    def read(self, size: int) -> bytes:
        """Empty once the input has ended."""
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.read_into(buffer)])

    def read_into(self, buffer: memoryview) -> int:
        if self._pipe is None:
            assert isinstance(self._file, io.RawIOBase)
            return self._file.readinto(buffer) or 0
        if (count := self._waiting_bytes(self._pipe)) == 0:
            raise BlockingIOError
        return 0 if count is None else transfers.read_into(self._pipe, buffer)

    def is_ready(self) -> bool:
        return self._pipe is None or self._waiting_bytes(self._pipe) != 0

    def has_writer(self) -> bool:
        """Whether any process holds the other end. While bytes wait to be read, one is held to."""
        return self._pipe is not None and self._waiting_bytes(self._pipe) is not None

    def close(self) -> None:
        self._callback = None
        with self._changed:
            self.closed = True
            self._changed.notify_all()
            self._cancel_until(lambda: not self._is_waiting)
        self._thread.join(_CANCEL_WAIT)


class _Writer(_Threaded):
    """Its thread writes what has been accepted."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, "wb")
        self.written = 0
        """How many bytes have gone into the pipe."""
        self._unwritten = bytearray()
        self._is_writing = False
        self._failure: OSError | None = None

    def _accept(self, data: bytes | memoryview) -> int:
        with self._changed:
            if self._failure or self.closed:
                raise BrokenPipeError("the pipe is closed")
            accepted = data[: _ROOM - len(self._unwritten)]
            self._unwritten += accepted
            self._changed.notify_all()
        return len(accepted)

    def _work(self) -> None:
        while data := self._next_to_write():
            count, failure = 0, None
            try:
                count = self._file.write(data) if self._pipe is None else transfers.write(self._pipe, data)
            except OSError as error:
                failure = error
            with self._changed:
                self.written += count
                del self._unwritten[: len(self._unwritten) if failure else count]
                self._is_writing, self._failure = False, failure
                self._changed.notify_all()
            self._after_write()

    def _next_to_write(self) -> bytes:
        """Empty once it is closed and all is written."""
        with self._changed:
            self._changed.wait_for(lambda: self._unwritten or self.closed)
            self._is_writing = bool(self._unwritten)
            return bytes(self._unwritten)

    def _after_write(self) -> None:
        pass

    def close(self) -> None:
        """It waits a moment, since this process may be about to exit."""
        with self._changed:
            if self.closed:
                return
            self.closed = True
            self._changed.notify_all()
        self._thread.join(_LAST_WRITE_WAIT)


class LossyWriteEnd(_Writer):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._thread.start()

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            self._accept(data)


class WriteEnd(_Writer):
    """It is ready when all that it has accepted is in the pipe."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._loop = asyncio.get_running_loop()
        self._callback: Callable[[], object] | None = None
        self._thread.start()

    def write(self, data: bytes | memoryview) -> int:
        """How much of it was accepted. A failure is raised by a later write, even one of nothing."""
        if not (count := self._accept(data)) and data:
            raise BlockingIOError
        return count

    def watch(self, callback: Callable[..., object], *arguments: object) -> None:
        if not self.closed:
            self._callback = partial(callback, *arguments)
            self._loop.call_soon(self._call_back)

    def unwatch(self) -> None:
        self._callback = None

    def _after_write(self) -> None:
        if self._callback:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._call_back)

    def _call_back(self) -> None:
        if self._callback and not self._unwritten:
            self._callback()

    def bytes_never_read(self) -> int:
        """Not known: Windows empties a pipe when its reader goes."""
        return 0

    def close(self) -> None:
        self._callback = None
        super().close()


class MarkedWriteEnd(WriteEnd):
    """After each write its thread waits until the reader has taken it, or has gone. Later, Windows could not tell."""

    def __init__(self, descriptor: int) -> None:
        self._taken = 0
        self._awaits_reader = False
        super().__init__(descriptor)

    def _after_write(self) -> None:
        super()._after_write()
        with self._changed:
            if self._failure or self.closed:
                return
            self._awaits_reader = True
        try:
            if self._pipe is not None:
                transfers.wait_until_read(self._pipe)
            self._taken = self.written
        except OSError as error:
            with self._changed:
                self._failure = error
                self._unwritten.clear()
            super()._after_write()
        with self._changed:
            self._awaits_reader = False
            self._changed.notify_all()

    def stop_writing(self) -> None:
        """From now on `written` stays as it is. A write that is under way gets a moment to end."""
        self._callback = None
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten, _LAST_WRITE_WAIT)
            self._unwritten.clear()
            self._cancel_until(lambda: not self._is_writing)

    def has_reader(self) -> bool:
        return self._failure is None

    def taken(self) -> int:
        """At least this many bytes."""
        return self._taken

    def close(self) -> None:
        self.stop_writing()
        with self._changed:
            self.closed = True
            self._changed.notify_all()
            self._cancel_until(lambda: not self._awaits_reader)
        self._thread.join(_LAST_WRITE_WAIT)
