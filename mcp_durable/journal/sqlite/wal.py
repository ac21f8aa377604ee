"""SQLite's write-ahead log: when it is copied into the database, and begun anew.

SQLite would do that inside whichever commit finds the log long, and would sync the new log's header inside the next.
Both wait for the disk. So the store does both at once, on its thread, and an unsynced commit never syncs.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from mcp_durable.journal.sqlite.file import APPLICATION_ID, syncs_too_little
from mcp_durable.platform import files

USUAL_SIZE = 4 * 2**20
"""A log that is begun anew is cut back to this, and no further: syncing a file that grows costs more."""


class WriteAheadLog:
    def __init__(self, database: Path) -> None:
        self._descriptor: int | None = None
        with suppress(FileNotFoundError):  # another program has set the file to keep no log, so every commit syncs
            # SQLite locks only its other files, so closing this one will take no lock from it.
            self._descriptor = files.open_file(f"{os.path.realpath(database)}-wal", os.O_RDONLY)
        self._size = 0
        self._long_after = USUAL_SIZE

    def measure(self) -> None:
        """By the file, so that the commits of every process count."""
        if self._descriptor is not None:
            self._size = os.lseek(self._descriptor, 0, os.SEEK_END)
        if self._size <= USUAL_SIZE:
            self._long_after = USUAL_SIZE

    @property
    def is_empty(self) -> bool:
        """The next commit begins it, and so syncs."""
        return not self._size

    @property
    def is_long(self) -> bool:
        return self._size > self._long_after

    def checkpoint(self, writer: sqlite3.Connection) -> None:
        """Under the write lock. It blocks. If a reader is in the way, it is due again a while later."""
        self._long_after = self._size + USUAL_SIZE // 4
        [(_, frames, copied)] = writer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        if copied == frames:  # any write now begins the log anew, and this one changes nothing
            writer.execute(f"PRAGMA application_id = {APPLICATION_ID}")

    def complete_sync(self) -> None:
        """After a synced commit, and before anything is done on its strength."""
        if syncs_too_little() and self._descriptor is not None:
            files.sync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
