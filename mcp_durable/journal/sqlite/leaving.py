"""A SQLite journal that is being moved to another store: held still while it is copied, and sealed afterwards.

It is sealed before the copy is committed, so at no moment can both be used.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from mcp_durable.core.errors import Refusal
from mcp_durable.journal import continuity, facts, history
from mcp_durable.journal.sqlite import blockers
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite.wal import WriteAheadLog
from mcp_durable.journal.sqlite.witness import FileWitness
from mcp_durable.journal.store import LOCK_WAIT
from mcp_durable.platform import locks


class Leaving:
    def __init__(self, home: Path, database: sqlite3.Connection) -> None:
        self.database = database
        self._path = home / sqlite_file.FILE_NAME
        self._witness = FileWitness(home)
        self._sql = sqlite_file.SqliteSql(database)

    @property
    def key(self) -> str:
        return str(facts.get(self._sql, continuity.KEY))

    @property
    def bound_for(self) -> str | None:
        """Where it was sealed for, if it was."""
        moved = facts.get(self._sql, continuity.MOVED)
        return str(moved["to"]) if moved else None

    def seal(self, target: str, *, done: bool) -> None:
        """It takes a number as an event does, so that the witness tells a copy from before the seal."""
        self._witness.testify(self._sql)
        self._sql.run("BEGIN IMMEDIATE")
        facts.put(self._sql, continuity.MOVED, {"to": target, "done": done})
        history.skip_to(self._sql, seq := history.highest(self._sql) + 1)
        self._sql.run("COMMIT")
        with closing(WriteAheadLog(self._path)) as log:
            log.complete_sync()
        self._witness.committed([], seq, synced=True)


@contextmanager
def leaving(home: Path) -> Iterator[Leaving]:
    """The journal with no worker on it, and with its write lock held so that nothing changes it meanwhile."""
    path = home / sqlite_file.FILE_NAME
    with ExitStack() as stack:
        lock = stack.enter_context(closing(locks.OpenLock(home / blockers.LOCK_NAME)))
        stack.enter_context(lock.held(LOCK_WAIT))
        if live := sqlite_file.live_workers(home):
            raise Refusal(
                f"The journal {path} has {live} live worker(s), so nothing was copied. "
                "End them with `mcp-durable stop`, and close the clients that would start more.",
                code="workers_alive",
            )
        database = stack.enter_context(closing(sqlite_file.connect(path, busy_timeout=LOCK_WAIT)))
        database.execute("PRAGMA synchronous = FULL")
        yield Leaving(home, database)
