"""The store that replicas share.

Each lane commits one batch after another, beside the other lanes, and the callbacks of a batch have run before its
lane's next one starts. This module decides what becomes of a batch whose try has failed.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial

import psycopg
from psycopg.errors import DeadlockDetected, LockNotAvailable

from mcp_durable.core.backoff import backoff
from mcp_durable.journal.postgres import schema as postgres_schema
from mcp_durable.journal.postgres.address import Address, is_outage
from mcp_durable.journal.postgres.lanes import Lanes, next_batch
from mcp_durable.journal.postgres.leases import Leases
from mcp_durable.journal.postgres.lookups import Lookups
from mcp_durable.journal.postgres.notifications import CommitListener, Notices
from mcp_durable.journal.postgres.pipeline import Question
from mcp_durable.journal.postgres.readers import PostgresReaders
from mcp_durable.journal.postgres.witness import CatalogWitness
from mcp_durable.journal.postgres.writer import Batch, Writer
from mcp_durable.journal.postgres.writers import WRITERS, Writers
from mcp_durable.journal.queue import Lane, Write, WriteQueue
from mcp_durable.journal.store import LOCK_WAIT, JournalError, Row, Sql, T

_BLOCKED = (LockNotAvailable, DeadlockDetected)


class PostgresStore:
    leases = True

    def __init__(self, address: Address, queue: WriteQueue) -> None:
        self.description = address.description
        self.witness = CatalogWitness()
        self._address = address
        self.take_password = address.take_password
        self._leases = Leases(address.description)
        self._notices = Notices(self._notify_soon)
        self._threads = ThreadPoolExecutor(WRITERS, "journal-write")
        self._writers = Writers(partial(Writer, address, self._leases, self._notices, self._threads), self._threads)
        self._readers = PostgresReaders(address, self._leases)
        self._lanes = Lanes(queue, self._finish_some, lambda: self._down_since is not None)
        self._lookups = Lookups(self._ask_each)
        self._blocked_lanes = asyncio.Semaphore(WRITERS // 2)
        """Those that wait for a frozen transaction must leave connections for the others."""
        self._notifying: asyncio.Task[None] | None = None
        self._down_since: float | None = None
        self.news = CommitListener(address, self._notices)

    @classmethod
    async def open(cls, url: str, queue: WriteQueue) -> "PostgresStore":
        address = Address(url)
        try:
            await asyncio.to_thread(postgres_schema.prepare, address)
        except psycopg.Error as error:
            raise address.explained(error) from None
        return cls(address, queue)

    def flush_soon(self) -> None:
        self._lanes.flush_soon()

    async def _finish_some(self, lane: Lane) -> None:
        batch, was_blocked, tries = Batch(lane.name), False, 0
        while True:
            try:
                async with self._blocked_lanes if was_blocked else nullcontext(), self._writer() as writer:
                    if not batch.in_doubt:
                        batch.writes = next_batch(lane)
                    await writer.commit(batch)
            except Exception as error:
                was_blocked, tries = isinstance(error, _BLOCKED), tries + 1
                hopeless, pause = self._after_failure(lane, batch, error, tries)
                for write in hopeless:
                    write.error = self._explained(error, batch)
                if hopeless:
                    return lane.finish(hopeless)
                await asyncio.sleep(pause)
            else:
                self._down_since = None
                return lane.finish(batch.writes)

    @asynccontextmanager
    async def _writer(self) -> AsyncIterator[Writer]:
        writer = await self._writers.take()
        try:
            try:
                yield writer
            except _BLOCKED:
                await writer.give_way()
                raise
        except _BLOCKED:
            self._writers.give_back(writer)
            raise
        except BaseException as error:
            self._writers.discard(writer, others_too=isinstance(error, psycopg.Error) and is_outage(error))
            raise
        self._writers.give_back(writer)

    def _after_failure(self, lane: Lane, batch: Batch, error: Exception, tries: int) -> tuple[Sequence[Write], float]:
        """The writes to give up, or else the pause before the next try."""
        if isinstance(error, _BLOCKED):
            self._down_since = None
            return self._out_of_time(lane, batch), 0
        if not batch.in_doubt:  # it may have failed before it could take any
            batch.writes = next_batch(lane)
        if not (isinstance(error, psycopg.Error) and is_outage(error)):
            return () if not batch.in_doubt and lane.split(batch.writes) else batch.writes, 0
        self._leases.cut_off = True
        if self._down_since is None:  # it may be this connection alone, so another is tried at once
            self._down_since = time.monotonic()
            return (), 0
        if time.monotonic() - self._down_since < LOCK_WAIT or batch.in_doubt:  # it may only be restarting
            return self._out_of_time(lane, batch), backoff(tries, 0.01, 0.1)
        return max(self._out_of_time(lane, batch), batch.writes, key=len), 0

    def _out_of_time(self, lane: Lane, batch: Batch) -> Sequence[Write]:
        if batch.in_doubt:  # the truth is worth a longer wait
            return batch.writes if lane.overdue(2 * LOCK_WAIT) else ()
        return lane.overdue(LOCK_WAIT)

    def _explained(self, error: Exception, batch: Batch) -> Exception:
        if not isinstance(error, psycopg.Error):
            return error
        explained = self._address.explained(error)
        if batch.in_doubt:
            return JournalError(f"{explained.message} The last commit may have gone through.", code=explained.code)
        return explained

    def _notify_soon(self, notice: str) -> None:
        """If it is lost, the next renewal of the lease sends another."""

        async def notify() -> None:
            with suppress(psycopg.Error, JournalError):
                async with self._writer() as writer:
                    await writer.notify(notice)

        if self._notifying is None or self._notifying.done():
            self._notifying = asyncio.create_task(notify())
        else:
            self._notices.committed()

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await self._readers.read(work)

    async def look_up(self, work: Callable[[Sql], T]) -> T:
        with suppress(psycopg.Error):  # a read tries on a new connection, and explains what is wrong
            return await self._lookups.run(work, self._leases.about_now)
        return await self.read(work)

    async def _ask_each(self, questions: list[Question]) -> list[list[Row]]:
        async with self._writer() as writer:
            return await writer.ask_each(questions)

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
        self._notices.worker_id = worker_id

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool:
        return self._leases.lives(lease_until, now)

    def forget(self, worker_id: str) -> None:
        """A worker leaves nothing outside the tables."""

    async def close(self) -> None:
        await self._lanes.close()
        await self._lookups.close()
        self._notices.close()
        if self._notifying:
            await self._notifying
        parts = (self.news, self._readers)
        await asyncio.gather(self._writers.close(), *(asyncio.to_thread(part.close) for part in parts))
        self._threads.shutdown()
