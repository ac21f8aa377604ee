"""Queries on the calls that rules' limits have counted. None reads more rows than its limit allows calls."""

from mcp_durable.journal.store import Sql

_ADD = """
    INSERT INTO limit_uses VALUES (?, ?, ?, ?)
    ON CONFLICT (counter, call_id) DO UPDATE SET used_at = excluded.used_at, kept_until = excluded.kept_until
"""
_NTH_LATEST = """
    SELECT used_at FROM limit_uses WHERE counter = ? AND used_at > ? AND used_at < ? AND call_id <> ?
    ORDER BY used_at DESC LIMIT 1 OFFSET ?
"""
_IS_UNDER_WAY = "EXISTS (SELECT 1 FROM calls WHERE id = call_id AND phase IN ('running', 'parked'))"


class LimitUses:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def nth_latest(self, counter: str, nth: int, between: tuple[float, float], besides: str) -> float | None:
        """When that call was sent, of those between the two moments. `None` if they are fewer."""
        rows = self._sql.rows(_NTH_LATEST, (counter, *between, besides, nth - 1))
        return float(rows[0][0]) if rows else None

    def count_for(self, counter: str, call_id: str, now: float, seconds: float) -> None:
        self._sql.run("DELETE FROM limit_uses WHERE counter = ? AND used_at <= ?", (counter, now - seconds))
        self._sql.run(_ADD, (counter, call_id, now, now + seconds))

    def under_way(self, counter: str) -> list[float]:
        """When each was sent."""
        rows = self._sql.rows(f"SELECT used_at FROM limit_uses WHERE counter = ? AND {_IS_UNDER_WAY}", (counter,))
        return [float(moment) for (moment,) in rows]

    def counted(self, counter: str) -> dict[str, bool]:
        """Whether each is under way, by its id."""
        rows = self._sql.rows(f"SELECT call_id, {_IS_UNDER_WAY} FROM limit_uses WHERE counter = ?", (counter,))
        return {call_id: bool(under_way) for call_id, under_way in rows}

    def count_while_under_way(self, counter: str, call_id: str, now: float) -> None:
        self._sql.run(f"DELETE FROM limit_uses WHERE counter = ? AND NOT {_IS_UNDER_WAY}", (counter,))
        self._sql.run(_ADD, (counter, call_id, now, now))

    def with_old_uses(self, moment: float, limit: int) -> list[str]:
        """The counters that still have calls which stopped counting by then. This reads the whole table."""
        query = f"SELECT counter FROM limit_uses WHERE kept_until < ? AND NOT {_IS_UNDER_WAY} GROUP BY counter LIMIT ?"
        return [counter for (counter,) in self._sql.rows(query, (moment, limit))]

    def forget(self, counter: str, before: float) -> None:
        query = f"DELETE FROM limit_uses WHERE counter = ? AND kept_until < ? AND NOT {_IS_UNDER_WAY}"
        self._sql.run(query, (counter, before))
