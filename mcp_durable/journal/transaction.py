"""A transaction, as the layers above see it."""

from functools import cache
from typing import Any, NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, apply
from mcp_durable.journal.call_rows import CallRows, storable
from mcp_durable.journal.envelope_rows import EnvelopeRows
from mcp_durable.journal.store import Sql, Store
from mcp_durable.journal.worker_rows import WorkerRows


class LoggedEvent(NamedTuple):
    seq: int
    subject: str
    event: Event


@cache
def _insert_events(count: int) -> str:
    return f"INSERT INTO events (subject, kind, at, data) VALUES {', '.join(['(?, ?, ?, ?)'] * count)}"


class Tx:
    def __init__(self, sql: Sql, store: Store, key: bytes) -> None:
        self.sql = sql
        self.now = sql.now
        self.key = key
        """The journal's secret, for keyed digests."""
        self.calls = CallRows(sql)
        self.envelopes = EnvelopeRows(sql)
        self.workers = WorkerRows(sql, store)
        self.leases = store.leases
        self.changed: dict[str, Call] = {}

    def record(self, call: Call, *events: Event) -> Call:
        """Append events to a call that was read in this transaction, and store what they make of it."""
        before = call
        for each in events:
            call = apply(call, each)
        self.append(call.id, *events)
        if before.version:
            self.calls.update(before, call)
        else:
            self.calls.insert(call)
        self.changed[call.id] = call
        return call

    def append(self, subject: str, *events: Event) -> None:
        values: list[object] = []
        for each in events:
            values += subject, str(each.kind), each.at, jsontext.encode(each.data).decode()
        self.sql.run(_insert_events(len(events)), values)

    def _events(self, rest: str, *values: Any) -> list[LoggedEvent]:
        rows = self.sql.rows(f"SELECT seq, subject, kind, at, data FROM events WHERE {rest}", values)
        return [
            LoggedEvent(seq, subject, Event(kind, at, jsontext.loads(data))) for seq, subject, kind, at, data in rows
        ]

    def events_of(self, subject: str) -> list[LoggedEvent]:
        return self._events("subject = ? ORDER BY seq", subject)

    def events_after(self, seq: int, limit: int) -> list[LoggedEvent]:
        return self._events("seq > ? ORDER BY seq LIMIT ?", seq, limit)

    def fact(self, name: str) -> Any:
        rows = self.sql.rows("SELECT value FROM facts WHERE name = ?", (storable(name),))
        return jsontext.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: Any) -> None:
        query = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self.sql.run(query, (storable(name), jsontext.dumps(value)))

    def drop_fact(self, name: str) -> None:
        self.sql.run("DELETE FROM facts WHERE name = ?", (storable(name),))

    def facts_under(self, prefix: str) -> dict[str, Any]:
        """The facts named `prefix/…`, by the rest of their names."""
        rows = self.sql.rows("SELECT name, value FROM facts WHERE name >= ? AND name < ?", (f"{prefix}/", f"{prefix}0"))
        return {name[len(prefix) + 1 :]: jsontext.loads(value) for name, value in rows}
