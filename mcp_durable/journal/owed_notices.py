"""The notices that are owed to people.

A row is written by the very transaction that leaves a call in need of a person, in whatever process that runs. So no
crash comes between the two, and an ordinary call pays nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_durable.core import attention
from mcp_durable.core.attention import Need
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import Sql

_OWE = "INSERT INTO owed_notices VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_WAS_TOLD = "SELECT 1 FROM owed_notices WHERE call_id = ? AND notifier = ? AND need = ? AND due_at IS NULL"
# One that is further off than any can be was put off before the clock was set back.
_IS_DUE = "notifier = ? AND due_at IS NOT NULL AND (due_at <= ? OR due_at > ?)"
_UNTOLD = "call_id = ? AND notifier = ? AND due_at IS NOT NULL"


class OwedNotice(NamedTuple):
    """All of a call's rows that are due at one notifier."""

    call_id: str
    notifier: str
    version: int
    owed_at: float


class OwedNotices:
    def __init__(self, sql: Sql, concern: Concern) -> None:
        self._sql = sql
        self._concern = concern

    def follow(self, before: Call, call: Call, events: Sequence[Event], need: Need) -> None:
        """For a step that leaves the call with that need."""
        now, can_wait = self._sql.now, attention.may_settle_itself(call)
        is_news = attention.is_news(need, before, events)
        has_waited = attention.may_settle_itself(before) and not can_wait
        if not (is_news or has_waited):
            return
        # A call that needs a login is tried again and again, and comes back to that need each time.
        may_be_told = need is Need.LOGIN or not is_news
        due_at = now + attention.SETTLING_TIME if can_wait else now
        for notifier in call.checkpoint.notifiers:
            if not (may_be_told and self._sql.rows(_WAS_TOLD, (call.id, notifier, str(need)))):
                self._sql.run(_OWE, (call.id, notifier, str(need), call.version, now, due_at))
                self._concern.notices = self._concern.everyone = True  # another process may have that notifier

    def _due_values(self, notifier: str) -> tuple[str, float, float]:
        return notifier, self._sql.now, self._sql.now + attention.LONGEST_RETRY + 1

    def due(self, notifier: str, limit: int) -> list[OwedNotice]:
        """Oldest first."""
        columns, each = "call_id, notifier, max(version), max(owed_at)", "GROUP BY call_id, notifier ORDER BY call_id"
        query = f"SELECT {columns} FROM owed_notices WHERE {_IS_DUE} {each} LIMIT ?"
        return [OwedNotice(*row) for row in self._sql.rows(query, (*self._due_values(notifier), limit))]

    def due_in(self, notifier: str) -> float | None:
        """How long until `due` has one."""
        query = "SELECT min(due_at), max(due_at) FROM owed_notices WHERE notifier = ? AND due_at IS NOT NULL"
        [(first, last)] = self._sql.rows(query, (notifier,))
        if first is None:
            return None
        _, now, farthest = self._due_values(notifier)
        return 0 if last > farthest else max(float(first) - now, 0)

    def count(self, notifier: str) -> int:
        query = "SELECT count(DISTINCT call_id) FROM owed_notices WHERE notifier = ? AND due_at IS NOT NULL"
        return int(self._sql.rows(query, (notifier,))[0][0])

    def put_off(self, owed: OwedNotice, due_at: float) -> None:
        query = f"UPDATE owed_notices SET due_at = ? WHERE {_UNTOLD}"
        self._sql.run(query, (due_at, owed.call_id, owed.notifier))

    def mark_told(self, owed: OwedNotice, need: Need) -> None:
        """Another need that has come since it was read is still owed."""
        query = f"UPDATE owed_notices SET due_at = NULL WHERE {_UNTOLD} AND (version <= ? OR need = ?)"
        self._sql.run(query, (owed.call_id, owed.notifier, owed.version, str(need)))

    def drop(self, owed: OwedNotice) -> None:
        query = f"DELETE FROM owed_notices WHERE {_UNTOLD} AND version <= ?"
        self._sql.run(query, (owed.call_id, owed.notifier, owed.version))

    def forget(self, call_id: str) -> None:
        self._sql.run("DELETE FROM owed_notices WHERE call_id = ?", (call_id,))
