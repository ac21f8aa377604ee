"""Bells on Linux and macOS: the lock files that the processes have anyway, which are rung by touching them.

- A worker's bell is its own lock file. It has that open for writing, so its end, however it comes, is an event that
  every other worker hears.
- Everyone's bell is the database's lock file. It is opened for writing before the commit, and closed after it.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mcp_durable.platform.watching import Change, Watch

_GLANCE_EVERY = 0.05
_GLANCES_TO_A_LOOK = 10


class Belfry:
    def __init__(self, *, database: Path, lock: Path, workers: Path) -> None:
        self.database, self.lock, self.workers = database, lock, workers

    def enter(self, worker_id: str) -> None:
        """Its lock file is all that it needs."""

    def leave(self) -> None:
        pass

    @contextmanager
    def ringing(self, worker_ids: Iterable[str]) -> Iterator[None]:
        try:
            yield
        finally:  # a commit that fails may have gone through
            for worker_id in worker_ids:
                _touch(self.workers / worker_id)

    @contextmanager
    def ringing_everyone(self) -> Iterator[None]:
        with ExitStack() as after:
            with suppress(OSError):
                after.callback(os.close, os.open(self.lock, os.O_WRONLY))
            after.callback(_touch, self.lock)
            yield

    def listen(self, worker_id: str | None, heard: Callable[[], None], ended: Callable[[str], None]) -> "_Listener":
        return _Listener(self, worker_id, heard, ended)

    def committing(self) -> None:
        """Every commit writes to SQLite's log, and that is what a follower watches."""

    def watch_commits(self, heard: Callable[[], None]) -> Watch:
        return Watch(f"{os.path.realpath(self.database)}-wal", Change.WRITTEN, lambda _: heard())


def _touch(bell: Path) -> None:
    with suppress(OSError):  # a worker that has gone has no bell
        os.utime(bell)


def _status_of(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    """Of those that are there."""
    for path in paths:
        with suppress(OSError):
            yield path.stat()


class _Listener:
    """While it cannot watch, it glances at the bells. Now and then it reports news regardless, for a worker's end."""

    def __init__(
        self, belfry: Belfry, worker_id: str | None, heard: Callable[[], None], ended: Callable[[str], None]
    ) -> None:
        self._belfry = belfry
        self._heard = heard
        self._ended = ended
        self._bells = [belfry.lock, *([belfry.workers / worker_id] if worker_id else [])]
        self._loop = asyncio.get_running_loop()
        self._watches = ExitStack()
        self._watched: list[int] = []
        self._closed = False
        self._start()

    def _start(self) -> None:
        self._watches.close()
        self._watched = self._inodes()
        try:
            for bell in self._bells:
                self._watch(bell, Change.TOUCHED | Change.CLOSED_BY_WRITER, self._rung)
            self._watch(self._belfry.workers, Change.CLOSED_BY_WRITER, self._ended)
            self._watch(self._belfry.database, Change.TOUCHED | Change.GONE, self._rung)  # it is being replaced
        except OSError:
            self._watches.close()
            self._loop.call_later(_GLANCE_EVERY, self._glance, self._rung_at(), _GLANCES_TO_A_LOOK)

    def _watch(self, path: Path, changes: Change, on_change: Callable[[str], None]) -> None:
        self._watches.callback(Watch(os.path.realpath(path), changes, on_change).close)

    def _inodes(self) -> list[int]:
        return [each.st_ino for each in _status_of(self._bells)]

    def _rung(self, _: str) -> None:
        if self._inodes() != self._watched:  # someone has taken it for a stale lock, and removed it
            self._start()
        self._heard()

    def _rung_at(self) -> list[int]:
        return [each.st_mtime_ns for each in _status_of(self._bells)]

    def _glance(self, before: list[int], left: int) -> None:
        if self._closed:
            return
        now = self._rung_at()
        if left:
            self._loop.call_later(_GLANCE_EVERY, self._glance, now, left - 1)
        else:
            self._start()
        if now != before or not left:
            self._heard()

    def close(self) -> None:
        self._closed = True
        self._watches.close()
