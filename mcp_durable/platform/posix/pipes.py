"""Pipes that do not block, which the event loop polls."""

import asyncio
import fcntl
import os
import select
import stat
import sys
import termios
from collections.abc import Callable
from contextlib import suppress

assert sys.platform != "win32"

WHOLE_WRITE = select.PIPE_BUF
"""A write of at most this many bytes is never cut short."""
_BETWEEN_LOOKS = 0.02


def _events(descriptor: int, wanted: int) -> int:
    """What `poll` says of it now. An error and a hang-up are told whether or not they are wanted."""
    poll = select.poll()
    poll.register(descriptor, wanted)
    return sum(found for _, found in poll.poll(0))


def _count(descriptor: int, request: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, request, bytes(4)), sys.byteorder)


class _End:
    def __init__(self, descriptor: int) -> None:
        self.closed = False
        self._descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._mode = os.fstat(descriptor).st_mode
        self._next_look: asyncio.TimerHandle | None = None
        self._was_blocking = os.get_blocking(descriptor)
        os.set_blocking(descriptor, False)

    def fileno(self) -> int:
        return self._descriptor

    def _add(self, callback: Callable[..., object], *arguments: object) -> None:
        raise NotImplementedError

    def _remove(self) -> None:
        raise NotImplementedError

    def watch(self, callback: Callable[..., object], *arguments: object) -> None:
        """A plain file cannot be polled, and is always ready. Nor can some terminals on macOS, which are looked at."""
        if self.closed:
            return
        self._stop_looking()
        if not stat.S_ISREG(self._mode):
            with suppress(OSError):
                self._add(callback, *arguments)
                return
        pause = _BETWEEN_LOOKS if os.isatty(self._descriptor) else 0

        def look() -> None:
            self._next_look = self._loop.call_later(pause, look)
            callback(*arguments)

        self._next_look = self._loop.call_later(pause, look)

    def unwatch(self) -> None:
        if not self.closed:
            self._stop_looking()
            self._remove()

    def _stop_looking(self) -> None:
        if self._next_look:
            self._next_look.cancel()
            self._next_look = None

    def _give_back(self) -> None:
        self.unwatch()
        if self._was_blocking:  # a shell may share it
            self._was_blocking = False
            with suppress(OSError):
                os.set_blocking(self._descriptor, True)

    def close(self) -> None:
        if not self.closed:
            self._give_back()
            self.closed = True
            os.close(self._descriptor)


class ReadEnd(_End):
    def _add(self, callback: Callable[..., object], *arguments: object) -> None:
        self._loop.add_reader(self._descriptor, callback, *arguments)

    def _remove(self) -> None:
        self._loop.remove_reader(self._descriptor)

    def read(self, size: int) -> bytes:
        """Empty once the input has ended."""
        return os.read(self._descriptor, size)

    def read_into(self, buffer: memoryview) -> int:
        return os.readv(self._descriptor, [buffer])

    def is_ready(self) -> bool:
        """Whether a read would return, even if another process has made the descriptor block."""
        return bool(_events(self._descriptor, select.POLLIN))

    def has_writer(self) -> bool:
        """Whether any process, of any user, holds the other end."""
        return not _events(self._descriptor, select.POLLIN) & select.POLLHUP


class WriteEnd(_End):
    def _add(self, callback: Callable[..., object], *arguments: object) -> None:
        self._loop.add_writer(self._descriptor, callback, *arguments)

    def _remove(self) -> None:
        self._loop.remove_writer(self._descriptor)

    def write(self, data: bytes | memoryview) -> int:
        """How much of it was accepted."""
        return os.write(self._descriptor, data)

    def bytes_never_read(self) -> int:
        """How much lies in the pipe now that nobody can read it any more. 0 if that is not known."""
        if sys.platform != "linux" or not _events(self._descriptor, select.POLLOUT) & select.POLLERR:
            return 0
        return _count(self._descriptor, termios.FIONREAD)


class MarkedWriteEnd(WriteEnd):
    """Only Linux tells what a reader has taken. Elsewhere that is held to be all of it.

    Node gives its children sockets for pipes. A socket tells only whether anything waits in it, and forgets that once
    its reader has gone, but for an error that says that something did.
    """

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        mode = self._mode if sys.platform == "linux" else 0
        self.written = 0
        """How many bytes have gone into the pipe."""
        self._is_pipe = stat.S_ISFIFO(mode)
        self._is_socket = stat.S_ISSOCK(mode)
        self._emptied_at = 0
        try:
            self.taken()
        except OSError:  # some sandboxes do not tell
            self._is_pipe = self._is_socket = False

    def write(self, data: bytes | memoryview) -> int:
        was_empty = self._is_socket and not _count(self._descriptor, termios.TIOCOUTQ)
        size = os.write(self._descriptor, data)
        if was_empty:  # and its reader was there, or the write would have failed
            self._emptied_at = self.written
        self.written += size
        return size

    def stop_writing(self) -> None:
        """From now on `written` stays as it is."""
        self._give_back()

    def has_reader(self) -> bool:
        return not _events(self._descriptor, select.POLLOUT) & (select.POLLERR | select.POLLHUP)

    def taken(self) -> int:
        """At least this many bytes."""
        if self._is_pipe:
            return self.written - _count(self._descriptor, termios.FIONREAD)
        if not self._is_socket:
            return self.written
        waits = _count(self._descriptor, termios.TIOCOUTQ)
        was_dropped = _events(self._descriptor, select.POLLOUT) & select.POLLERR
        return self._emptied_at if waits or was_dropped else self.written


class LossyWriteEnd:
    """The descriptor goes on blocking, since other processes write to it too."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            while data and self._descriptor is not None and _events(self._descriptor, select.POLLOUT):
                data = data[os.write(self._descriptor, data[:WHOLE_WRITE]) :]

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)
