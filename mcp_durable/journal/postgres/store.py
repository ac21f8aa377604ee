"""The store that replicas share.

Every write holds the journal's advisory lock until it commits, which gives work the same solitude that it has on
SQLite. Writes that queue up meanwhile share the next transaction. The queue belongs to the event loop, so the
callbacks of one batch have run before the next one starts.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext

import psycopg
from psycopg.errors import LockNotAvailable

from mcp_durable.core.backoff import backoff
from mcp_durable.journal.postgres import schema as postgres_schema
from mcp_durable.journal.postgres.address import Address, is_outage
from mcp_durable.journal.postgres.leases import Leases
from mcp_durable.journal.postgres.notifications import CommitListener
from mcp_durable.journal.postgres.readers import PostgresReaders
from mcp_durable.journal.postgres.witness import CatalogWitness
from mcp_durable.journal.postgres.writer import Writer
from mcp_durable.journal.queue import Write, WriteQueue
from mcp_durable.journal.store import LOCK_WAIT, JournalError, Sql, T

_MOST_IN_A_BATCH = 60  # each is a subtransaction, and PostgreSQL slows down past 64 of them


class PostgresStore:
    leases = True

    def __init__(self, address: Address, queue: WriteQueue) -> None:
        self.description = address.description
        self.witness = CatalogWitness()
        self._address = address
        self._leases = Leases(address.description)
        self._writer = Writer(address, self._leases)
        self._readers = PostgresReaders(address, self._leases)
        self._loop = asyncio.get_running_loop()
        self._writing = ThreadPoolExecutor(1, "journal-write")
        self._queue = queue
        self._batch: list[Write] = []
        self._busy = False  # a flush is scheduled or under way
        self._down_since: float | None = None
        self._reconnections = 0
        self.news = CommitListener(address, self._writer.id)

    @classmethod
    async def open(cls, url: str, queue: WriteQueue) -> "PostgresStore":
        address = Address(url)
        try:
            await asyncio.to_thread(postgres_schema.prepare, address)
        except psycopg.Error as error:
            raise address.explained(error) from None
        return cls(address, queue)

    def flush_soon(self) -> None:
        if self._queue.waiting and not self._busy:
            self._busy = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        if not self._writer.in_doubt:
            self._batch = self._queue.next_batch(_MOST_IN_A_BATCH)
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
        pause = 0.0
        if isinstance(error, LockNotAvailable):
            self._down_since = None
            hopeless = self._out_of_time()
        elif isinstance(error, psycopg.Error) and is_outage(error):
            hopeless, pause = self._after_outage()
        elif not self._writer.in_doubt and self._queue.split(self._batch):
            hopeless = []
        else:
            hopeless = self._batch
        for write in hopeless:
            write.error = self._explained(error)
        if hopeless:
            self._writer.in_doubt = False
        self._done(hopeless, pause)

    def _after_outage(self) -> tuple[list[Write], float]:
        """The writes to give up, and the pause before the others are tried again."""
        self._leases.cut_off = True
        if self._down_since is None:  # it may be this connection alone, so another is tried at once
            self._down_since, self._reconnections = time.monotonic(), 0
            return [], 0
        if time.monotonic() - self._down_since < LOCK_WAIT or self._writer.in_doubt:  # it may only be restarting
            self._reconnections += 1
            return self._out_of_time(), backoff(self._reconnections, 0.01, 0.1)
        return max(self._out_of_time(), self._batch, key=len), 0

    def _out_of_time(self) -> list[Write]:
        if self._writer.in_doubt:  # the truth is worth a longer wait
            return self._batch if self._queue.overdue(2 * LOCK_WAIT) else []
        return self._queue.overdue(LOCK_WAIT)

    def _explained(self, error: Exception) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        explained = self._address.explained(error)
        if self._writer.in_doubt:
            return JournalError(f"{explained.message} The last commit may have gone through.", code=explained.code)
        return explained

    def _done(self, writes: list[Write], pause: float = 0) -> None:
        if not self._writer.in_doubt:
            self._batch = []
        self._queue.finish(writes)
        self._busy = bool(self._queue.waiting)
        if self._busy:
            self._loop.call_later(pause, self._flush)

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._readers.read(work)

    def glance(self, work: Callable[[Sql], T]) -> T | None:
        return None  # every statement waits for the network

    def size(self, sql: Sql) -> int:
        return int(sql.rows("SELECT pg_database_size(current_database())")[0][0])

    def damage(self, sql: Sql) -> None:
        return None

    def stalled_by(self) -> None:
        """A replica that stalls is cut off."""

    def has_room_for(self, size: int) -> bool:
        return True

    def spare_room(self) -> bool:
        return False

    def pruning(self) -> AbstractAsyncContextManager[None]:
        """Its own vacuum does that."""
        return nullcontext()

    def enter(self, worker_id: str) -> None:
        self._leases.renews = True
        self.news.worker_id = worker_id

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool:
        return self._leases.lives(lease_until, now)

    def forget(self, worker_id: str) -> None:
        """A worker leaves nothing outside the tables."""

    async def close(self) -> None:
        while self._queue.waiting:
            await asyncio.sleep(0.005)
        parts = (self.news, self._readers, self._writer)
        await asyncio.gather(*(asyncio.to_thread(part.close) for part in parts))
        self._writing.shutdown()
