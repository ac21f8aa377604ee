"""File locks: the one place that takes them.

It knows how to exclude other processes, and nothing of what a lock guards. Every lock is the kernel's own, so it
ends with its process, and excludes any release of mcp-durable. It keeps nobody from reading or writing the file, and
releasing it never removes the file.

`locked` is for whatever happens now and then. The rest serves start-up and each commit, where `filelock` would cost
too much: 15 ms to import, and 0.2 ms for each turn. A file is for one kind or the other: on Windows they do not
exclude each other.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mcp_durable.platform.files import open_file, open_private, private_directory

if sys.platform == "win32":
    from mcp_durable.platform.windows import locks as _system
else:
    from mcp_durable.platform.posix import locks as _system

take = _system.take
"""Lock an open file until it is closed. Raises `BlockingIOError` if another has it."""


def locked(path: Path, wait: float = -1) -> AbstractContextManager[object]:
    """Blocks. Raises `TimeoutError` after `wait` seconds, if that is given."""
    from filelock import FileLock

    private_directory(path.parent)
    return FileLock(path, wait, mode=0o600, poll_interval=0.02, preserve_lock_file=True)


def editing(home: Path) -> AbstractContextManager[object]:
    """Held from reading a file to writing it back, so that two commands at once both take effect."""
    return locked(home / "edit.lock")


def is_held(path: Path) -> bool:
    """Those who ask at the same time do not mistake each other for the holder. In doubt, it is held."""
    try:
        with open(path, "rb", buffering=0, opener=open_file) as file:
            _system.look(file.fileno())
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


class OpenLock:
    """A lock whose file stays open, so that a turn is one system call. Any thread may release it."""

    def __init__(self, path: Path, *, for_writing: bool = False) -> None:
        """`for_writing` lets a watch tell this lock's end from the look that `is_held` takes."""
        self._descriptor = open_private(path, os.O_WRONLY if for_writing else os.O_RDONLY)

    def acquire(self, wait: float = 0) -> None:
        """Raises `BlockingIOError` if another still has it after `wait` seconds."""
        give_up = time.monotonic() + wait
        while True:
            try:
                return take(self._descriptor)
            except BlockingIOError:
                if time.monotonic() >= give_up:
                    raise
            time.sleep(0.002)

    def release(self) -> None:
        _system.release(self._descriptor)

    @contextmanager
    def held(self, wait: float) -> Iterator[None]:
        self.acquire(wait)
        try:
            yield
        finally:
            self.release()

    def close(self) -> None:
        _system.before_closing(self._descriptor)
        os.close(self._descriptor)
