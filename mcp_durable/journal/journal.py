"""Opening the journal, and running work on it.

It chooses the store and queues the work. The order of writes is kept by `queue`, and committing is left to the store.
"""

import asyncio
import errno
import logging
import secrets
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.continuity import Gap
from mcp_durable.core.errors import ConfigError
from mcp_durable.journal import continuity
from mcp_durable.journal.debts import Debt, Work
from mcp_durable.journal.filters import CallFilter, is_among_few, is_by_state_alone
from mcp_durable.journal.locks import Locking
from mcp_durable.journal.queue import Commit, Write, WriteQueue
from mcp_durable.journal.store import LOCK_WAIT, DiskFull, HasPassword, JournalError, Sql, Store, T
from mcp_durable.journal.timekeeping import Timekeeper
from mcp_durable.journal.transaction import Tx
from mcp_durable.journal.unopened import UnopenedStore
from mcp_durable.platform import files
from mcp_durable.platform.lock_holders import LockHolder

logger = logging.getLogger(__name__)

_MOMENT = 0.002


def is_embedded(settings: Settings) -> bool:
    return settings.store is None or settings.store.get_secret_value() == "sqlite"


def make_home(home: Path) -> None:
    """Payloads are private, so the home is."""
    try:
        files.private_directory(home)
    except OSError as error:
        why = f"The home {home} cannot be made ({error.strerror})."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(f"{why} The disk is full: free some space.") from None
        raise JournalError(f"{why} Use another --home.") from None
    with suppress(OSError):
        files.close_to_others(home)


def _open_embedded(home: Path, queue: WriteQueue) -> Store:
    from mcp_durable.journal.sqlite.store import SqliteStore

    make_home(home)
    return SqliteStore(home, queue)


async def _open_store(home: Path, url: str | None, queue: WriteQueue) -> Store:
    if url is None or url == "sqlite":
        return _open_embedded(home, queue)
    make_home(home)
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("durable.store must be a postgresql:// URL. Leave it out to use the embedded journal.")
    try:
        from mcp_durable.journal.postgres.store import PostgresStore
    except ImportError:
        raise ConfigError("durable.store names PostgreSQL, which needs the extra: mcp-durable[postgres].") from None
    return await PostgresStore.open(url, queue)


