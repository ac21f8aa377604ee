"""The embedded store.

Statements run on the event loop: they take microseconds, and on a thread each would queue for the interpreter
lock. Whatever may sync goes to a thread: a synced commit, and a WAL checkpoint. The writes that arrive meanwhile share
the next commit, and the journal can still be glanced at. The way there and back adds a fifth to a write, so a lone
commit on a quick disk stays on the loop while the process has no second connection.

One file lock surrounds every write, and so every WAL checkpoint. Many SQLite versions can lose a commit that
races another connection's checkpoint.
"""

import asyncio
import math
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path

from mcp_durable.core.calls import Call
from mcp_durable.journal import history, schema
from mcp_durable.journal.batch import run_each
from mcp_durable.journal.queue import Write, WriteQueue
from mcp_durable.journal.sqlite import blockers, room, wal
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite.bells import Bells
from mcp_durable.journal.sqlite.glances import Glances
from mcp_durable.journal.sqlite.readers import SqliteReaders
from mcp_durable.journal.sqlite.syncing import SLOW, Failure, SyncingThread
from mcp_durable.journal.sqlite.witness import FileWitness
from mcp_durable.journal.store import LOCK_WAIT, DiskFull, JournalError, Sql, T
from mcp_durable.platform import files, locks
from mcp_durable.platform.lock_holders import LockHolder

_MOST_IN_A_BATCH = 256
_FEW = 4
_BULKY_BETWEEN_CHECKPOINTS = 3
_LONGEST_PAUSE = 0.005
_IS_SYNCED = attrgetter("sync")
_IS_BULKY = attrgetter("bulky")
_AS_USUAL = "PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 0"
# Zeroing a payload takes its size again in the log. Pruning cuts those pages off the file instead.
_SHORT_OF_ROOM = "PRAGMA secure_delete = FAST; PRAGMA wal_autocheckpoint = 1"


