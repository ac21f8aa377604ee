"""Opening a SQLite journal, and saying what is wrong with one."""

import errno
import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mcp_durable.journal import migrations
from mcp_durable.journal.store import LOCK_WAIT, JournalError

_APPLICATION_ID = 0x4D435044

_LOCKED = (
    "journal_locked",
    f"is locked by another process (waited {LOCK_WAIT:g}s). See `mcp-durable status`",
)
_FULL = ("journal_full", "cannot grow: the disk is full. Free some space")
_READ_ONLY = (
    "journal_read_only",
    "is read-only or cannot be opened. Check its permissions, or use another --home",
)
_CORRUPT = (
    "journal_corrupt",
    "is corrupt, or is not a journal. It was left untouched: restore it from a backup, or move it aside to start anew",
)
_CAUSES = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY,
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_NOTADB: _CORRUPT,
    sqlite3.SQLITE_IOERR: ("journal_unavailable", "cannot be written: the disk is full or failing"),
}
_OS_CAUSES = {errno.EAGAIN: _LOCKED, errno.ENOSPC: _FULL, errno.EDQUOT: _FULL}


def explained(error: sqlite3.Error | OSError | JournalError, path: Path) -> JournalError:
    if isinstance(error, JournalError):
        return JournalError(error.message, code=error.code)
    if isinstance(error, OSError):
        code, words = _OS_CAUSES.get(error.errno or 0, _READ_ONLY)
    else:
        code, words = _CAUSES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, (JournalError.code, "failed"))
    return JournalError(f"The journal {path} {words} ({error}).", code=code)


def is_busy(error: Exception) -> bool:
    return isinstance(error, BlockingIOError) or getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def connect(path: Path, *, busy_timeout: float, mode: str = "rw") -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=busy_timeout,
        isolation_level=None,
        check_same_thread=False,
    )


@contextmanager
def write_lock(descriptor: int, wait: float = LOCK_WAIT) -> Iterator[None]:
    """Blocking, for opening and closing."""
    give_up = time.monotonic() + wait
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > give_up:
                raise
            time.sleep(0.002)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _version(database: sqlite3.Connection, path: Path) -> int:
    query = "SELECT * FROM pragma_user_version, pragma_application_id, (SELECT count(*) FROM sqlite_master)"
    version, application, tables = database.execute(query).fetchone()
    migrations.refuse_newer(version, str(path))
    if application != _APPLICATION_ID and (tables or version):
        raise JournalError(f"The journal {path} {_CORRUPT[1]}.", code=_CORRUPT[0])
    return int(version)


def is_current(path: Path) -> bool:
    """Looks through a read-only connection, which cannot checkpoint a journal that we must not touch."""
    if not path.exists():
        return False
    with closing(connect(path, busy_timeout=LOCK_WAIT, mode="ro")) as database:
        try:
            return _version(database, path) == migrations.FORMAT_VERSION
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:  # its maker died; a writer can mend that
                return False
            raise


def prepare(path: Path, lock: int) -> None:
    """Create the journal or bring it up to date."""
    if is_current(path):
        return
    with write_lock(lock):
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with closing(connect(path, busy_timeout=LOCK_WAIT)) as database:
            found = _version(database, path)
            database.execute("PRAGMA page_size = 2048")  # a commit writes a dozen whole pages, for a few bytes of most
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA secure_delete = ON")  # a step may copy payloads
            steps = "\n".join(migrations.scripts("sqlite", found))
            database.executescript(
                f"BEGIN IMMEDIATE; {steps} PRAGMA application_id = {_APPLICATION_ID};"
                f"PRAGMA user_version = {migrations.FORMAT_VERSION}; COMMIT;"
            )
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
