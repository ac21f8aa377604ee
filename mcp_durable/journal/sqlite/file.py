"""Opening a SQLite journal, and saying what is wrong with one."""

import errno
import math
import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from mcp_durable.core.errors import Refusal
from mcp_durable.journal import schema
from mcp_durable.journal.sqlite import blockers
from mcp_durable.journal.store import LOCK_WAIT, REPLACED, Dialect, DiskFull, JournalError, Row
from mcp_durable.platform import locks, paths
from mcp_durable.platform.files import open_private, sync_folder

FILE_NAME = "journal.db"
APPLICATION_ID = 0x4D435044

_LOCKED = (
    "journal_locked",
    f"is locked by another process (waited {LOCK_WAIT:g}s). See `mcp-durable status`",
)
_FULL = (DiskFull.code, "cannot grow: the disk is full. Free some space")
_FULL_OR_FAILING = (JournalError.code, "cannot be written: the disk is full or failing")
_READ_ONLY = (
    "journal_read_only",
    "is read-only or cannot be opened. Check its permissions, or use another --home",
)
_CORRUPT = (
    "journal_corrupt",
    "is corrupt, or is not a journal. It was left untouched: move it aside, to start anew or to `restore` a backup",
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY,
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: _CORRUPT,
    sqlite3.SQLITE_IOERR: _FULL_OR_FAILING,
}
_OS_CAUSES = {errno.EAGAIN: _LOCKED, errno.ENOSPC: _FULL, errno.EDQUOT: _FULL}

# Without one, the module searches for an adapter each time that it binds a null or bytes, at ten times the cost of a
# number. These two give back what they are given, and run no Python.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bytes, bytes)


def explained(error: sqlite3.Error | OSError | JournalError, path: Path) -> JournalError:
    if isinstance(error, JournalError):
        return type(error)(error.message, code=error.code)
    if isinstance(error, OSError):
        code, words = _OS_CAUSES.get(error.errno or 0, _READ_ONLY)
    else:
        code, words = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, (JournalError.code, "failed"))
    if code == _LOCKED[0] and (holder := blockers.holder(path)):
        return JournalError(f"The journal {path} is locked by {blockers.words(holder)}.", code=code)
    kind = DiskFull if (code, words) in (_FULL, _FULL_OR_FAILING) else JournalError
    return kind(f"The journal {path} {words} ({error}).", code=code)


def is_busy(error: Exception) -> bool:
    return isinstance(error, BlockingIOError) or getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def connect(path: Path, *, busy_timeout: float, mode: str = "rw") -> sqlite3.Connection:
    database = sqlite3.connect(
        f"{paths.sqlite_address(path)}?mode={mode}",
        uri=True,
        timeout=busy_timeout,
        isolation_level=None,
        check_same_thread=False,
    )
    database.execute("PRAGMA fullfsync = ON")  # on macOS a plain sync leaves the data in the drive's cache
    return database


@cache
def syncs_too_little() -> bool:
    """Apple's own build of SQLite reads `fullfsync` as a barrier, which keeps commits in order but does not wait."""
    with closing(sqlite3.connect(":memory:")) as database:
        [(source,)] = database.execute("SELECT sqlite_source_id()")
    return str(source).endswith("apl")


class OpenFiles:
    """The files that a connection has open. It would go on writing to them after they had lost their names."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._names = [name for name in (str(path), f"{path}-wal") if os.path.exists(name)]
        self._numbers = [os.stat(name).st_ino for name in self._names]
        self.replaced = False

    def check(self) -> None:
        """Raises `JournalError` from the moment that other processes would find another journal here, or none."""
        try:
            found = [os.stat(name) for name in self._names]
            self.replaced |= [each.st_ino for each in found] != self._numbers or not found[0].st_size
        except (FileNotFoundError, NotADirectoryError):
            self.replaced = True
        if self.replaced:
            raise JournalError(
                f"The journal {self._path} was removed, moved or replaced while this process had it open, so nothing "
                "more can be recorded in it. The user must restart this server.",
                code=REPLACED,
            )


class SqliteSql:
    """Serves one transaction after another, on one cursor."""

    dialect: Dialect = "sqlite"
    horizon = sys.maxsize
    locked = None

    def __init__(self, database: sqlite3.Connection) -> None:
        cursor = database.cursor()
        self.run, self.run_many = cursor.execute, cursor.executemany
        self.now = time.time()

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        return self.run(query, values).fetchall()

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        cursor = self.run(query, values)
        return cursor.rowcount > 0 or bool(cursor.fetchall())


def format_of(database: sqlite3.Connection, path: Path) -> int:
    query = "SELECT * FROM pragma_user_version, pragma_application_id, (SELECT count(*) FROM sqlite_master)"
    version, application, tables = database.execute(query).fetchone()
    schema.refuse_newer(version, str(path))
    if application != APPLICATION_ID and (tables or version):
        raise JournalError(f"The journal {path} {_CORRUPT[1]}.", code=_CORRUPT[0])
    return int(version)


def require_journal(home: Path) -> None:
    """For what would otherwise make a new one."""
    if not (home / FILE_NAME).exists():
        raise Refusal(f"There is no journal at {home / FILE_NAME}. Name its home with --home.", code="no_journal")


def live_workers(home: Path) -> int:
    return sum(map(locks.is_held, (home / "workers").glob("*")))


def is_current(path: Path) -> bool:
    """Looks through a read-only connection, which cannot checkpoint a journal that we must not touch."""
    if not path.exists():
        return False
    with closing(connect(path, busy_timeout=LOCK_WAIT, mode="ro")) as database:
        try:
            return format_of(database, path) == schema.FORMAT_VERSION
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:  # its maker died; a writer can mend that
                return False
            raise


def prepare(path: Path, write_lock: locks.OpenLock) -> None:
    """Create the journal or bring it up to date.

    An upgrade takes as long as the journal is large. So openers wait for each other with no limit, on a lock of their
    own, and only then for the write lock, which a frozen worker may hold.
    """
    if is_current(path):
        return
    with closing(locks.OpenLock(path.with_name("upgrade.lock"))) as turn, turn.held(wait=math.inf):
        if not is_current(path):
            with write_lock.held(LOCK_WAIT):
                _upgrade(path)


def _upgrade(path: Path) -> None:
    from mcp_durable.journal.upgrade import upgrade

    if not path.exists():
        os.close(open_private(path, os.O_WRONLY))
    with closing(connect(path, busy_timeout=LOCK_WAIT)) as database:
        found = format_of(database, path)
        database.execute("PRAGMA page_size = 2048")  # a commit writes a dozen whole pages, for a few bytes of most
        database.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that pruning can give room back
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA secure_delete = ON")  # the old tables hold payloads
        database.execute("PRAGMA cache_size = -65536")
        if found:  # a file that has tables takes up `auto_vacuum` only when it is rebuilt
            database.execute("VACUUM")
        database.execute("BEGIN IMMEDIATE")
        upgrade(SqliteSql(database), "sqlite", found)
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
        database.execute("COMMIT")
    sync_folder(path.parent)
