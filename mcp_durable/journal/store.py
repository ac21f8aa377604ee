"""What a database must offer the journal."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, TypeVar, runtime_checkable

from mcp_durable.core.continuity import Sighting, Testimony
from mcp_durable.core.errors import DurableError
from mcp_durable.journal.locks import Locked
from mcp_durable.journal.news import News
from mcp_durable.platform.lock_holders import LockHolder

T = TypeVar("T")
Row = tuple[Any, ...]
Dialect = Literal["sqlite", "postgres"]

LOCK_WAIT = 5.0
"""No write waits longer than this for its turn."""
LEASE = 15.0
READERS = 4
"""How many reads may run at once, each on a thread and a connection of its own."""
REPLACED = "journal_replaced"
"""The code of the one fault that never passes."""


class JournalError(DurableError):
    """The journal cannot be read or written. A write that raises this may still, rarely, have been committed."""

    code = "journal_unavailable"


class DiskFull(JournalError):
    """The disk is full, or may be."""

    code = "journal_full"


class Sql(Protocol):
    """One open transaction. Queries take `?` placeholders, in the SQL that both databases share."""

    @property
    def now(self) -> float:
        """The time on the journal's clock."""
        ...

    @property
    def dialect(self) -> Dialect: ...

    @property
    def horizon(self) -> int:
        """No event up to this seq can still appear. Beyond it, one may be committed after a later one."""
        ...

    @property
    def locked(self) -> Locked | None:
        """`None` if it has the whole journal, or is a snapshot."""
        ...

    def run(self, query: str, values: Sequence[Any] = (), /) -> object:
        """It may be sent, and fail, as late as the commit."""
        ...

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]: ...

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        """Whether it selects or changes a row."""
        ...


class Witness(Protocol):
    """What shows, from outside its tables, whether a journal is the one that was last written to."""

    def testify(self, sql: Sql) -> Testimony: ...

    def begin(self, sql: Sql, key: str) -> str:
        """Stand for the journal that has this secret, from now on. Returns its place."""
        ...

    def sightings(self, after: int) -> list[Sighting]:
        """The writes that it remembers from after that event, oldest first."""
        ...

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        """Drop what it remembers of calls that were pruned. `is_gone` takes a call's id."""
        ...


@runtime_checkable
class HasPassword(Protocol):
    def take_password(self, url: str) -> None:
        """For the connections that it makes from now on. Raises `ConfigError`."""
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

    @property
    def witness(self) -> Witness: ...

    @property
    def news(self) -> News: ...

    def flush_soon(self) -> None:
        """The queue has a new write. It keeps its order, has what it locks to itself, and may share a commit."""
        ...

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one snapshot, off the event loop."""
        ...

    async def look_up(self, work: Callable[[Sql], T]) -> T:
        """Like `read`, but perhaps on no one snapshot, and more than once."""
        ...

    def glance(self, work: Callable[[Sql], T]) -> T | None:
        """Run `work` on one snapshot, at once. `None` if that would take a wait, or if the work tries to write."""
        ...

    def size(self, sql: Sql) -> int: ...

    def damage(self, sql: Sql) -> list[str] | None: ...

    def stalled_by(self) -> LockHolder | None:
        """The process that keeps everyone from writing, if one is known to. It may block for a second."""
        ...

    def has_room_for(self, size: int) -> bool:
        """Whether that many bytes would leave plenty, as far as can be told."""
        ...

    def spare_room(self) -> bool:
        """If the disk is full, free enough for a small write that cannot wait. Whether it did."""
        ...

    def pruning(self) -> AbstractAsyncContextManager[None]:
        """Makes room to delete in, even on a full disk. Afterwards it gives back the room that was freed."""
        ...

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
