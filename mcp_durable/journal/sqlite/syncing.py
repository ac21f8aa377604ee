"""The thread that waits for the disk, so that the event loop does not. It notices when the disk is slow."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from mcp_durable.journal.store import JournalError

SLOW = 0.01
"""In seconds. Whoever need not wait for the disk waits no longer than this."""
_QUICK = 0.002

Work = Callable[[], None]
Failure = sqlite3.Error | OSError | JournalError
Done = Callable[[Failure | None], None]


class SyncingThread:
    """It takes one piece of work at a time."""

    def __init__(self, on_slow: Callable[[], None]) -> None:
        self.busy = False
        self._on_slow = on_slow
        self._loop = asyncio.get_running_loop()
        self._given: SimpleQueue[tuple[Work, Done] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._began = 0.0
        self._usual_time = 0.0  # a running average

    @property
    def is_quick(self) -> bool:
        return self._usual_time < _QUICK

    @property
    def is_slow(self) -> bool:
        return self._usual_time > SLOW

    def run_here(self, work: Work) -> None:
        """On the event loop after all, where it would hold up nobody else."""
        self._began = time.monotonic()
        work()
        self._note_time()

    def run(self, work: Work, done: Done) -> None:
        """`done` is called on the event loop, with the error if there was one."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="journal-sync", daemon=True)
            self._thread.start()
        self._given.put((work, done))
        self.busy, self._began = True, time.monotonic()
        self._timer = self._loop.call_later(0 if self.is_slow else SLOW, self._on_slow)

    def _serve(self) -> None:
        for work, done in iter(self._given.get, None):
            try:
                work()
            except (sqlite3.Error, OSError, JournalError) as error:
                self._loop.call_soon_threadsafe(self._finish, done, error)
            else:
                self._loop.call_soon_threadsafe(self._finish, done, None)
            del work, done  # they may hold a large payload

    def _finish(self, done: Done, error: Failure | None) -> None:
        if self._timer:
            self._timer.cancel()
        self.busy = False
        self._note_time()
        done(error)

    def _note_time(self) -> None:
        self._usual_time += (time.monotonic() - self._began - self._usual_time) / 8

    def close(self) -> None:
        if self._thread:
            self._given.put(None)
            self._thread.join()
