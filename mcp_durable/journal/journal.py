"""Opening the journal, and running work on it."""

import asyncio
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import ConfigError
from mcp_durable.journal.queued_write import QueuedWrite, Work
from mcp_durable.journal.store import JournalError, Sql, Store, T
from mcp_durable.journal.transaction import Tx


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
        from mcp_durable.journal.sqlite.store import SqliteStore

        return SqliteStore(home)
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("durable.store must be a postgresql:// URL. Leave it out to use the embedded journal.")
    try:
        from mcp_durable.journal.postgres.store import PostgresStore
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
        self.leases, self.description = store.leases, store.description
        self.enter, self.changed = store.enter, store.changed
        self.on_commit: Callable[[Iterable[Call]], None] | None = None
        """Told of the calls that each of this process's commits changed."""
        self.on_latency: Callable[[float, bool], None] | None = None
        """Told how long each write took, and whether it was synced."""
        self.fault: JournalError | None = None
        """Why the latest write failed, until one succeeds."""
        self.debts: Sequence[Work] = ()
        """Owed work that failed."""
        self._tx: Tx | None = None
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
        patient: bool = False,
        then: Callable[[T], None] | None = None,
    ) -> asyncio.Future[T]:
        """Queue `work` now, in order; see `Write`. The future need not be awaited, and cancelling it stops nothing.

        Work that is `owed` records something that has already happened. If it fails, it is run again ahead of
        every later write until one is committed, so no decision is made without it. It must be harmless to repeat.

        `then` gets the result as soon as it is committed, ahead of whoever awaits it.
        """
        outcome: asyncio.Future[T] = self._loop.create_future()
        self.store.write(
            QueuedWrite(self, work, sync or bool(self.debts), owed, patient, outcome, time.monotonic(), then)
        )
        return outcome

    def writing(self, sql: Sql) -> Tx:
        """For one write. They run one at a time, and so can take turns with one object."""
        tx = self._tx
        if tx is None or tx.sql is not sql:
            tx = self._tx = Tx(sql, self.store, self.key)
        tx.now, tx.key, tx.changed = sql.now, self.key, {}
        return tx

    @property
    def owes(self) -> bool:
        return bool(self.debts)

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.store.read(lambda sql: work(Tx(sql, self.store, self.key)))

    async def close(self) -> None:
        await self.store.close()
