"""Quick reads on the event loop. They take no lock and wait for nothing, so a slow sync does not hold them up.

They use the writer's connection when that is free: any other must read its pages anew after each commit.
"""

import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.store import Dialect, JournalError, Row, Sql, T


class _NeedsWrite(Exception):
    pass


class _Snapshot:
    """Serves one glance after another."""

    dialect: Dialect = "sqlite"
    horizon = sys.maxsize
    locked = None

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.execute = database.cursor().execute
        self.now = 0.0

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        return self.execute(query, values).fetchall()

    def run(self, query: str, values: Sequence[Any] = (), /) -> NoReturn:
        raise _NeedsWrite

    finds = run


class Glances:
    def __init__(self, path: Path, writer: sqlite3.Connection) -> None:
        self._path = path
        self._by_writer = _Snapshot(writer)
        self._by_spare: _Snapshot | None = None

    def take(self, work: Callable[[Sql], T], *, writer_is_free: bool) -> T | None:
        try:
            snapshot = self._by_writer if writer_is_free else self._spare()
            snapshot.now = time.time()
            snapshot.execute("BEGIN")
            try:
                return work(snapshot)
            finally:
                snapshot.execute("ROLLBACK")
        except (_NeedsWrite, sqlite3.Error, JournalError):  # whatever is wrong, a write will find out and say
            return None

    def _spare(self) -> _Snapshot:
        self._by_spare = self._by_spare or _Snapshot(sqlite_file.connect(self._path, busy_timeout=0, mode="ro"))
        return self._by_spare

    def close(self) -> None:
        if self._by_spare:
            self._by_spare.database.close()
