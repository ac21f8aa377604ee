"""Queries on receipts and webhook notices, and the counts that evidence reports."""

from typing import NamedTuple

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal.codec import decode_json, encode, storable
from mcp_durable.journal.store import Sql


class ReceiptRow(NamedTuple):
    seq: int
    subject: str
    payload: str
    key_id: str
    signature: str


class NoticeRow(NamedTuple):
    event_seq: int
    due_at: float
    record: JsonObject


class ReceiptRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def insert(self, row: ReceiptRow) -> None:
        self._sql.run("INSERT INTO receipts VALUES (?, ?, ?, ?, ?)", row._replace(subject=storable(row.subject)))

    def between(self, after: int, last: int) -> list[ReceiptRow]:
        query = "SELECT seq, subject, payload, key_id, signature FROM receipts WHERE seq > ? AND seq <= ? ORDER BY seq"
        return [ReceiptRow(*row) for row in self._sql.rows(query, (after, last))]

    def delete_some(self, up_to: int) -> int:
        """The oldest. Returns how many are left up to that one."""
        [(first,)] = self._sql.rows("SELECT min(seq) FROM receipts")
        last = min((first or up_to) + 200, up_to)
        self._sql.run("DELETE FROM receipts WHERE seq <= ?", (last,))
        return up_to - last

    def payloads_of(self, subject: str) -> list[str]:
        rows = self._sql.rows("SELECT payload FROM receipts WHERE subject = ? ORDER BY seq", (storable(subject),))
        return [payload for (payload,) in rows]


class NoticeRows:
    """One receiver's."""

    def __init__(self, sql: Sql, receiver: str) -> None:
        self._sql = sql
        self._receiver = receiver

    def put(self, row: NoticeRow) -> None:
        self._sql.run(
            "INSERT INTO notices VALUES (?, ?, ?, ?) ON CONFLICT (receiver, event_seq) "
            "DO UPDATE SET due_at = excluded.due_at, record = excluded.record",
            (self._receiver, row.event_seq, row.due_at, encode(row.record)),
        )

    def remove(self, event_seq: int) -> None:
        self._sql.run("DELETE FROM notices WHERE receiver = ? AND event_seq = ?", (self._receiver, event_seq))

    def due(self, limit: int) -> list[NoticeRow]:
        """The longest overdue, in the order of their events."""
        rows = self._sql.rows(
            "SELECT event_seq, due_at, record FROM notices WHERE receiver = ? AND due_at <= ? "
            "ORDER BY due_at, event_seq LIMIT ?",
            (self._receiver, self._sql.now, limit),
        )
        return [NoticeRow(seq, due_at, decode_json(record)) for seq, due_at, record in sorted(rows)]

    def next_due(self) -> float | None:
        due_at = self._sql.rows("SELECT min(due_at) FROM notices WHERE receiver = ?", (self._receiver,))[0][0]
        return None if due_at is None else float(due_at)

    def waiting_since(self) -> float | None:
        """Of the oldest: when it first failed, or else when it fell due."""
        query = "SELECT due_at, record FROM notices WHERE receiver = ? ORDER BY event_seq LIMIT 1"
        rows = self._sql.rows(query, (self._receiver,))
        return next((float(decode_json(record).get("failing_since", due_at)) for due_at, record in rows), None)

    def remove_oldest(self, count: int) -> None:
        oldest = "SELECT event_seq FROM notices WHERE receiver = ? ORDER BY event_seq LIMIT ?"
        query = f"DELETE FROM notices WHERE receiver = ? AND event_seq IN ({oldest})"
        self._sql.run(query, (self._receiver, self._receiver, count))

    def count(self) -> int:
        return int(self._sql.rows("SELECT count(*) FROM notices WHERE receiver = ?", (self._receiver,))[0][0])
