"""Reads of a PostgreSQL journal. Each has a thread and a pooled connection to itself, so a long one holds up no other.

A read never waits for a database that is down: it fails as soon as a try at connecting does, and says why.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Literal, Self

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from mcp_durable.journal.postgres import numbering
from mcp_durable.journal.postgres.address import Address, is_outage
from mcp_durable.journal.postgres.leases import CLOCK, Leases
from mcp_durable.journal.postgres.pipeline import Link
from mcp_durable.journal.store import READERS, Row, Sql, T

_PATIENCE = 30.0
_LOOK_AGAIN = 0.05
_SETTINGS = {"statement_timeout": "5min", "idle_in_transaction_session_timeout": "5min"}

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # its warnings repeat what the failed read says


class _NeedsHorizon(BaseException):
    """It must be found before the snapshot is taken, and few reads need it. So one that does begins again."""


class _Snapshot:
    dialect: Literal["postgres"] = "postgres"
    locked = None

    def __init__(self, link: Link, now: float, horizon: int | None) -> None:
        self._link = link
        self.now = now
        self._horizon = horizon

    @property
    def horizon(self) -> int:
        if self._horizon is None:
            raise _NeedsHorizon
        return self._horizon

    def run(self, query: str, values: Sequence[Any] = (), /) -> None:
        self.rows(query, values)

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        return self._link.ask(query, values, patience=_PATIENCE)

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        return bool(self.rows(query, values))


class _Pooled(psycopg.Connection[Any]):
    link: Link

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """The pool would keep the cause of a failure to itself, so `report` is told how each try ends."""
        address, report = options["address"], options["report"]
        try:
            connection = super().connect(**address.parameters())
            connection.link = Link(connection, address, _SETTINGS)
        except Exception as error:
            report(error)
            raise
        report(None)
        return connection


class PostgresReaders:
    def __init__(self, address: Address, leases: Leases) -> None:
        self._address = address
        self._leases = leases
        self._threads = ThreadPoolExecutor(READERS, "journal-read")
        self._refusal: tuple[float, Exception] | None = None
        """When connecting last failed, and why."""
        self._pool = ConnectionPool(
            connection_class=_Pooled,
            kwargs={"address": address, "report": self._tried_connecting},
            min_size=0,
            max_size=READERS,
            max_idle=60,
            reconnect_timeout=0,  # the next read tries again
            num_workers=1,
            open=True,
        )

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read, work, time.monotonic())

    def _tried_connecting(self, error: Exception | None) -> None:
        self._refusal = None if error is None else (time.monotonic(), error)

    def _take(self, asked_at: float) -> _Pooled:
        while True:
            with suppress(PoolTimeout):
                return self._pool.getconn(_LOOK_AGAIN)
            if (refusal := self._refusal) and refusal[0] >= asked_at:
                raise refusal[1].with_traceback(None)

    def _begin(self, asked_at: float) -> tuple[_Pooled, _Snapshot]:
        connection = self._take(asked_at)
        try:
            return connection, self._snapshot(connection.link)
        except BaseException:
            connection.close()
            self._pool.putconn(connection)
            raise

    def _snapshot(self, link: Link, horizon: int | None = None) -> _Snapshot:
        link.queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        [clock] = link.ask(f"SELECT {CLOCK}")
        return _Snapshot(link, self._leases.note_clock(clock), horizon)

    def _run(self, work: Callable[[Sql], T], link: Link, snapshot: _Snapshot) -> T:
        with suppress(_NeedsHorizon):
            return work(snapshot)
        link.queue("ROLLBACK")
        [(horizon,)] = link.ask(numbering.HORIZON)
        return work(self._snapshot(link, horizon))

    def _read(self, work: Callable[[Sql], T], asked_at: float) -> T:
        try:
            try:
                connection, snapshot = self._begin(asked_at)
            except psycopg.Error:  # it may have died while idle, and then so have the others
                self._pool.drain()
                connection, snapshot = self._begin(asked_at)
            try:
                return self._run(work, connection.link, snapshot)
            except psycopg.Error:
                connection.close()
                raise
            finally:
                self._give_back(connection)
        except psycopg.Error as error:
            if is_outage(error):
                self._leases.cut_off = True
            raise self._address.explained(error) from None

    def _give_back(self, connection: _Pooled) -> None:
        try:
            connection.link.roll_back()
        except psycopg.Error:
            connection.close()
        self._pool.putconn(connection)

    def close(self) -> None:
        """Waits for the reads that have begun."""
        self._threads.shutdown(cancel_futures=True)
        self._pool.close()
