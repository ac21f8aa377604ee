"""What the system can tell of a pipe. It knows nothing of what is written there."""

import fcntl
import select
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
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
