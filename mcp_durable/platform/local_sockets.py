"""Named sockets that only this user can reach. It imports only the standard library.

They lie in a folder of the user's own under `/tmp`. A socket's path must be short, a home is copied and backed up, and
editors withhold `XDG_RUNTIME_DIR` and `TMPDIR` from some servers and not from others.
"""

import fcntl
import os
import socket
import stat
import sys
import time
from contextlib import suppress

BACKLOG = 1024
_LOCK_WAIT = 5.0


def folder() -> str:
    """Raises `OSError` if it cannot be made, or is not this user's alone."""
    path = f"/tmp/mcp-durable-{os.geteuid()}"
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a folder that this user alone can open")
    return path


def connect_or_listen(name: str) -> tuple[socket.socket, socket.socket | None]:
    """A connection. If nobody listened there, also the socket that now does, for the caller to find a server for.

    Of any number of callers at once, one gets that socket. Raises `OSError`.
    """
    path = os.path.join(folder(), name)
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
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


class Listener:
    """The server's side of a socket that `connect_or_listen` has made."""

    def __init__(self, listening: socket.socket) -> None:
        self.socket = listening
        self._path: str = listening.getsockname()
        self._file = _identity(self._path)
        listening.listen(BACKLOG)  # from now on it is this process that callers see as their peer

    def close(self) -> None:
        """Callers that it has not accepted are cut off. Another server may have the name by now."""
        if self._file and _identity(self._path) == self._file:
            with suppress(OSError):
                os.unlink(self._path)
        self._file = None
        self.socket.close()


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_ino, found.st_mtime_ns
    return None
