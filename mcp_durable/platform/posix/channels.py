"""A launcher's Unix sockets.

Those that have a name lie in a folder of the user's own under `/tmp`. A socket's path must be short, a home is copied
and backed up, and editors withhold `XDG_RUNTIME_DIR` and `TMPDIR` from some servers and not from others.
"""

import fcntl
import os
import select
import socket
import stat
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from mcp_durable.platform.posix import confinement

assert sys.platform != "win32"

BACKLOG = 1024
_LOCK_WAIT = 5.0


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def send(self, data: bytes, descriptors: Sequence[int] = ()) -> None:
        if descriptors:
            socket.send_fds(self._socket, [data], descriptors)
        else:
            self._socket.sendall(data)

    def receive(self, most_descriptors: int) -> tuple[bytes, list[int]]:
        """No bytes, or `OSError`, once the other end has gone."""
        data, descriptors, _, _ = socket.recv_fds(self._socket, 2**16, most_descriptors)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return data, descriptors

    def is_readable(self, timeout: float) -> bool:
        return bool(select.select([self._socket], [], [], timeout)[0])

    def peer_is_suspended(self) -> bool:
        return confinement.is_suspended(peer_of(self._socket)[0])

    def close(self) -> None:
        self._socket.close()


def pair(start: Callable[[int], None]) -> Channel:
    """To the worker that `start` starts with the other end."""
    ours, theirs = socket.socketpair()
    with theirs:
        start(theirs.fileno())
    return Channel(ours)


def connect(name: str, start: Callable[[int], None]) -> Channel:
    """To the worker that has this name. If none has, `start` is given the listening end, to start one with.

    Of any number of callers at once, one starts it. Raises `OSError`.
    """
    connection, listener = _connect_or_listen(name)
    if listener:
        with listener:
            start(listener.fileno())
    return Channel(connection)


def obstacle() -> str | None:
    """Why no channel can have a name here, if none can."""
    try:
        _folder()
    except OSError as error:
        return str(error)
    return None


def _folder() -> str:
    """Raises `OSError` if it cannot be made, or is not this user's alone."""
    path = f"/tmp/mcp-durable-{os.geteuid()}"
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a folder that this user alone can open")
    return path


def _connect_or_listen(name: str) -> tuple[socket.socket, socket.socket | None]:
    """A connection. If nobody listened there, also the socket that now does."""
    path = os.path.join(_folder(), name)
    if connection := _connect(path):
        return connection, None
    lock = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        _take(lock)
        if connection := _connect(path):
            return connection, None
        listener = _listen(path)
        (connection := socket.socket(socket.AF_UNIX)).connect(path)
        return connection, listener
    finally:
        os.close(lock)


def _take(lock: int) -> None:
    give_up = time.monotonic() + _LOCK_WAIT
    while time.monotonic() < give_up:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.002)
    raise TimeoutError("another launcher holds the lock")


def _connect(path: str) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _listen(path: str) -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(path)  # a server that was killed has left it
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(BACKLOG)
    return listener


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The process at its other end, and that one's user. A process that cannot be seen from here is 0."""
    if sys.platform != "linux":  # nothing is shared there
        return 0, -1
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)
