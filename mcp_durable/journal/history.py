"""Queries on events. Those of a call are a chain, which costs a commit less than an index does."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.events import Event
from mcp_durable.journal.store import Row, Sql

_ISSUED = "events/issued"
_NUMBERS_OF = """
    WITH RECURSIVE chain (seq) AS (
        SELECT last_event FROM calls WHERE id = ?
        UNION ALL SELECT (SELECT previous FROM events WHERE seq = chain.seq AND previous < seq) FROM chain WHERE seq > 0
    )
    SELECT seq FROM chain UNION ALL SELECT seq FROM events WHERE subject = ? AND previous IS NULL
"""
_SELECT = "SELECT seq, subject, kind, at, data FROM events"


class LoggedEvent(NamedTuple):
    seq: int
    subject: str
    event: Event


@cache
def _insert(count: int, continuing: bool) -> str:
    first = "(SELECT last_event FROM calls WHERE id = ?)" if continuing else "?"
    return f"INSERT INTO events VALUES (?, ?, ?, ?, ?, {first})" + ", (?, ?, ?, ?, ?, ?)" * (count - 1)


def _logged(rows: list[Row]) -> list[LoggedEvent]:
    return [LoggedEvent(seq, subject, Event(kind, at, jsontext.loads(data))) for seq, subject, kind, at, data in rows]


class EventRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._memo = sql.memo

    def _issued(self) -> int:
        """The highest number ever given. None is given twice, since the outboxes keep their place by it."""
        query = "SELECT (SELECT max(seq) FROM events), (SELECT value FROM facts WHERE name = ?)"
        [(highest, pruned)] = self._sql.rows(query, (_ISSUED,))
        return max(int(highest or 0), int(pruned or 0))

    def add(self, subject: str, happened: Event) -> None:
        """For a subject that is not a call."""
        seq = self._memo.latest_event = (self._memo.latest_event or self._issued()) + 1
        self._sql.run(
            _insert(1, False), (seq, subject, str(happened.kind), happened.at, jsontext.dumps(happened.data), None)
        )

    def chain(self, call_id: str, events: Sequence[Event], continuing: bool) -> int:
        """Returns the last one's number, which the call's row must then be given."""
        seq = self._memo.latest_event or self._issued()
        previous: object = call_id if continuing else 0
        values: list[object] = []
        for each in events:
            seq += 1
            values += seq, call_id, str(each.kind), each.at, jsontext.encode(each.data).decode(), previous
            previous = seq
        self._sql.run(_insert(len(events), continuing), values)
        self._memo.latest_event = seq
        return seq

    def of(self, subject: str) -> list[LoggedEvent]:
        return _logged(self._sql.rows(f"{_SELECT} WHERE seq IN ({_NUMBERS_OF}) ORDER BY seq", (subject, subject)))

    def after(self, seq: int, limit: int) -> list[LoggedEvent]:
        return _logged(self._sql.rows(f"{_SELECT} WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit)))

    def delete(self, subject: str) -> None:
        self._memo.latest_event = self._memo.latest_event or self._issued()
        keep = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self._sql.run(keep, (_ISSUED, str(self._memo.latest_event)))
        self._sql.run(f"DELETE FROM events WHERE seq IN ({_NUMBERS_OF}) AND subject = ?", (subject,) * 3)
