"""The journal's room on its disk: keeping a little in reserve, and giving back what pruning has freed.

SQLite needs room even to open a journal, or to delete from it. So the home keeps a file that holds nothing, and gives
it up when the disk is full.
"""

import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite.blockers import LOCK_NAME
from mcp_durable.journal.store import LOCK_WAIT
from mcp_durable.platform import files, locks, volumes

RESERVE_NAME = "reserve"
_RESERVE = 2 * 2**20
_A_LITTLE = 2**16
_PLENTY = 64 * 2**20
_PAGES_AT_ONCE = 128


def _free(home: Path) -> int:
    with suppress(OSError):
        return volumes.free_room(home)
    return 0


def is_short(home: Path, after: int = 0) -> bool:
    """`after` that many bytes more."""
    return _free(home) - after < _PLENTY


def is_full(home: Path) -> bool:
    return _free(home) < _RESERVE


def keep_reserve(home: Path, given_up: int = 0) -> None:
    """It takes back what it has just given up, and otherwise no more than a quarter of what is left."""
    with suppress(OSError), open(home / RESERVE_NAME, "ab", opener=files.open_file) as reserve:
        kept = reserve.tell()
        if kept < _RESERVE and (wanted := min(_RESERVE, max(given_up, (kept + _free(home)) // 4))) > kept:
            reserve.write(os.urandom(wanted - kept))  # a file system may compress anything else


def spare_a_little(home: Path) -> bool:
    """Enough to open the journal, or for a small write. Whether there was any to spare."""
    with suppress(OSError):
        if kept := (home / RESERVE_NAME).stat().st_size:
            os.truncate(home / RESERVE_NAME, max(kept - _A_LITTLE, 0))
            return True
    return False


def give_up_reserve(home: Path) -> int:
    """Returns its size."""
    with suppress(OSError):
        kept = (home / RESERVE_NAME).stat().st_size
        os.truncate(home / RESERVE_NAME, 0)
        return kept
    return 0


def shrink(path: Path) -> int:
    """Cut free pages off the file, for so short a time that no call minds. Returns how many are left. It blocks."""
    with (
        closing(locks.OpenLock(path.with_name(LOCK_NAME))) as lock,
        lock.held(LOCK_WAIT),
        closing(sqlite_file.connect(path, busy_timeout=0.1)) as database,
    ):
        database.execute("PRAGMA wal_autocheckpoint = 100").fetchall()
        give_up = time.monotonic() + 0.05
        while (left := _free_pages(database)) and time.monotonic() < give_up:
            database.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        return left


def _free_pages(database: sqlite3.Connection) -> int:
    [(count,)] = database.execute("PRAGMA freelist_count").fetchall()
    return int(count)
