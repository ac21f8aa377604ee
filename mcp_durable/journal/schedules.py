"""Queries on schedules. There are few, so each may read the whole table."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from mcp_durable.core.schedules import SET_BACK, Schedule
from mcp_durable.journal.codec import decode_as, encode, marks, storable
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import Sql

_PUT = """
    INSERT INTO schedules VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE
    SET due_at = excluded.due_at, planned_at = excluded.planned_at, record = excluded.record
"""


class ScheduleRows:
    def __init__(self, sql: Sql, concern: Concern) -> None:
        self._sql = sql
        self._concern = concern

    def _select(self, where: str, values: Sequence[Any] = ()) -> list[Schedule]:
        rows = self._sql.rows(f"SELECT record FROM schedules WHERE {where} ORDER BY name", values)
        return [decode_as(record, Schedule) for (record,) in rows]

    def get(self, name: str) -> Schedule | None:
        return next(iter(self._select("name = ?", (storable(name),))), None)

    def all(self) -> list[Schedule]:
        return self._select("1 = 1")

    def count(self) -> int:
        return int(self._sql.rows("SELECT count(*) FROM schedules")[0][0])

    def active(self, upstreams: Collection[str]) -> list[Schedule]:
        return self._select(f"due_at IS NOT NULL AND upstream IN ({marks(upstreams)})", [*upstreams])

    def due(self, upstreams: Collection[str]) -> tuple[list[Schedule], float | None]:
        """Those of these entries that a worker must look at now, and when the next one must be."""
        query = f"SELECT name, due_at, planned_at FROM schedules WHERE due_at > 0 AND upstream IN ({marks(upstreams)})"
        rows, now = self._sql.rows(query, [*upstreams]), self._sql.now
        names = [name for name, due_at, planned_at in rows if not planned_at - SET_BACK <= now < due_at]
        due = self._select(f"name IN ({marks(names)})", names) if names else []
        return due, min((float(due_at) for _, due_at, _ in rows if due_at > now), default=None)

    def put(self, schedule: Schedule) -> Schedule:
        self._changing(schedule)
        stored = replace(schedule, version=schedule.version + 1)
        row = (storable(stored.name), stored.call.upstream, stored.due_at, stored.planned_at, encode(stored))
        self._sql.run(_PUT, row)
        return stored

    def delete(self, schedule: Schedule) -> None:
        self._changing(schedule)
        self._sql.run("DELETE FROM schedules WHERE name = ?", (storable(schedule.name),))

    def _changing(self, schedule: Schedule) -> None:
        if locked := self._sql.locked:
            locked.require_tree(schedule.call.envelope_path)
        self._concern.everyone = True  # any worker may be the one to fire it, or may be staying for it
