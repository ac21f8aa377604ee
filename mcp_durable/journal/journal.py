"""Opening the journal, and running work on it."""

import asyncio
import logging
import secrets
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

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
        self._debts: list[Callable[[Tx], object]] = []
        self._soon: list[Callable[[Tx], object]] = []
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

    def write(self, work: Callable[[Tx], T], *, sync: bool = False, owed: bool = False) -> asyncio.Future[T]:
        """Queue `work` now, in order; see `Store.write`. The future need not be awaited.

        Work that is `owed` records something that has already happened. If it fails, it is run again ahead of
        every later write until one is committed, so no decision is made without it. It must be harmless to repeat.
        """
        repaid: list[Callable[[Tx], object]] = []
        repaying: list[Callable[[Tx], object]] = []

        def run(sql: Sql) -> tuple[T, Iterable[Call]]:
            tx = Tx(sql, self.store, self.key)
            repaid[:] = self._debts
            for debt in repaid:
                repaying[:] = [debt]
                debt(tx)
            repaying.clear()
            return work(tx), tx.changed.values()

        def committed(write: asyncio.Future[tuple[T, Iterable[Call]]]) -> None:
            if error := write.exception():
                if repaying and not isinstance(error, JournalError):
                    # The fault is in that work, which would fail every write from now on.
                    logger.error("A record that was owed cannot be written, and is dropped", exc_info=error)
                    self._debts = [debt for debt in self._debts if debt not in repaying]
                    error = JournalError("The journal was busy with an earlier record that failed.")
                if not outcome.done():
                    outcome.set_exception(error)
                if isinstance(error, JournalError):
                    self.fault = error
                    if owed:
                        self._debts.append(work)
                    if not outcome.cancelled():
                        outcome.exception()  # `fault` reports it, for the writes that nobody awaits
                return
            self.fault = None
            if repaid:
                self._debts = [debt for debt in self._debts if debt not in repaid]
            result, changed = write.result()
            if not outcome.done():
                outcome.set_result(result)
            if self.on_commit:
                self.on_commit(changed)
            if self.on_latency:
                self.on_latency(time.monotonic() - started, sync)

        started = time.monotonic()
        outcome: asyncio.Future[T] = self._loop.create_future()
        self._catch_up()
        self.store.write(run, sync=sync or self.owes).add_done_callback(committed)
        return outcome

    def owe_soon(self, work: Callable[[Tx], object]) -> None:
        """Owed work that waits a moment, to share the commit of the next write. It still comes before that write."""
        self._soon.append(work)
        if not self._timer_set:
            self._timer_set = True
            self._loop.call_later(_SOON, self._time_is_up)

    def _time_is_up(self) -> None:
        self._timer_set = False
        self._catch_up()

    def _catch_up(self) -> None:
        if self._soon:
            waiting, self._soon = self._soon, []
            for work in waiting:
                self.write(work, owed=True)

    @property
    def owes(self) -> bool:
        return bool(self._debts)

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.store.read(lambda sql: work(Tx(sql, self.store, self.key)))

    async def close(self) -> None:
        self._catch_up()
        await self.store.close()
