"""The store that replicas share.

Every write holds the journal's advisory lock until it commits, which gives work the same solitude that it has on
SQLite. Writes that queue up meanwhile share the next transaction. The queue belongs to the event loop, so the
callbacks of one batch have run before the next one starts.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from typing import Any

import psycopg
from psycopg.errors import LockNotAvailable

from mcp_durable.journal.batch import finish
from mcp_durable.journal.memo import Memo
from mcp_durable.journal.postgres import schema as postgres_schema
from mcp_durable.journal.postgres.address import Address, is_outage
from mcp_durable.journal.postgres.leases import Leases
from mcp_durable.journal.postgres.notifications import Listener
from mcp_durable.journal.postgres.pipeline import Link
from mcp_durable.journal.postgres.writer import Writer
from mcp_durable.journal.store import LOCK_WAIT, JournalError, Row, Sql, T, Write

_MOST_IN_A_BATCH = 60  # each is a subtransaction, and PostgreSQL slows down past 64 of them
_MOMENT = 0.002
_READERS = 3
_READ_PATIENCE = 30.0
_READ_SETTINGS = {"statement_timeout": "5min", "idle_in_transaction_session_timeout": "5min"}


class _Snapshot:
    def __init__(self, link: Link, now: float) -> None:
        self._link = link
        self.now = now
        self.memo = Memo()

    def run(self, query: str, values: Sequence[Any] = (), /) -> None:
        self.rows(query, values)

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        return self._link.ask(query, values, patience=_READ_PATIENCE)


class _Readers:
    """A pool of connections, opened as they are needed."""

    def __init__(self, address: Address, leases: Leases) -> None:
        self._address = address
        self._leases = leases
        self._idle: list[Link] = []
        self._guard = threading.Lock()
        self._failure: JournalError | None = None

    def _begin(self, link: Link) -> tuple[Link, float]:
        try:
            link.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            return link, self._leases.read_clock(link)
        except BaseException:
            link.close()
            raise

    def _take(self) -> tuple[Link, float]:
        with self._guard:
            link = self._idle.pop() if self._idle else None
        if link:
            with suppress(psycopg.Error):  # it may have died while idle
                return self._begin(link)
        return self._begin(Link(self._address, _READ_SETTINGS))

    def read(self, work: Callable[[Sql], T], asked_at: float) -> T:
        if (failure := self._failure) and time.monotonic() - asked_at > LOCK_WAIT:
            raise JournalError(failure.message, code=failure.code)  # it queued behind reads that found nobody there
        try:
            link, now = self._take()
            self._failure = None
            try:
                return work(_Snapshot(link, now))
            except psycopg.Error:
                link.close()
                raise
            finally:
                self._give_back(link)
        except psycopg.Error as error:
            failure = self._address.explained(error)
            if is_outage(error):
                self._leases.cut_off, self._failure = True, JournalError(failure.message)
            raise failure from None

    def _give_back(self, link: Link) -> None:
        try:
            link.roll_back()
        except psycopg.Error:
            link.close()
        else:
            self._idle.append(link)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class PostgresStore:
    leases = True

    def __init__(self, address: Address) -> None:
        self.description = address.description
        self._address = address
        self._leases = Leases(address.description)
        self._writer = Writer(address, self._leases)
        self._readers = _Readers(address, self._leases)
        self._loop = asyncio.get_running_loop()
        self._writing = ThreadPoolExecutor(1, "journal-write")
        self._reading = ThreadPoolExecutor(_READERS, "journal-read")
        self._queue: list[Write] = []
        self._batch: list[Write] = []
        self._busy = False  # a flush is scheduled or under way
        self._down_since: float | None = None
        self._listener: Listener | None = None
        self._news = asyncio.Event()

    @classmethod
    async def open(cls, url: str) -> "PostgresStore":
        address = Address(url)
        try:
            await asyncio.to_thread(postgres_schema.prepare, address)
        except psycopg.Error as error:
            raise address.explained(error) from None
        return cls(address)

    def write(self, write: Write) -> None:
        self._queue.append(write)
        if write.patient and not self._busy:  # every commit here is synced, and holds up the other replicas
            self._loop.call_later(_MOMENT, self._start)
        else:
            self._start()

    def _start(self) -> None:
        if self._queue and not self._busy:
            self._busy = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if not self._writer.in_doubt:
            self._batch = self._queue[:_MOST_IN_A_BATCH]
        self._writing.submit(self._commit_on_thread)

    def _commit_on_thread(self) -> None:
        try:
            self._writer.commit(self._batch)
        except Exception as error:
            self._loop.call_soon_threadsafe(self._failed, error)
        else:
            self._loop.call_soon_threadsafe(self._committed)

    def _committed(self) -> None:
        self._down_since = None
        for write in self._batch:
            if isinstance(write.error, psycopg.Error):
                write.error = self._address.explained(write.error)
        self._done(self._batch)

    def _failed(self, error: Exception) -> None:
        now, pause = time.monotonic(), 0.0
        if isinstance(error, LockNotAvailable):
            self._down_since = None
            hopeless = self._out_of_time(now)
        elif not (isinstance(error, psycopg.Error) and is_outage(error)):
            hopeless = self._batch
        elif self._down_since is None:  # it may be this connection alone, so another is tried at once
            self._leases.cut_off, self._down_since, hopeless = True, now, []
        else:
            self._leases.cut_off, hopeless = True, self._out_of_time(now)
            if now - self._down_since < LOCK_WAIT or self._writer.in_doubt:  # long enough to wait out a restart
                pause = 0.1
            else:
                hopeless = max(hopeless, self._batch, key=len)
        for write in hopeless:
            write.error = self._explained(error)
        if hopeless:
            self._writer.in_doubt = False
        self._done(hopeless, pause)

    def _out_of_time(self, now: float) -> list[Write]:
        if self._writer.in_doubt:  # the truth is worth a longer wait
            return self._batch if self._batch[0].queued_at + 2 * LOCK_WAIT < now else []
        return [*takewhile(lambda write: write.queued_at + LOCK_WAIT < now, self._queue)]

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        explained = self._address.explained(error)
        if self._writer.in_doubt:
            return JournalError(f"{explained.message} The last commit may have gone through.", code=explained.code)
        return explained

    def _done(self, writes: list[Write], pause: float = 0) -> None:
        del self._queue[: len(writes)]
        if not self._writer.in_doubt:
            self._batch = []
        self._busy = bool(self._queue)
        if self._busy:
            self._loop.call_later(pause, self._flush)
        finish(writes)

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._loop.run_in_executor(self._reading, self._readers.read, work, time.monotonic())

    def _tell(self) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._news.set)

    async def changed(self, timeout: float) -> bool:
        self._listener = self._listener or Listener(self._address, self._writer.id, self._tell)
        try:
            async with asyncio.timeout(timeout):
                await self._news.wait()
        except TimeoutError:
            return False
        self._news.clear()
        return True

    def enter(self, worker_id: str) -> None:
        self._leases.renews = True

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool:
        return self._leases.lives(lease_until, now)

    def forget(self, worker_id: str) -> None:
        """A worker leaves nothing outside the tables."""

    async def close(self) -> None:
        if self._listener:
            self._listener.stop()
        while self._queue:
            await asyncio.sleep(0.005)
        self._writing.shutdown()
        self._reading.shutdown(cancel_futures=True)
        self._writer.close()
        self._readers.close()
