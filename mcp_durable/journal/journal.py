"""Opening the journal, and running work on it."""

import asyncio
import logging
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import ConfigError
from mcp_durable.journal.store import JournalError, Sql, Store, T
from mcp_durable.journal.transaction import Tx

logger = logging.getLogger(__name__)

_SOON = 0.002


def make_home(home: Path) -> None:
    """Payloads are private, so the home is."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise JournalError(f"The home {home} cannot be made ({error.strerror}). Use another --home.") from None
    with suppress(OSError):
        mode = home.stat().st_mode
        if mode & 0o077 and not mode & stat.S_ISVTX:  # a folder like /tmp is not ours to close
            home.chmod(mode & 0o700)


async def open_store(home: Path, url: str | None) -> Store:
    make_home(home)
    if url is None or url == "sqlite":
        from mcp_durable.journal.sqlite import SqliteStore

        return SqliteStore(home)
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("durable.store must be a postgresql:// URL. Leave it out to use the embedded journal.")
    try:
        from mcp_durable.journal.postgres import PostgresStore
    except ImportError:
        raise ConfigError("durable.store names PostgreSQL, which needs the extra: mcp-durable[postgres].") from None
    return await PostgresStore.open(url)


def _digest_key(tx: Tx) -> str:
    if (key := tx.fact("digest_key")) is None:
        tx.set_fact("digest_key", key := secrets.token_hex(32))
    return str(key)


Work = Callable[[Tx], object]


class _Write(Struct):
    journal: "Journal"
    work: Work
    sync: bool
    owed: bool
    outcome: asyncio.Future[Any] | None
    queued_at: float
    then: Callable[[Any], None] | None = None
    error: Exception | None = None
    result: object = None
    changed: Iterable[Call] = ()
    repaid: Sequence[Work] = ()
    repaying: Work | None = None

    def run(self, sql: Sql) -> None:
        tx = self.journal.writing(sql)
        self.repaid = self.journal.debts
        for debt in self.repaid:
            self.repaying = debt
            debt(tx)
        self.repaying = None
        self.result, self.changed = self.work(tx), tx.changed.values()

    def finish(self) -> None:
        if self.error is not None:
            return self._fail(self.error)
        journal = self.journal
        journal.fault = None
        if self.repaid:
            journal.debts = [debt for debt in journal.debts if debt not in self.repaid]
        if self.then:
            try:
                self.then(self.result)
            except Exception as error:
                self._fail(error)
        if self.outcome is not None and not self.outcome.done():
            self.outcome.set_result(self.result)
        if journal.on_commit:
            journal.on_commit(self.changed)
        if journal.on_latency:
            journal.on_latency(time.monotonic() - self.queued_at, self.sync)
        return None

    def _fail(self, error: Exception) -> None:
        journal, outcome = self.journal, self.outcome
        if self.repaying and not isinstance(error, JournalError):
            # The fault is in that work, which would fail every write from now on.
            logger.error("A record that was owed cannot be written, and is dropped", exc_info=error)
            journal.debts = [debt for debt in journal.debts if debt is not self.repaying]
            error = JournalError("The journal was busy with an earlier record that failed.")
        if outcome is not None and not outcome.done():
            outcome.set_exception(error)
        if isinstance(error, JournalError):
            journal.fault = error
            if self.owed:
                journal.debts = [*journal.debts, self.work]
            if outcome is not None and not outcome.cancelled():
                outcome.exception()  # `fault` reports it, for the writes that nobody awaits
        elif outcome is None:
            logger.error("A record cannot be written, and is dropped", exc_info=error)


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.key = b""
        self.on_commit: Callable[[Iterable[Call]], None] | None = None
        """Told of the calls that each of this process's commits changed."""
        self.on_latency: Callable[[float, bool], None] | None = None
        """Told how long each write took, and whether it was synced."""
        self.fault: JournalError | None = None
        """Why the latest write failed, until one succeeds."""
        self.debts: Sequence[Work] = ()
        """Owed work that failed."""
        self._soon: list[Work] = []
        self._tx: Tx | None = None
        self._timer_set = False
        self._loop = asyncio.get_running_loop()

    @classmethod
    async def open(cls, home: Path, settings: Settings) -> "Journal":
        journal = cls(await open_store(home, settings.store.get_secret_value() if settings.store else None))
        try:
            key = await journal.read(lambda tx: tx.fact("digest_key"))
            journal.key = bytes.fromhex(key or await journal.write(_digest_key, sync=True))
        except BaseException:
            await journal.close()
            raise
        return journal

    def write(
        self,
        work: Callable[[Tx], T],
        *,
        sync: bool = False,
        owed: bool = False,
        then: Callable[[T], None] | None = None,
    ) -> asyncio.Future[T]:
        """Queue `work` now, in order; see `Write`. The future need not be awaited, and cancelling it stops nothing.

        Work that is `owed` records something that has already happened. If it fails, it is run again ahead of
        every later write until one is committed, so no decision is made without it. It must be harmless to repeat.

        `then` gets the result as soon as it is committed, ahead of whoever awaits it.
        """
        outcome: asyncio.Future[T] = self._loop.create_future()
        if self._soon:
            self._catch_up()
        self.store.write(_Write(self, work, sync or bool(self.debts), owed, outcome, time.monotonic(), then))
        return outcome

    def writing(self, sql: Sql) -> Tx:
        """For one write. They run one at a time, and so can take turns with one object."""
        tx = self._tx
        if tx is None or tx.sql is not sql:
            tx = self._tx = Tx(sql, self.store, self.key)
        tx.now, tx.key, tx.changed = sql.now, self.key, {}
        return tx

    def owe_soon(self, work: Work) -> None:
        """Owed work that waits a moment, to share the commit of the next write. It still comes before that write."""
        self._soon.append(work)
        if not self._timer_set:
            self._timer_set = True
            self._loop.call_later(_SOON, self._time_is_up)

    def _time_is_up(self) -> None:
        self._timer_set = False
        self._catch_up()

    def _catch_up(self) -> None:
        waiting, self._soon = self._soon, []
        for work in waiting:
            self.store.write(_Write(self, work, bool(self.debts), True, None, time.monotonic()))

    @property
    def owes(self) -> bool:
        return bool(self.debts)

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.store.read(lambda sql: work(Tx(sql, self.store, self.key)))

    async def close(self) -> None:
        self._catch_up()
        await self.store.close()
