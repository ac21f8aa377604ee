"""A transaction, as the layers above see it."""

from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, apply
from mcp_durable.journal.browsing import Browsing
from mcp_durable.journal.calls import CallRows, storable
from mcp_durable.journal.envelopes import EnvelopeRows
from mcp_durable.journal.evidence import NoticeRows, ReceiptRows
from mcp_durable.journal.history import EventRows, LoggedEvent
from mcp_durable.journal.store import Sql, Store
from mcp_durable.journal.workers import WorkerRows


class Tx:
    def __init__(self, sql: Sql, store: Store, key: bytes) -> None:
        self.sql = sql
        self.now = sql.now
        self.key = key
        """The journal's secret, for keyed digests."""
        self.calls = CallRows(sql)
        self.envelopes = EnvelopeRows(sql)
        self._events = EventRows(sql)
        self.workers = WorkerRows(sql, store)
        self.leases = store.leases
        self.changed: dict[str, Call] = {}

    @property
    def receipts(self) -> ReceiptRows:
        return ReceiptRows(self.sql)

    def notices(self, receiver: str) -> NoticeRows:
        return NoticeRows(self.sql, receiver)

    @property
    def browse(self) -> Browsing:
        return Browsing(self.sql)

    def latest_event(self) -> int:
        return int(self.sql.rows("SELECT coalesce(max(seq), 0) FROM events")[0][0])

    def record(self, call: Call, *events: Event) -> Call:
        """Append events to a call that was read in this transaction, and store what they make of it."""
        before = call
        for each in events:
            call = apply(call, each)
        if before.version:
            self.calls.update(before, call, self._events.chain(call.id, events, True))
        else:
            self.calls.insert(call, self._events.chain(call.id, events, False))
        self.changed[call.id] = call
        return call

    def forget(self, call_id: str) -> None:
        """Delete a call, with its events and payloads."""
        self._events.delete(call_id)
        self.calls.delete(call_id)

    def append(self, subject: str, happened: Event) -> None:
        """For an envelope, a connection or an upstream."""
        self._events.add(subject, happened)

    def events_of(self, subject: str) -> list[LoggedEvent]:
        return self._events.of(storable(subject))

    def events_after(self, seq: int, limit: int) -> list[LoggedEvent]:
        return self._events.after(seq, limit)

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
