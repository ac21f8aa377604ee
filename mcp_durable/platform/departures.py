"""Which servers are on their way out, and whether a successor waits for that, among all the workers of a home.

Each of those facts is a locked file in `<home>/departures`, so it ends with its worker. What to do about it is left to
the caller. A file that cannot be written only means that nobody waits.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from mcp_durable.platform import files, locks


class Departures:
    """Of the servers that share a key."""

    def __init__(self, home: Path, key: str) -> None:
        self._folder = home / "departures"
        self._key = key

    def under_way(self) -> bool:
        return self._is_marked("leaving")

    @contextmanager
    def leaving(self) -> Iterator[Callable[[], bool]]:
        """While a server is being stopped. What it gives tells whether a successor waits."""
        with self._marked("leaving"):
            yield lambda: self._is_marked("awaited")

    def awaited(self) -> AbstractContextManager[None]:
        return self._marked("awaited")

    def _is_marked(self, fact: str) -> bool:
        return any(map(locks.is_held, self._folder.glob(f"{self._key}.*.{fact}")))

    @contextmanager
    def _marked(self, fact: str) -> Iterator[None]:
        path = self._folder / f"{self._key}.{os.urandom(6).hex()}.{fact}"
        with ExitStack() as stack:
            with suppress(OSError):
                with suppress(FileExistsError):
                    files.make_folder(self._folder)  # but not the home, if that was removed
                lock = stack.enter_context(closing(locks.OpenLock(path)))
                stack.callback(_remove, path)
                lock.acquire(wait=0.01)  # someone may be looking at it
            yield


def _remove(path: Path) -> None:
    with suppress(OSError):  # without its lock it says nothing
        files.remove(path)
