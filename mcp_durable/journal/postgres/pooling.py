"""Refusing a pooler that gives a connection's statements to different sessions, as PgBouncer in transaction mode does.

The journal keeps its schema, its prepared statements and `synchronous_commit` in the session, and listens there.
"""

from typing import Any

import psycopg

from mcp_durable.journal.postgres.address import Address
from mcp_durable.journal.store import JournalError

# Uneven, so that a pooler which takes its sessions in turn gives itself away too.
_TURNS = (0, 1, 1, 0, 0, 0, 1, 0, 1, 1, 1, 0)


def _session(database: psycopg.Connection[Any]) -> int:
    [(pid,)] = database.execute("SELECT pg_backend_pid()", prepare=False).fetchall()
    return int(pid)


def require_own_session(database: psycopg.Connection[Any], address: Address) -> None:
    """Before anything is set on it, which the pooler would pass on to other programs."""
    if _session(database) == database.info.backend_pid:  # a pooler makes up the pid that it greets a client with
        return
    with address.connect() as other:
        seen = {(turn, _session((database, other)[turn])) for turn in _TURNS}
    if len(seen) != 2 or len({pid for _, pid in seen}) != 2:
        raise JournalError(
            f"The journal {address.description} is behind a pooler that shares sessions between connections, such as "
            "PgBouncer in transaction mode. Nothing was changed. Set pool_mode = session for this database, or point "
            "durable.store at PostgreSQL itself.",
            code="journal_pooled",
        )
