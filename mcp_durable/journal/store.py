"""What a database must offer the journal."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from mcp_durable.core.errors import DurableError
from mcp_durable.journal.memo import Memo

T = TypeVar("T")
Row = tuple[Any, ...]

LOCK_WAIT = 5.0
"""No write waits longer than this for its turn."""
LEASE = 15.0


class JournalError(DurableError):
    """The journal cannot be read or written. A write that raises this may still, rarely, have been committed."""

    code = "journal_unavailable"


class Sql(Protocol):
    """One open transaction. Queries take `?` placeholders, in the SQL that both databases share."""

    @property
    def now(self) -> float:
        """The time on the journal's clock."""
        ...

    @property
    def memo(self) -> Memo:
        """The store empties it whenever it may no longer be true."""
        ...

    def run(self, query: str, values: Sequence[Any] = (), /) -> object: ...

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]: ...


class Write(Protocol):
    """Work that waits for its commit."""

    sync: bool
    """The commit must be on disk before `finish`."""
    patient: bool
    """Nobody waits for it, so it may wait a moment to share the commit of the next write."""
    queued_at: float
    """On the monotonic clock."""
    error: Exception | None
    """Set by the store: why the work, or its commit, failed."""

    def run(self, sql: Sql) -> None:
        """An exception undoes this work alone. It may run on another thread, and again if it was not committed."""
        ...

    def finish(self) -> None:
        """Called once, on the event loop, before any later batch runs."""
        ...


class Store(Protocol):
    @property
    def description(self) -> str:
        """Where the journal is, with no password in it."""
        ...

    @property
    def leases(self) -> bool:
        """Whether a worker must renew a lease to count as alive."""
        ...

    def write(self, write: Write) -> None:
        """Queue it now. Queued work runs in order, alone among all processes, and may share a commit."""
        ...

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one snapshot, off the event loop."""
        ...

    async def changed(self, timeout: float) -> bool:
        """Wait until another process may have committed since the last call; false at the timeout."""
        ...

    def enter(self, worker_id: str) -> None:
        """Show this process to be that worker, until it closes the store or dies."""
        ...

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool: ...

    def forget(self, worker_id: str) -> None:
        """Remove what a dead worker left outside the tables."""
        ...

    async def close(self) -> None:
        """Finish queued writes, then let go."""
        ...
