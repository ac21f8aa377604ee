"""Copying a SQLite journal to PostgreSQL: all of it in one transaction, or none. The source is only read."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.sql import SQL, Composed, Identifier

from mcp_durable.core.errors import Refusal
from mcp_durable.journal.postgres import schema as postgres_schema
from mcp_durable.journal.postgres.address import APPLICATION, Address
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.store import LOCK_WAIT, JournalError
from mcp_durable.platform import locks

Target = psycopg.Connection[Any]
_REPORT_EVERY = 500


@dataclass(frozen=True)
class Moved:
    source: str
    target: str
    rows: dict[str, int]
    """By table."""


@dataclass(frozen=True)
class _Table:
    name: str
    columns: list[str]
    count: int

    def statement(self, template: str) -> Composed:
        return SQL(template).format(table=Identifier(self.name), columns=SQL(", ").join(map(Identifier, self.columns)))


class _Tally:
    """A count and a digest of rows that do not depend on their order."""

    def __init__(self) -> None:
        self.count = self.digest = 0

    def add(self, row: Iterable[Any]) -> None:
        hasher = hashlib.sha256()
        for value in row:
            data = value if isinstance(value, bytes) else repr(value).encode()
            hasher.update(b"%d:%d:" % (isinstance(value, bytes), len(data)))
            hasher.update(data)
        self.count += 1
        self.digest += int.from_bytes(hasher.digest())


@contextmanager
def _source(home: Path) -> Iterator[sqlite3.Connection]:
    """The journal with no worker on it, and with its write lock held so that nothing changes it meanwhile."""
    path = home / sqlite_file.FILE_NAME
    if not path.exists():
        raise Refusal(f"There is no journal at {path}. Name its home with --home.", code="no_journal")
    with ExitStack() as stack:
        lock = stack.enter_context(closing(locks.OpenLock(home / sqlite_file.LOCK_NAME)))
        stack.enter_context(lock.held(LOCK_WAIT))
        if live := sum(map(locks.is_held, (home / "workers").glob("*"))):
            raise Refusal(
                f"The journal {path} has {live} live worker(s), so nothing was copied. "
                "End them with `mcp-durable stop`, and close the clients that would start more.",
                code="workers_alive",
            )
        if not sqlite_file.is_current(path):
            raise Refusal(
                f"The journal {path} is in an older format. Run `mcp-durable prune` without durable.store, "
                "which upgrades it, and try again.",
                code="journal_too_old",
            )
        database = stack.enter_context(closing(sqlite_file.connect(path, busy_timeout=LOCK_WAIT, mode="ro")))
        database.execute("BEGIN")
        yield database


def _tables(source: sqlite3.Connection) -> list[_Table]:
    names = source.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
    return [
        _Table(
            name,
            [column for (column,) in source.execute("SELECT name FROM pragma_table_info(?)", (name,))],
            source.execute(f"SELECT count(*) FROM {Identifier(name).as_string()}").fetchone()[0],
        )
        for (name,) in names.fetchall()
    ]


def _require_empty(target: Target, tables: list[_Table], where: str) -> None:
    # Any command that merely looks at a new journal gives it a key, which nothing has used yet.
    target.execute("DELETE FROM facts WHERE name = 'digest_key'")
    there = {name for (name,) in target.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")}
    for table in tables:
        if table.name not in there:
            raise Refusal(
                f"The journal has a table, {table.name}, that is no part of its format, so nothing was copied. "
                "Drop that table, and try again.",
                code="unknown_table",
            )
        if target.execute(table.statement("SELECT 1 FROM {table} LIMIT 1")).fetchall():
            raise Refusal(
                f"The journal {where} is not empty (it has rows in {table.name}), so nothing was copied. "
                "Journals cannot be merged: use an empty database or schema.",
                code="target_not_empty",
            )


def _copy(source: sqlite3.Connection, target: Target, table: _Table, step: Callable[[], None]) -> None:
    sent, found = _Tally(), _Tally()
    select = table.statement("SELECT {columns} FROM {table}")
    with target.cursor().copy(table.statement("COPY {table} ({columns}) FROM STDIN")) as copy:
        for row in source.execute(select.as_string()):
            copy.write_row(row)
            sent.add(row)
            step()
    for row in target.cursor(binary=True).stream(select):
        found.add(row)
        step()
    if (table.count, sent.digest) != (found.count, found.digest):
        raise JournalError(
            f"The copy of {table.name} differs from the original ({found.count} rows for {table.count}), "
            "so nothing was kept. Check the database for triggers or rules of its own.",
            code="copy_differs",
        )


def move(home: Path, url: str, report: Callable[[int, int], None]) -> Moved:
    """`report(done, total)` counts each row twice: once copied, once read back."""
    address, path, done = Address(url), home / sqlite_file.FILE_NAME, 0

    def step() -> None:
        nonlocal done
        done += 1
        if done % _REPORT_EVERY == 0:
            report(done, total)

    try:
        # Under a name of its own, or a replica waiting for the lock would take it for a frozen one.
        with _source(home) as source, address.connect(f"{APPLICATION} migrate") as target, target.transaction():
            postgres_schema.lock_and_upgrade(target, address)
            tables = _tables(source)
            total = 2 * sum(table.count for table in tables)
            _require_empty(target, tables, address.description)
            for table in tables:
                _copy(source, target, table, step)
                target.execute(table.statement("ANALYZE {table}"))
            postgres_schema.continue_numbering(target)
    except psycopg.Error as error:
        raise address.explained(error) from None
    except (sqlite3.Error, OSError) as error:
        raise sqlite_file.explained(error, path) from None
    return Moved(str(path), address.description, {table.name: table.count for table in tables})
