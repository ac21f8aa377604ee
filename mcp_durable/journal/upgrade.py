"""Making a journal's tables, or bringing those of format 1 or 2 up to date: all that knows the earlier formats.

It runs inside one transaction that holds the write lock, so a journal is upgraded whole or not at all. Every call keeps
its place and its seal, and every event its seq. Receipts are not touched.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

from msgspec.structs import replace

from mcp_durable.core import jsontext, twins
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal import call_rows, codec, history, schema
from mcp_durable.journal.envelopes import EnvelopeRows
from mcp_durable.journal.news import Concern
from mcp_durable.journal.search import indexing
from mcp_durable.journal.store import Dialect, Row, Sql

logger = logging.getLogger(__name__)

_PAGE = 1000
_NEW_IN_FORMAT_3 = ("calls.sql", "search.sql", "sessions.sql", "notices.sql", "logins.sql", "schedules.sql")
_OLD_INDEXES = (
    "by_key",
    "by_twin",
    "by_worker",
    "by_due",
    "by_state",
    "by_label",
    "in_line",
    "in_doubt",
    "with_payloads",
)
_OLD_KEYS_ON_POSTGRES = ("calls_pkey", "calls_id_key", "payloads_pkey")

_COPY_PAYLOADS = {
    1: "INSERT INTO payloads SELECT call_id, slot, 0, body FROM old_payloads",
    # Format 2 kept a piece at place 65536 * (4 * its call's seq + its slot) + its number.
    2: """
        INSERT INTO payloads
        SELECT id, CASE place / 65536 % 4 WHEN 0 THEN 'request' WHEN 1 THEN 'answer' ELSE 'input' END,
            place % 65536, body
        FROM old_payloads JOIN calls ON seq = place / 65536 / 4
    """,
}
_HIGHEST_SEQ_OF_FORMAT_1 = {
    "sqlite": "SELECT seq FROM sqlite_sequence WHERE name = 'events'",
    "postgres": "SELECT last_value FROM events_seq_seq WHERE is_called",
}
_COPY_LATEST_WRITE = """
    INSERT INTO latest_writes VALUES (?, ?, ?, ?)
    ON CONFLICT (server, principal) DO UPDATE SET call_id = excluded.call_id, seq = excluded.seq
"""


class BulkSql(Sql, Protocol):
    def run_many(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...


def upgrade(sql: BulkSql, dialect: Dialect, found: int) -> None:
    """`found` is the journal's format version, or 0 for a new one."""
    if found == 0:
        _create(sql, dialect, "common.sql", *_NEW_IN_FORMAT_3)
        return
    logger.info("Upgrading the journal from format %d to %d", found, schema.FORMAT_VERSION)
    stored_key = sql.rows("SELECT value FROM facts WHERE name = 'digest_key'")
    key = bytes.fromhex(codec.decode_json(stored_key[0][0])) if stored_key else b""
    _set_aside(sql, dialect)
    _create(sql, dialect, *_NEW_IN_FORMAT_3)
    writes = _latest_writes(sql)
    _copy_events(sql, key)
    server_names = _copy_calls(sql, key)
    for upstream, *write in writes:
        if upstream in server_names:  # or no call is left that it could matter to
            sql.run(_COPY_LATEST_WRITE, (codec.storable(server_names[upstream]), *write))
    sql.run(_COPY_PAYLOADS[found])
    if found == 1:
        for (highest,) in sql.rows(_HIGHEST_SEQ_OF_FORMAT_1[dialect]):
            sql.run("INSERT INTO facts VALUES (?, ?)", (history.HIGHEST_PRUNED, str(highest)))
    for table in ("old_calls", "old_payloads", "events", "last_writes"):
        sql.run(f"DROP TABLE {table}")
    if (latest := history.latest(sql)) > indexing.MOST_BEHIND:
        while batch := indexing.prepare(sql, latest):
            indexing.commit(sql, batch)


def _create(sql: Sql, dialect: Dialect, *files: str) -> None:
    for statement in schema.statements(dialect, *files):
        sql.run(statement)


