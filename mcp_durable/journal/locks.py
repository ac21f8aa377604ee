"""What a write locks, and what it was told when it got its locks.

Order matters only within a principal's tree of envelopes. So on PostgreSQL a write locks one tree, or one name of its
own, and others run beside it. Nothing rests on a write naming enough: one that reaches further is undone, and run
again with what it lacked. On SQLite every write has the whole journal, and none of this is used.
"""

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.states import PauseReason

Locking = Call | str | None
"""A call, for its tree; a name, which for a tree is its root's id; or `None` for the whole journal."""


def tree_of(path: str) -> str:
    """The name of the lock on an envelope and its calls."""
    return path[1 : path.index("/", 1)]


def name_of(locking: Locking) -> str | None:
    return tree_of(locking.envelope_path) if isinstance(locking, Call) else locking


class NeedsLock(BaseException):
    """Ends a transaction that lacks this lock, or with `None` the whole journal's. It is no failure of the work's."""

    def __init__(self, name: str | None) -> None:
        self.name = name


class Locked(Struct):
    """The locks of one transaction, and the answers that came with them, so that an ordinary call need ask nothing.

    Only the holder of a tree's lock can change these answers, so they stay true if it notes its own changes here.
    What is not here is asked of the database.
    """

    names: frozenset[str]
    envelopes: dict[str, Envelope | None] = {}
    versions: dict[str, int] = {}
    """Of calls, by id."""
    unused_twins: set[str] = set()
    """No call has one of these and could stop a twin."""
    unused_keys: set[str] = set()
    empty_lines: set[str] = set()
    """The trees in which no call waits its turn."""
    workers: set[str] = set()
    """Rows that exist. It takes the whole journal to remove one."""

    def require(self, name: str | None) -> None:
        if name not in self.names:
            raise NeedsLock(name)

    def require_tree(self, path: str) -> None:
        """A transaction that has one tree never waits for another, so no two can wait for each other."""
        if tree_of(path) not in self.names:
            raise NeedsLock(None)

    def note_call(self, call: Call) -> None:
        self.require_tree(call.envelope_path)
        self.versions[call.id] = call.version
        self.unused_twins.discard(call.twin)
        self.unused_keys.discard(call.key or "")
        if call.pause_reason is PauseReason.BACKPRESSURE:
            self.empty_lines.clear()

    def note_envelope(self, envelope: Envelope, *, deleted: bool = False) -> None:
        self.require_tree(envelope.path)
        self.envelopes[envelope.id] = None if deleted else envelope

    def copy(self) -> "Locked":
        """To go back to if a write is undone. The sets only ever lose members, which is safe, so they are shared."""
        return replace(self, envelopes=self.envelopes.copy(), versions=self.versions.copy())
