"""What a database must offer the journal."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from mcp_durable.core.errors import DurableError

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

    def run(self, query: str, values: Sequence[Any] = (), /) -> None: ...

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]: ...


class Store(Protocol):
    @property
    def description(self) -> str:
        """Where the journal is, with no password in it."""
        ...

    @property
    def leases(self) -> bool:
        """Whether a worker must renew a lease to count as alive."""
        ...

    def write(self, work: Callable[[Sql], T], *, sync: bool) -> asyncio.Future[T]:
        """Queue `work` now. Queued work runs in order, alone among all processes, and may share a commit.

        An exception from `work` undoes that work alone. It may run on another thread, and again if its commit is
        known to have failed. With `sync` the commit is on disk before the future is done. Cancelling the future
        does not stop the work.
        """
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
