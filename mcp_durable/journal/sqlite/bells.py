"""How the processes on one home wake each other: by touching the lock files that they have anyway.

- A worker's bell is its own lock file, in `workers/`. It has that open for writing, so its end, however it comes, is
  an event that every other worker hears.
- Everyone's bell is the journal's lock file. It is opened for writing before the commit, and closed after it.

So a process that is killed between its commit and its ring still wakes those whom the commit concerns.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

from mcp_durable.core.workers import worker_of
from mcp_durable.journal.news import Concern
from mcp_durable.journal.sqlite.blockers import LOCK_NAME
from mcp_durable.journal.sqlite.file import FILE_NAME
from mcp_durable.platform import locks
from mcp_durable.platform.watching import Change, Watch

_GLANCE_EVERY = 0.05
_GLANCES_TO_A_LOOK = 10
_FOLLOW_EVERY = 0.1
_LONGEST_RELEASE = 4.0
_SILENCE = nullcontext()


class Bells:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._worker_id: str | None = None

    def enter(self, worker_id: str) -> None:
        self._worker_id = worker_id

    def ringing(self, concerns: Iterable[Concern], *, wrote: bool) -> AbstractContextManager[object]:
        """To be put around a commit, on any thread. It raises nothing."""
        if self._worker_id is None:  # nobody would hear of a command's end, and it leaves its events for others to seal
            return self._ringing_everyone() if wrote else _SILENCE
        rows: set[str] = set()
        for concern in concerns:
            if concern.everyone:
                return self._ringing_everyone()
            rows.update(concern.tied, concern.asked)
        others = set(map(worker_of, rows)) - {self._worker_id}
        return self._ringing(others) if others else _SILENCE

    @contextmanager
    def _ringing(self, worker_ids: Iterable[str]) -> Iterator[None]:
        try:
            yield
        finally:  # a commit that fails may have gone through
            for worker_id in worker_ids:
                _touch(self._home / "workers" / worker_id)

    @contextmanager
    def _ringing_everyone(self) -> Iterator[None]:
        with ExitStack() as after:
            with suppress(OSError):
                after.callback(os.close, os.open(self._home / LOCK_NAME, os.O_WRONLY))
            after.callback(_touch, self._home / LOCK_NAME)
            yield

    def listen(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return closing(_Listener(self._home, self._worker_id, heard))

    def follow(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return closing(_Follower(self._home, heard))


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

    def __init__(self, home: Path, worker_id: str | None, heard: Callable[[], None]) -> None:
        self._home = home
        self._heard = heard
        self._bells = [home / LOCK_NAME, *([home / "workers" / worker_id] if worker_id else [])]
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
            self._watch(self._home / "workers", Change.CLOSED_BY_WRITER, self._ended)
            self._watch(self._home / FILE_NAME, Change.TOUCHED | Change.GONE, self._rung)  # it is being replaced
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

    def _ended(self, worker_id: str, pause: float = 0.001) -> None:
        """The kernel reports that a file is closed just before it releases the file's lock."""
        if self._closed:
            return
        if worker_id and pause < _LONGEST_RELEASE and locks.is_held(self._home / "workers" / worker_id):
            self._loop.call_later(pause, self._ended, worker_id, 2 * pause)
        else:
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


class _Follower:
    """Every commit writes to SQLite's log. After the first such write, it does not watch for a moment."""

    def __init__(self, home: Path, heard: Callable[[], None]) -> None:
        self._lock = home / LOCK_NAME
        self._log = Path(f"{os.path.realpath(home / FILE_NAME)}-wal")
        self._heard = heard
        self._loop = asyncio.get_running_loop()
        self._watch: Watch | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._start()

    def _start(self) -> None:
        try:
            self._watch = Watch(self._log, Change.WRITTEN, self._pause)
        except OSError:
            self._timer = self._loop.call_later(_GLANCE_EVERY * _GLANCES_TO_A_LOOK, self._tell)
            return
        if locks.is_held(self._lock):  # a commit may have been written, and not be visible yet
            self._pause()

    def _pause(self, _: str = "") -> None:
        self.close()
        self._timer = self._loop.call_later(_FOLLOW_EVERY, self._tell)

    def _tell(self) -> None:
        self._start()
        self._heard()

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        if self._timer:
            self._timer.cancel()