class SqliteStore:
    leases = False

    def __init__(self, home: Path, queue: WriteQueue) -> None:
        self._queue = queue
        self._home = home
        self._path = home / sqlite_file.FILE_NAME
        self._workers = home / "workers"
        self.description = str(self._path)
        self.witness = FileWitness(home)
        self.news = Bells(home)
        try:
            files.private_directory(self._workers)
            self._lock = locks.OpenLock(home / blockers.LOCK_NAME)
            try:
                self._writer = self._connect()
            except BaseException:
                self._lock.close()
                raise
            self._files = sqlite_file.OpenFiles(self._path)
            self._log = wal.WriteAheadLog(self._path)
        except (sqlite3.Error, OSError) as error:
            raise sqlite_file.explained(error, self._path) from None
        room.keep_reserve(home)
        self._loop = asyncio.get_running_loop()
        self._syncing = SyncingThread(on_slow=queue.stall)
        self._glances = Glances(self._path, self._writer)
        self._readers = SqliteReaders(self._path, self._files)
        self._sql = sqlite_file.SqliteSql(self._writer)
        self._busy = False  # a flush is scheduled or under way
        self._bulky_writes = 0  # since the latest checkpoint
        self._synchronous: bool | None = None
        self._data_version = -1  # it moves with each commit of another connection
        self._format_unchecked = False  # a newer release may have upgraded the journal
        self._changes = 0  # of rows, as of the latest commit
        self._wanted_pragmas = self._pragmas = _AS_USUAL
        self._stall_seen_at = 0.0
        self._presence: tuple[str, locks.OpenLock] | None = None

    def _connect(self) -> sqlite3.Connection:
        while True:
            try:
                sqlite_file.prepare(self._path, self._lock)
                writer = sqlite_file.connect(self._path, busy_timeout=LOCK_WAIT)
                writer.executescript(f"SELECT 1 FROM facts LIMIT 1; {_AS_USUAL}")
                writer.executescript(f"PRAGMA busy_timeout = 0; PRAGMA journal_size_limit = {wal.USUAL_SIZE}")
            except (sqlite3.Error, OSError) as error:
                if not (isinstance(sqlite_file.explained(error, self._path), DiskFull) and self.spare_room()):
                    raise
            else:
                return writer

    def flush_soon(self) -> None:
        if self._queue.waiting and not self._busy:
            self._busy = True
            self._loop.call_soon(self._flush)

    def _begin(self, sync: bool) -> None:
        self._lock.acquire()
        if sync or self._files.replaced:  # nothing is sent on the strength of any other write, but a read
            self._files.check()
        if self._pragmas is not self._wanted_pragmas:
            self._writer.executescript(self._wanted_pragmas)
            self._pragmas = self._wanted_pragmas
        if sync is not self._synchronous:
            self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synchronous = sync
        self._log.measure()
        self._sql.run("BEGIN IMMEDIATE")
        self._notice_others()
        if self._format_unchecked:
            schema.refuse_newer(self._sql.rows("PRAGMA user_version")[0][0], self.description)
            self._format_unchecked = False

    def _notice_others(self) -> None:
        [(version,)] = self._sql.run("PRAGMA data_version")
        if version != self._data_version:
            self._data_version, self._format_unchecked = version, True
            self._queue.verified = False

    def _end(self) -> None:
        """What was not committed is undone."""
        if self._writer.in_transaction:
            with suppress(sqlite3.Error):
                self._writer.execute("ROLLBACK")
        self._lock.release()

    def _flush(self) -> None:
        batch = self._queue.next_batch(_MOST_IN_A_BATCH)
        sync = any(map(_IS_SYNCED, batch))
        try:
            self._begin(sync)
            self._run(batch)
            calls = [call for write in batch if write.error is None for call in write.changed if not call.is_read]
            seq = history.latest(self._sql) if sync or calls else 0
            commit = partial(self._commit, batch, calls, seq, sync=sync)
            if not (sync or self._log.is_empty or self._pragmas is _SHORT_OF_ROOM):
                commit()
            elif self._queue.connections <= 1 and len(batch) <= _FEW and self._syncing.is_quick:
                self._syncing.run_here(commit)
            else:
                self._syncing.run(commit, partial(self._committed, batch))
                return
        except (sqlite3.Error, OSError, JournalError) as error:
            self._end()
            self._failed(batch, error)
        else:
            self._done(batch)

    def _run(self, batch: list[Write]) -> None:
        """Work seldom fails, and savepoints cost a copy of every page, so they are for the second try."""
        try:
            for write in batch:
                write.run(self._at_present())
                write.error = None
        except sqlite3.OperationalError:
            raise
        except Exception:
            self._writer.execute("ROLLBACK")
            self._writer.execute("BEGIN IMMEDIATE")
            run_each(batch, self._at_present, fatal=sqlite3.OperationalError)

    def _at_present(self) -> Sql:
        self._sql.now = time.time()
        return self._sql

    def _commit(self, batch: list[Write], calls: list[Call], seq: int, *, sync: bool) -> None:
        """`calls` are the writes that the batch has changed, and `seq` is the highest that it leaves."""
        try:
            wrote = self._writer.total_changes != self._changes
            with self.news.ringing([write.concern for write in batch], wrote=wrote):
                self._sql.run("COMMIT")
            self._changes = self._writer.total_changes
            if sync and wrote:
                self._log.complete_sync()
            self._tell_witness(calls, seq, synced=sync and wrote)  # or there was nothing to sync
        finally:
            self._end()

    def _tell_witness(self, calls: list[Call], seq: int, *, synced: bool) -> None:
        try:
            self.witness.committed(calls, seq, synced=synced)
        except OSError:  # the batch is committed all the same, and the next write finds out why
            self._data_version = -1

    def _committed(self, batch: list[Write], error: Failure | None) -> None:
        if error:
            self._failed(batch, error)
        else:
            self._done(batch)

    def _failed(self, batch: list[Write], error: Failure) -> None:
        pause = 0.0
        if sqlite_file.is_busy(error):
            waited = time.monotonic() - batch[0].queued_at
            pause = min(waited / 10, _LONGEST_PAUSE)
            if waited > SLOW:  # whoever has the lock may be waiting for the disk
                self._queue.stall()
            batch = self._queue.overdue(LOCK_WAIT)
            if min(waited, time.monotonic() - self._stall_seen_at) > blockers.STALL:
                self._stall_seen_at = time.monotonic()
                blockers.continue_if_stopped(self._path)
        elif self._queue.split(batch):
            batch = []
        if batch:
            error = sqlite_file.explained(error, self._path)
        for write in batch:
            write.error = sqlite_file.explained(error, self._path)
        self._done(batch, pause)

    def _done(self, writes: list[Write], pause: float = 0) -> None:
        for write in writes:
            if isinstance(write.error, sqlite3.Error | OSError):
                write.error = sqlite_file.explained(write.error, self._path)
        self._queue.finish(writes)
        self._bulky_writes += sum(map(_IS_BULKY, writes))
        if self._checkpoint_is_due() and not (pause or self._queue.fault):
            self._syncing.run(self._checkpoint, lambda _: self._go_on())
        else:
            self._go_on(pause)

    def _checkpoint_is_due(self) -> bool:
        """Every write waits for one. Many short ones are better than a long one, unless each sync is slow anyway."""
        return self._log.is_long or (self._bulky_writes >= _BULKY_BETWEEN_CHECKPOINTS and not self._syncing.is_slow)

    def _checkpoint(self) -> None:
        """If it fails, nothing is lost: the log grows until the next."""
        self._bulky_writes = 0
        self._files.check()
        with self._lock.held(wait=0):
            self._log.checkpoint(self._writer)

    def _go_on(self, pause: float = 0) -> None:
        self._busy = bool(self._queue.waiting)
        if not self._busy:
            self._queue.stalled = False
        elif pause:
            self._loop.call_later(pause, self._flush)
        else:
            self._loop.call_soon(self._flush)

    def glance(self, work: Callable[[Sql], T]) -> T | None:
        if self._files.replaced:
            return None
        return self._glances.take(work, writer_is_free=not self._syncing.busy)

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._readers.read(work)

    look_up = read

    def size(self, sql: Sql) -> int:
        return int(sql.rows("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0])

    def damage(self, sql: Sql) -> list[str]:
        return [" ".join(finding.split()) for (finding,) in sql.rows("PRAGMA quick_check(3)") if finding != "ok"]

    def stalled_by(self) -> LockHolder | None:
        return blockers.stalling(self._path)

    def has_room_for(self, size: int) -> bool:
        return not room.is_short(self._home, after=size)

    def spare_room(self) -> bool:
        return room.is_full(self._home) and room.spare_a_little(self._home)

    @asynccontextmanager
    async def pruning(self) -> AsyncIterator[None]:
        given_up = 0
        if room.is_short(self._home):
            given_up = room.give_up_reserve(self._home)
            self._wanted_pragmas = _SHORT_OF_ROOM
        try:
            yield
        finally:
            self._wanted_pragmas = _AS_USUAL
            await self._shrink(given_up)

    async def _shrink(self, given_up: int) -> None:
        try:
            self._files.check()
            before = math.inf
            while 0 < (left := await asyncio.to_thread(room.shrink, self._path)) < before:
                before = left
                await asyncio.sleep(2 * _LONGEST_PAUSE)  # so that whoever waits for the lock gets it
        except (sqlite3.Error, OSError) as error:
            raise sqlite_file.explained(error, self._path) from None
        finally:
            room.keep_reserve(self._home, given_up)

    def enter(self, worker_id: str) -> None:
        try:
            lock = locks.OpenLock(self._workers / worker_id, for_writing=True)
            lock.acquire(LOCK_WAIT)  # whoever asks whether it lives holds it for a moment
            self._presence = worker_id, lock
            self.news.enter(worker_id)
        except OSError as error:
            raise sqlite_file.explained(error, self._path) from None

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool:
        """The lock alone decides, so death is noticed at once and sleep is not mistaken for it."""
        return locks.is_held(self._workers / worker_id)

    def forget(self, worker_id: str) -> None:
        with suppress(OSError):
            files.remove(self._workers / worker_id)

    async def close(self) -> None:
        while self._busy:
            await asyncio.sleep(0.001)
        self._syncing.close()
        with suppress(JournalError, OSError):
            self._files.check()
        if self._files.replaced:  # while a reader is open it cannot checkpoint, over what may now be another journal
            self._writer.close()
        self._readers.close()
        self._glances.close()
        self._log.close()
        # The last connection to close checkpoints. If the lock is busy, ours is not the last.
        with suppress(BlockingIOError), self._lock.held(wait=0.2):
            self._writer.close()
        self._writer.close()
        self._lock.close()
        self.witness.close()
        if self._presence:
            self.forget(self._presence[0])
            self._presence[1].close()
            self.news.leave()