def _set_aside(sql: Sql, dialect: Dialect) -> None:
    """Free the names that format 3 uses."""
    for index in _OLD_INDEXES:
        sql.run(f"DROP INDEX IF EXISTS calls_{index}")
    for table in ("calls", "payloads"):
        sql.run(f"ALTER TABLE {table} RENAME TO old_{table}")
    if dialect == "postgres":
        for index in _OLD_KEYS_ON_POSTGRES:
            sql.run(f"ALTER INDEX IF EXISTS {index} RENAME TO old_{index}")


def _pages(sql: Sql, table: str, columns: str) -> Iterator[list[Row]]:
    """Each is deleted once it is copied, so that SQLite can put the next copies in its room."""
    after = 0
    while rows := sql.rows(f"SELECT seq, {columns} FROM {table} WHERE seq > ? ORDER BY seq LIMIT ?", (after, _PAGE)):
        yield rows
        after = rows[-1][0]
        sql.run(f"DELETE FROM {table} WHERE seq BETWEEN ? AND ?", (rows[0][0], after))


def _with_new_twin(call: JsonObject, key: bytes) -> JsonObject:
    """Twins now go by the server's name, where they went by its catalog entry. An undo is still nobody's twin."""
    if call.get("compensates"):
        return call
    principal, server, tool, digest = (
        call.get(name, "") for name in ("principal", "server", "tool", "arguments_digest")
    )
    return {**call, "twin": twins.twin_digest(principal, server, tool, digest, key)}


def _flat_event(kind: str, at: float, stored: str, key: bytes) -> JsonObject:
    try:
        data = dict(codec.decode_json(stored))
    except (ValueError, TypeError):  # it stays as it is, and reads as `Unreadable`
        return {"kind": "damaged", "at": at, "was": kind, "data": stored}
    if kind == "accepted":
        data = {"call": _with_new_twin(data, key)}
    for name in ("code", "error_code"):
        if isinstance(data.get(name), bool):  # an upstream's `true` was taken for a number
            data[name] = int(data[name])
    return {"kind": kind, "at": at, **data}


def _copy_events(sql: BulkSql, key: bytes) -> None:
    """Each becomes a step of its own."""
    insert = f"INSERT INTO history VALUES (?, ?, {history.NEXT_NUMBER}, ?, NULL, NULL)"
    for page in _pages(sql, "events", "subject, kind, at, data"):
        steps = [
            (seq, subject, subject, codec.encode([_flat_event(kind, at, data, key)]))
            for seq, subject, kind, at, data in page
        ]
        sql.run_many(insert, steps)


def _copy_calls(sql: BulkSql, key: bytes) -> dict[str, str]:
    """Returns the name of each upstream's server."""
    insert = f"INSERT INTO calls (seq, {', '.join(call_rows.COLUMNS)}) VALUES (?, {codec.marks(call_rows.COLUMNS)})"
    envelopes = EnvelopeRows(sql, Concern())
    counting = [envelope for envelope in envelopes.subtree() if envelope.last_twin and not envelope.ended_at]
    new_twins = {envelope.last_twin: envelope.last_twin for envelope in counting}
    server_names = {}
    for page in _pages(sql, "old_calls", "record"):
        rows = []
        for seq, record in page:
            old = codec.decode_call(record)
            call = replace(old, twin=_with_new_twin(jsontext.to_plain(old), key)["twin"])
            rows.append((seq, *call_rows.values(call)))
            server_names[call.upstream] = call.server
            if old.twin in new_twins:
                new_twins[old.twin] = call.twin
        sql.run_many(insert, rows)
    for envelope in counting:  # so that `max_identical` counts on
        envelopes.update(replace(envelope, last_twin=new_twins[envelope.last_twin]))
    return server_names


def _latest_writes(sql: Sql) -> list[Row]:
    """Oldest first, each with the seq of the last event up to its moment. Its own call may have been pruned."""
    sql.run("CREATE INDEX events_by_time ON events (at, seq)")
    query = "SELECT seq FROM events WHERE at <= ? ORDER BY at DESC, seq DESC LIMIT 1"
    writes = []
    for *write, at in sql.rows("SELECT upstream, principal, call_id, at FROM last_writes ORDER BY at"):
        [(seq,)] = sql.rows(query, (at,)) or [(0,)]
        writes.append((*write, seq))
    sql.run("DROP INDEX events_by_time")
    return writes
