"""Reads of a SQLite journal. Each has a thread and a connection to itself, so a long one holds up no other.

The connections are read-only, and so can never checkpoint.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.store import LOCK_WAIT, READERS, Sql, T


class SqliteReaders:
    def __init__(self, path: Path, files: sqlite_file.OpenFiles) -> None:
        self._path = path
        self._files = files
        self._threads = ThreadPoolExecutor(READERS, "journal-read")
        self._opened: list[sqlite3.Connection] = []
        self._idle: list[sqlite3.Connection] = []

    async def read(self, work: Callable[[Sql], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read, work)

    def _take(self) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            database = sqlite_file.connect(self._path, busy_timeout=LOCK_WAIT, mode="ro")
        self._opened.append(database)
        return database

    def _read(self, work: Callable[[Sql], T]) -> T:
        try:
            self._files.check()
            database = self._take()
            try:
                database.execute("BEGIN")
                return work(sqlite_file.SqliteSql(database))
            finally:
                database.rollback()
                self._idle.append(database)
        except (sqlite3.Error, OSError) as error:
            raise sqlite_file.explained(error, self._path) from None

    def close(self) -> None:
        """Waits for the reads that have begun."""
        self._threads.shutdown(cancel_futures=True)
        for database in self._opened:
            database.close()
