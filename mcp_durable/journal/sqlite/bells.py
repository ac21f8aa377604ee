"""Which of the processes on one home a commit wakes, and when they look. How they are woken is left to `Belfry`."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from pathlib import Path

from mcp_durable.core.workers import worker_of
from mcp_durable.journal.news import Concern
from mcp_durable.journal.sqlite.blockers import LOCK_NAME
from mcp_durable.journal.sqlite.file import FILE_NAME
from mcp_durable.platform import locks
from mcp_durable.platform.bells import Belfry

_FOLLOW_EVERY = 0.1
_LOOK_EVERY = 0.5
_LONGEST_RELEASE = 4.0
_SILENCE = nullcontext()


class Bells:
    def __init__(self, home: Path) -> None:
        self._lock, self._workers = home / LOCK_NAME, home / "workers"
        self._belfry = Belfry(database=home / FILE_NAME, lock=self._lock, workers=self._workers)
        self._worker_id: str | None = None

    def enter(self, worker_id: str) -> None:
        """Raises `OSError`."""
        self._belfry.enter(worker_id)
        self._worker_id = worker_id

    def leave(self) -> None:
        self._belfry.leave()

    def ringing(self, concerns: Iterable[Concern], *, wrote: bool) -> AbstractContextManager[object]:
        """To be put around a commit, on any thread. It raises nothing."""
        if wrote:
            self._belfry.committing()
        if self._worker_id is None:  # nobody would hear of a command's end, and it leaves its events for others to seal
            return self._belfry.ringing_everyone() if wrote else _SILENCE
        rows: set[str] = set()
        for concern in concerns:
            if concern.everyone:
                return self._belfry.ringing_everyone()
            rows.update(concern.tied, concern.asked)
        others = set(map(worker_of, rows)) - {self._worker_id}
        return self._belfry.ringing(others) if others else _SILENCE

    def listen(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return closing(_Listener(self._belfry, self._workers, self._worker_id, heard))

    def follow(self, heard: Callable[[], None]) -> AbstractContextManager[object]:
        return closing(_Follower(self._belfry, self._lock, heard))


class _Listener:
    def __init__(self, belfry: Belfry, workers: Path, worker_id: str | None, heard: Callable[[], None]) -> None:
        self._workers = workers
        self._heard = heard
        self._closed = False
        self._listening = belfry.listen(worker_id, heard, self._ended)

    def _ended(self, worker_id: str, pause: float = 0.001) -> None:
        """The kernel reports a worker's end before it releases that worker's lock."""
        if self._closed:
            return
        if worker_id and pause < _LONGEST_RELEASE and locks.is_held(self._workers / worker_id):
            asyncio.get_running_loop().call_later(pause, self._ended, worker_id, 2 * pause)
        else:
            self._heard()

    def close(self) -> None:
        self._closed = True
        self._listening.close()


class _Follower:
    """After the first commit that it hears of, it does not watch for a moment."""

    def __init__(self, belfry: Belfry, lock: Path, heard: Callable[[], None]) -> None:
        self._belfry = belfry
        self._lock = lock
        self._heard = heard
        self._loop = asyncio.get_running_loop()
        self._waiting = ExitStack()
        self._start()

    def _start(self) -> None:
        self._waiting.close()
        try:
            self._waiting.callback(self._belfry.watch_commits(self._pause).close)
        except OSError:
            self._pause(_LOOK_EVERY)
            return
        if locks.is_held(self._lock):  # a commit may have been written, and not be visible yet
            self._pause()

    def _pause(self, seconds: float = _FOLLOW_EVERY) -> None:
        self._waiting.close()
        self._waiting.callback(self._loop.call_later(seconds, self._tell).cancel)

    def _tell(self) -> None:
        self._start()
        self._heard()

    def close(self) -> None:
        self._waiting.close()
