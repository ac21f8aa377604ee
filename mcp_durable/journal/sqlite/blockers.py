"""A process that keeps the write lock for too long: naming it, and getting it to let go.

A process that was stopped in the middle of a write would block every other for as long as it stays so. SQLite cannot
take its transaction from it, so it is continued, and finishes that write in a moment.
"""

import logging
from contextlib import closing, suppress
from pathlib import Path

from mcp_durable.platform import lock_holders, locks
from mcp_durable.platform.lock_holders import LockHolder

logger = logging.getLogger(__name__)

LOCK_NAME = "journal.lock"
STALL = 1.0
"""No ordinary write holds the lock for this long."""


def holder(path: Path) -> LockHolder | None:
    """Of our own lock, or else of SQLite's, which a program such as `sqlite3` takes."""
    return lock_holders.holder_of(path.with_name(LOCK_NAME)) or lock_holders.holder_of(Path(f"{path}-shm"))


def stalling(path: Path) -> LockHolder | None:
    """Whoever holds the lock now, if no turn comes within `STALL`. It blocks meanwhile."""
    if holder(path) is None:
        return None
    with closing(locks.OpenLock(path.with_name(LOCK_NAME))) as lock, suppress(BlockingIOError), lock.held(STALL):
        return holder(path)  # whoever has SQLite's lock while we have ours is no worker
    return holder(path)


def words(found: LockHolder) -> str:
    if found.stopped:
        return f"process {found.pid} ({found.program}), which is stopped. Continue it with `kill -CONT {found.pid}`"
    return f"process {found.pid} ({found.program}). If that is stuck, `kill -KILL {found.pid}` frees the journal"


def continue_if_stopped(path: Path) -> None:
    found = lock_holders.holder_of(path.with_name(LOCK_NAME))
    if found and found.stopped:
        logger.warning("Process %d was stopped while it held the journal's lock, so it was continued.", found.pid)
        lock_holders.let_continue(found)
