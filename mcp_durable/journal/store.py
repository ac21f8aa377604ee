"""What a database must offer the journal."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from mcp_durable.core.errors import DurableError

T = TypeVar("T")
Row = tuple[Any, ...]

LOCK_WAIT = 5.0
"""No write waits longer than this for its turn."""
LEASE = 15.0
READERS = 4
"""How many reads may run at once, each on a thread and a connection of its own."""


class JournalError(DurableError):
    """The journal cannot be read or written. A write that raises this may still, rarely, have been committed."""

    code = "journal_unavailable"


class Sql(Protocol):
    """One open transaction. Queries take `?` placeholders, in the SQL that both databases share."""

    @property
    def now(self) -> float:
        """The time on the journal's clock."""
        ...

    def run(self, query: str, values: Sequence[Any] = (), /) -> object:
        """It may be sent, and fail, as late as the commit."""
        ...

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]: ...

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        """Whether it selects or changes a row. For a statement that nearly always does.

        A write's store may say yes without waiting. If that proves wrong, nothing is committed and the work runs again.
        """
        ...


class Store(Protocol):
    """It is made with the `WriteQueue` that it serves."""

    @property
    def description(self) -> str:
        """Where the journal is, with no password in it."""
        ...

    @property
    def leases(self) -> bool:
        """Whether a worker must renew a lease to count as alive."""
        ...

    def flush_soon(self) -> None:
        """The queue has a new write. Its work runs in order, alone among all processes, and may share a commit."""
        ...

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one snapshot, off the event loop."""
        ...

    async def changed(self, timeout: float) -> bool:
        """Wait until another process may have committed since the last call; false at the timeout."""
        ...

    def size(self, sql: Sql) -> int: ...

    def damage(self, sql: Sql) -> list[str] | None: ...

    def enter(self, worker_id: str) -> None:
        """Show this process to be that worker, until it closes the store or dies."""
        ...

    def lives(self, worker_id: str, lease_until: float, now: float) -> bool: ...

    def forget(self, worker_id: str) -> None:
        """Remove what a dead worker left outside the tables."""
        ...

    async def close(self) -> None:
        """Finish queued writes, then end every thread and connection."""
        ...
