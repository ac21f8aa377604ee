"""Copying a SQLite journal to PostgreSQL: all of it in one transaction, or none.

The source is sealed, and otherwise only read.
"""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.sql import SQL, Composed, Identifier

from mcp_durable.core.errors import Refusal
from mcp_durable.journal import codec, continuity
from mcp_durable.journal.postgres import pooling
from mcp_durable.journal.postgres import schema as postgres_schema
from mcp_durable.journal.postgres.address import APPLICATION, Address
from mcp_durable.journal.postgres.witness import PLACE
from mcp_durable.journal.sqlite import file as sqlite_file
from mcp_durable.journal.sqlite.leaving import Leaving, leaving
from mcp_durable.journal.store import JournalError
from mcp_durable.journal.transaction import CLOCK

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
    # Any command that merely looks at a new journal gives it these, which nothing has used yet.
    target.execute("DELETE FROM facts WHERE name IN (%s, %s, %s)", (continuity.KEY, continuity.PLACE, CLOCK))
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


def _has_arrived(source: Leaving, target: Target, where: str) -> bool:
    """Whether an earlier try committed its copy, and was cut short before it could say so."""
    if source.bound_for is None:
        return False
    if source.bound_for != where:
        raise Refusal(
            f"This journal is sealed for {source.bound_for}, which may have it already, so nothing was copied. "
            "Name that database. To call that move off instead, run `mcp-durable restore --in-place`.",
            code="journal_moved",
        )
    keys = target.execute("SELECT value FROM facts WHERE name = %s", (continuity.KEY,)).fetchall()
    return keys == [(codec.encode(source.key),)]


def _settle_in(target: Target) -> None:
    """It is the same journal in a new place, and no copy."""
    [(place,)] = target.execute(PLACE).fetchall()
    target.execute("UPDATE facts SET value = %s WHERE name = %s", (codec.encode(place), continuity.PLACE))
    target.execute("DELETE FROM facts WHERE name = %s", (continuity.MOVED,))
    postgres_schema.continue_numbering(target)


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
        with leaving(home) as source, address.connect(f"{APPLICATION} migrate") as target:
            pooling.require_own_session(target, address)
            tables = _tables(source.database)
            total = 2 * sum(table.count for table in tables)
            with target.transaction():
                postgres_schema.lock_and_upgrade(target, address)
                if not _has_arrived(source, target, address.description):
                    _require_empty(target, tables, address.description)
                    for table in tables:
                        _copy(source.database, target, table, step)
                        target.execute(table.statement("ANALYZE {table}"))
                    _settle_in(target)
                    source.seal(address.description, done=False)
            source.seal(address.description, done=True)
    except psycopg.Error as error:
        raise address.explained(error) from None
    except (sqlite3.Error, OSError) as error:
        raise sqlite_file.explained(error, path) from None
    return Moved(str(path), address.description, {table.name: table.count for table in tables})
