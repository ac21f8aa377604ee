"""The journal: one interface over SQLite and PostgreSQL. No SQL is written outside this package.

Work on it is a plain function of a transaction, written once for both stores. A write has what it locks to itself,
across processes, so such a function sees no concurrent change there. `locks` says what that covers.
"""

from mcp_durable.journal.evidence import NoticeRow, NoticeRows, ReceiptRow
from mcp_durable.journal.filters import CallFilter
from mcp_durable.journal.history import LoggedEvent
from mcp_durable.journal.journal import Journal, is_embedded
from mcp_durable.journal.locks import Locking, tree_of
from mcp_durable.journal.owed_notices import OwedNotice
from mcp_durable.journal.payloads import Payload, Slot
from mcp_durable.journal.queue import Commit
from mcp_durable.journal.sessions import CopyRow, LetterRow, SessionRow
from mcp_durable.journal.store import LEASE, REPLACED, DiskFull, JournalError
from mcp_durable.journal.transaction import NewCall, Tx
from mcp_durable.journal.workers import TreePing, WorkerRow

__all__ = [
    "LEASE",
    "REPLACED",
    "CallFilter",
    "Commit",
    "CopyRow",
    "DiskFull",
    "Journal",
    "JournalError",
    "LetterRow",
    "Locking",
    "LoggedEvent",
    "NewCall",
    "NoticeRow",
    "NoticeRows",
    "OwedNotice",
    "Payload",
    "ReceiptRow",
    "SessionRow",
    "Slot",
    "TreePing",
    "Tx",
    "WorkerRow",
    "is_embedded",
    "tree_of",
]
