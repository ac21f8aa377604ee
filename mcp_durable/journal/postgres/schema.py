"""Creating a PostgreSQL journal, or bringing it up to date. A journal is one schema."""

from typing import Any

import psycopg

from mcp_durable.journal import migrations
from mcp_durable.journal.postgres.address import Address
from mcp_durable.journal.store import LOCK_WAIT, JournalError, Row

LOCK_CLASS = 0x4D435044
"""With the schema's number, the key of the advisory lock that every write holds."""

# Only the first schema of the search path counts, so that a journal further along is never mistaken for ours.
PIN_SCHEMA = """
    SELECT oid::int, current_setting('server_encoding'), set_config('search_path', quote_ident(nspname), false)
    FROM pg_namespace WHERE nspname = current_schema()
"""

# Every commit is synced, asked for or not. A worker outlives a crash of the database, and would wait for ever on a
# call that the crash took back. A stronger setting of the server's, such as `remote_apply`, stays.
ALWAYS_SYNC = """
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""

OWN_TABLES = ("journal_format", "journal_writers")
_OWN_TABLES = """
    CREATE TABLE journal_format (version INTEGER NOT NULL);
    INSERT INTO journal_format VALUES (0);
    -- Each process's latest commit, by which it recognises one whose answer it never got.
    CREATE TABLE journal_writers (id TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL);
"""


def pinned(rows: list[Row], address: Address) -> int:
    """The schema's number, from the answer to `PIN_SCHEMA`."""
    if not rows:
        problem = "has no schema: its search_path names none that exists and is open to this role. Create it"
    elif rows[0][1] not in ("UTF8", "SQL_ASCII"):
        problem = f"is in a {rows[0][1]} database, which cannot hold all text. Use one with ENCODING 'UTF8'"
    else:
        return int(rows[0][0])
    raise JournalError(f"The journal {address.description} {problem}.")


def _version(database: psycopg.Connection[Any], address: Address) -> int | None:
    exists = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'journal_format'"
    if not database.execute(exists).fetchall():
        return None
    [(found,)] = database.execute("SELECT coalesce(max(version), 0) FROM journal_format").fetchall()
    migrations.refuse_newer(found, address.description)
    return int(found)


def lock_and_upgrade(database: psycopg.Connection[Any], address: Address) -> None:
    """As the first step of a transaction. Replicas that start together take turns, and the later ones do nothing."""
    database.execute(f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT}s'")
    database.execute(ALWAYS_SYNC)
    schema = pinned(database.execute(PIN_SCHEMA).fetchall(), address)
    database.execute("SELECT pg_advisory_xact_lock(%s::int, %s::int)", (LOCK_CLASS, schema))
    found = _version(database, address)
    if found is None:
        database.execute(_OWN_TABLES)
    if found != migrations.FORMAT_VERSION:
        for script in migrations.scripts("postgres", found or 0):
            database.execute(script.encode())
        database.execute("UPDATE journal_format SET version = %s", (migrations.FORMAT_VERSION,))


def prepare(address: Address) -> None:
    """Takes no lock when the journal is up to date, so that one which is busy or read-only can still be read."""
    with address.connect() as database:
        database.execute(f"SET statement_timeout = '{LOCK_WAIT}s'")
        pinned(database.execute(PIN_SCHEMA).fetchall(), address)
        if _version(database, address) != migrations.FORMAT_VERSION:
            database.execute("SET statement_timeout = '10min'")
            with database.transaction():
                lock_and_upgrade(database, address)