class Journal:
    def __init__(self, store: Store, queue: WriteQueue) -> None:
        self._store = store
        self._queue = queue
        self._loop = asyncio.get_running_loop()
        self._patience: asyncio.TimerHandle | None = None
        self._restored = False
        self._timekeeper = Timekeeper()
        queue.listeners.append(self._timekeeper.committed)
        self.key = b""
        self.leases, self.description = store.leases, store.description
        self.enter, self.news = store.enter, store.news
        self.pruning, self.spare_room = store.pruning, store.spare_room
        self.has_room_for = store.has_room_for
        self.hurry = store.flush_soon
        """Patient writes wait no longer."""
        self.stall_listeners = queue.stall_listeners
        """Each is told when the journal is found to be `stalled`."""

    @classmethod
    async def open(cls, home: Path, settings: Settings, *, restored: bool = False) -> "Journal":
        """Makes the journal or upgrades it, if need be, or waits while another process does.

        `restored`: a person says that it was put back from a backup.
        """
        url = settings.store.get_secret_value() if settings.store else None
        queue = WriteQueue()
        journal = cls(await _open_store(home, url, queue), queue)
        try:
            await journal._verify(restored=restored)
        except BaseException:
            await journal.close()
            raise
        return journal

    @classmethod
    async def open_for_worker(cls, home: Path, settings: Settings) -> "Journal":
        """With no room to open it, a worker starts all the same, and each write fails until there is some.

        It must then make up the journal's secret, and so refuses a journal that turns out to have another.
        """
        try:
            return await cls.open(home, settings)
        except DiskFull:
            if not is_embedded(settings):
                raise
        queue = WriteQueue()
        journal = cls(UnopenedStore(home, queue, partial(_open_embedded, home, queue)), queue)
        journal.key = secrets.token_bytes(32)
        return journal

    async def _verify(self, *, restored: bool) -> None:
        """One that cannot be written now can still be read. Each write verifies it, until one is committed."""
        witness = self._store.witness

        def secret(tx: Tx) -> bytes:
            return bytes.fromhex(tx.fact(continuity.KEY) or "")

        if restored:
            self._restored = True
            await self.write(secret, sync=True)
            self._restored = False
        self.key, verified = await self.read(lambda tx: (secret(tx), continuity.is_verified(tx, witness)))
        if not verified:
            try:
                self.key = await self.write(secret, sync=True)
            except JournalError:
                if not self.key:
                    raise

    @property
    def fault(self) -> JournalError | None:
        """Why the latest write failed, until one succeeds."""
        return self._queue.fault

    @property
    def owes(self) -> bool:
        """Owed work has failed, and waits for the next write."""
        return bool(self._queue.debts)

    @property
    def has_debts(self) -> bool:
        """Like `owes`, but also for the work of a lane, which the store tries again by itself."""
        return any(lane.debts for lane in (self._queue, *self._queue.lanes.values()))

    @property
    def stalled(self) -> bool:
        """Its writes are behind, because of a slow disk or of another process that keeps the lock."""
        return self._queue.stalled

    def take_password(self, url: str) -> None:
        """`url` is the one that it was opened with, but for that."""
        try:
            if isinstance(self._store, HasPassword):
                self._store.take_password(url)
        except ConfigError as error:
            logger.warning("%s The earlier password stays in use.", error.message)

    def count_connections(self, change: int) -> None:
        """With more than one in this process, no sync may hold up the event loop."""
        self._queue.connections += change

    def subscribe(self, listener: Callable[[Commit], None]) -> None:
        """It is told of each of this process's commits, on the event loop, before any later batch runs."""
        self._queue.listeners.append(listener)

    def subscribe_to_faults(self, listener: Callable[[], None]) -> None:
        """It is told whenever a write fails and leaves the journal with a `fault`, or so that it `owes`."""
        self._queue.fault_listeners.append(listener)

    def write(
        self,
        work: Callable[[Tx], T],
        *,
        locking: Locking = None,
        sync: bool = False,
        owed: bool = False,
        otherwise: Work | None = None,
        patient: bool = False,
        then: Callable[[T], None] | None = None,
        topic: Hashable = None,
        bulky: bool = False,
    ) -> asyncio.Future[T]:
        """Queue `work` now, in order. The future need not be awaited, and cancelling it stops nothing.

        The work may run on another thread, and again if it was not committed. An exception undoes it alone.

        - `locking`: what it has to itself. It keeps its order only with the writes that lock the same, or everything.
          Without this it has the whole journal, for which every principal waits.
        - `sync`: the commit is on disk before anyone hears of it.
        - `owed`: it records something that has already happened. If it fails, so does the future, but the work is
          run again ahead of later writes, so that no decision is made without it. It must be harmless to repeat.
        - `otherwise`: a smaller record, which takes the place of owed work that keeps failing although the journal
          takes other writes. If there is none, or it fails too, the work is dropped with a logged error.
        - `patient`: nobody waits for it, so it may wait a moment to share the commit of the next write.
        - `then`: gets the result as soon as it is committed, ahead of whoever awaits it.
        - `topic`: until it is committed, nobody may `glance` at the journal for anything that depends on this.
        - `bulky`: it is one of many large writes. The store tidies up between them, so that this never takes long.
        """
        outcome: asyncio.Future[T] = self._loop.create_future()
        debt = Debt(work, otherwise) if owed else None
        self._queue.add(
            Write(work, self._begin, sync, time.monotonic(), outcome, debt, then, topic, bulky, locking, patient)
        )
        if not patient:
            self._store.flush_soon()
        elif self._patience is None:
            self._patience = self._loop.call_later(_MOMENT, self._lose_patience)
        return outcome

    async def write_each(
        self, writes: Iterable[tuple[Callable[[Tx], T], Locking]], patience: float | None = None
    ) -> list[T]:
        """Side by side, as far as their locks differ. One that outlasts `patience` goes on, and is left out."""
        outcomes = [self.write(work, locking=locking) for work, locking in writes]
        await asyncio.wait(outcomes, timeout=patience)
        return [each.result() for each in outcomes if each.done()]

    def _lose_patience(self) -> None:
        """The write that set the timer has most often been committed since, and a later one has its own moment."""
        self._patience, waiting = None, self._queue.waiting
        if waiting and time.monotonic() - waiting[0].queued_at < _MOMENT / 2:
            self._patience = self._loop.call_later(_MOMENT, self._lose_patience)
        else:
            self._store.flush_soon()

    def _begin(self, sql: Sql, queued_at: float) -> Tx:
        tx = Tx(sql, self._store, self.key)
        if not self._queue.verified:
            continuity.verify(tx, self._store.witness, restored=self._restored)
        self._timekeeper.check(tx, queued_at)
        return tx

    async def read(self, work: Callable[[Tx], T]) -> T:
        """On one snapshot, off the event loop. Reads run side by side, and may end in any order."""
        return await self._store.read(lambda sql: work(Tx(sql, self._store, self.key)))

    async def look_up(self, work: Callable[[Tx], T]) -> T:
        """A `read` of a query or two that a request waits for. Each sees all that was committed before this began.

        They may not share a snapshot, `now` may lag a little, and the work may run more than once, on the event loop.
        """
        return await self._store.look_up(lambda sql: work(Tx(sql, self._store, self.key)))

    async def latest_event(self) -> int:
        """As of now. It returns once every event up to that one can be read, by `Tx.events_after`."""
        latest, horizon = await self.read(lambda tx: (tx.latest_event(), tx.sql.horizon))
        give_up = time.monotonic() + LOCK_WAIT
        while horizon < latest:
            if time.monotonic() > give_up:
                why = f"The journal {self.description} has a write that has not ended in {LOCK_WAIT:g}s."
                raise JournalError(f"{why} See `mcp-durable status`.", code="journal_locked")
            await asyncio.sleep(0.02)
            horizon = await self.read(lambda tx: tx.sql.horizon)
        return latest

    def glance(self, work: Callable[[Tx], T], depends_on: Iterable[Hashable]) -> T | None:
        """Run a few quick queries at once, on all that any process has committed, whoever holds the write lock.

        `None` if it cannot be done so: a write on one of those topics is queued, the journal is failing, or the work
        turns out to need a write.
        """
        queue = self._queue
        if queue.fault or queue.debts or not queue.topics.keys().isdisjoint(depends_on):
            return None
        return self._store.glance(lambda sql: work(Tx(sql, self._store, self.key)))

    async def gap(self) -> Gap | None:
        """The latest time that it was found to have missed something, or that it may have, while that matters."""
        return await self.read(continuity.standing_gap)

    async def stalled_by(self) -> LockHolder | None:
        """The process that keeps everyone from writing, if there is one that can be named."""
        return await asyncio.to_thread(self._store.stalled_by)

    async def forget_pruned(self) -> None:
        """Have the witness forget the calls that the journal no longer has."""
        witness = self._store.witness
        await self.write(lambda tx: witness.forget(lambda call_id: not tx.calls.exists(call_id)), locking="pruning")

    async def index_for(
        self, wanted: CallFilter, report: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        """Before a person's search, in case no worker has kept the index up. The search is right without this."""
        if not (is_by_state_alone(wanted) or is_among_few(wanted)):
            from mcp_durable.journal.search import indexing

            with suppress(JournalError):
                await indexing.keep_up(self, report)

    async def size(self) -> int:
        """Of the whole database, in bytes."""
        return await self._store.read(self._store.size)

    async def damage(self) -> list[str] | None:
        """What the database finds wrong with its file. None from PostgreSQL, which looks after its own."""
        return await self._store.read(self._store.damage)

    async def close(self) -> None:
        self._store.flush_soon()
        await self._store.close()
