"""What the system can tell of a pipe. It knows nothing of what is written there."""

import fcntl
import os
import select
import stat
import sys
import termios


def events(descriptor: int, wanted: int = select.POLLIN) -> int:
    """What `poll` says of it now. An error and a hang-up are told whether or not they are wanted."""
    poll = select.poll()
    poll.register(descriptor, wanted)
    return sum(found for _, found in poll.poll(0))


def has_writer(descriptor: int) -> bool:
    """Whether any process, of any user, holds the other end of a pipe that we read."""
    return not events(descriptor) & select.POLLHUP


def bytes_never_read(descriptor: int) -> int:
    """How much lies in a pipe that we write to and nobody can read any more. 0 if that is not known."""
    if sys.platform != "linux" or not events(descriptor, select.POLLOUT) & select.POLLERR:
        return 0
    return _count(descriptor, termios.FIONREAD)


def wait_for_input(descriptor: int) -> bool:
    """Blocks until there is something to read, and reads none of it. False if the input has ended instead."""
    select.select([descriptor], [], [])
    try:
        return _count(descriptor, termios.FIONREAD) > 0
    except OSError:
        return False


def _count(descriptor: int, request: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, request, bytes(4)), sys.byteorder)


class ReadMark:
    """How much of what we write to a pipe its reader has taken. Where the system cannot tell, that is all of it.

    Node gives its children sockets for pipes. A socket tells only whether anything waits in it, and forgets that once
    its reader has gone, but for an error that says that something did.
    """

    def __init__(self, descriptor: int) -> None:
        mode = os.fstat(descriptor).st_mode if sys.platform == "linux" else 0
        self.written = 0
        self._descriptor = descriptor
        self._is_pipe = stat.S_ISFIFO(mode)
        self._is_socket = stat.S_ISSOCK(mode)
        self._emptied_at = 0
        try:
            self.taken()
        except OSError:  # some sandboxes do not tell
            self._is_pipe = self._is_socket = False

    def write(self, data: bytes | memoryview) -> int:
        """As `os.write`."""
        was_empty = self._is_socket and not _count(self._descriptor, termios.TIOCOUTQ)
        size = os.write(self._descriptor, data)
        if was_empty:  # and its reader was there, or the write would have failed
            self._emptied_at = self.written
        self.written += size
        return size

    @property
    def has_reader(self) -> bool:
        return not events(self._descriptor, select.POLLOUT) & (select.POLLERR | select.POLLHUP)

    def taken(self) -> int:
        """At least this many bytes."""
        if self._is_pipe:
            return self.written - _count(self._descriptor, termios.FIONREAD)
        if not self._is_socket:
            return self.written
        waits = _count(self._descriptor, termios.TIOCOUTQ)
        was_dropped = events(self._descriptor, select.POLLOUT) & select.POLLERR
        return self._emptied_at if waits or was_dropped else self.written
