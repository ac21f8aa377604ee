"""Queries on runs, their attempts and tool-call ids. Those that admit a call cost no more in a long run."""

from collections.abc import Iterator

from mcp_durable.core.calls import Call
from mcp_durable.journal.codec import decode_call, storable
from mcp_durable.journal.store import Sql

_PAGE = 16

_WITH_ID = """
    SELECT record FROM tool_call_ids JOIN calls ON id = call_id
    WHERE tool_call_ids.tool_call_id = ? AND envelope_id = ? AND tool_call_ids.twin {}
"""
_REACH = """
    INSERT INTO attempt_places VALUES (?, ?, ?, ?)
    ON CONFLICT (run_id, attempt, twin) DO UPDATE SET reached = excluded.reached
    WHERE excluded.reached > attempt_places.reached
"""
_OF_RUN = "FROM calls WHERE run_id = ? AND twin = ? AND ordinal IS NOT NULL"


class RunQueries:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def _calls(self, query: str, *values: object) -> list[Call]:
        return [decode_call(record) for (record,) in self._sql.rows(query, values)]

    # Tool-call ids

    def add_id(self, tool_call_id: str, envelope_id: str, call: Call) -> None:
        """A request under that envelope has given the call this id."""
        values = (call.id, storable(tool_call_id), envelope_id, call.twin)
        self._sql.run("INSERT INTO tool_call_ids VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values)

    def pass_ids_on(self, call: Call, successor: Call) -> None:
        select = "SELECT ?, tool_call_id, envelope_id, twin FROM tool_call_ids WHERE call_id = ?"
        self._sql.run(f"INSERT INTO tool_call_ids {select} ON CONFLICT DO NOTHING", (successor.id, call.id))

    def with_id(self, tool_call_id: str, envelope_id: str, twin: str) -> Call | None:
        """The latest."""
        query = _WITH_ID.format("= ? ORDER BY seq DESC LIMIT 1")
        return next(iter(self._calls(query, storable(tool_call_id), envelope_id, twin)), None)

    def others_with_id(self, tool_call_id: str, envelope_id: str, twin: str) -> list[Call]:
        """A few that have another tool or other arguments."""
        return self._calls(_WITH_ID.format(f"<> ? LIMIT {_PAGE}"), storable(tool_call_id), envelope_id, twin)

    # Attempts

    def knows_attempt(self, run_id: str, attempt: str) -> bool:
        query = "SELECT 1 FROM attempt_places WHERE run_id = ? AND attempt = ? LIMIT 1"
        return bool(self._sql.rows(query, (run_id, storable(attempt))))

    def reached(self, run_id: str, attempt: str, twin: str) -> int:
        """The ordinal of the last of these equal writes that the attempt has made, or 0."""
        query = "SELECT reached FROM attempt_places WHERE run_id = ? AND attempt = ? AND twin = ?"
        return max((int(reached) for (reached,) in self._sql.rows(query, (run_id, storable(attempt), twin))), default=0)

    def reach(self, run_id: str, attempt: str, twin: str, ordinal: int) -> None:
        self._sql.run(_REACH, (run_id, storable(attempt), twin, ordinal))

    def last_ordinal(self, run_id: str, twin: str) -> int:
        return int(self._sql.rows(f"SELECT coalesce(max(ordinal), 0) {_OF_RUN}", (run_id, twin))[0][0])

    def writes_after(self, run_id: str, twin: str, ordinal: int) -> Iterator[Call]:
        """A run's equal writes, in order. One that was run again is followed by its successor."""
        query = f"SELECT record {_OF_RUN} AND ordinal = (SELECT min(ordinal) {_OF_RUN} AND ordinal > ?) ORDER BY seq"
        while found := self._calls(query, run_id, twin, run_id, twin, ordinal):
            yield from found
            ordinal = found[0].ordinal or 0

    # Runs

    def named(self, name: str) -> list[str]:
        """The ids of the runs of that name. This reads each of their calls."""
        rows = self._sql.rows("SELECT DISTINCT run_id FROM calls WHERE run = ? AND run_id <> ''", (storable(name),))
        return sorted(run_id for (run_id,) in rows)

    def has_calls(self, run_id: str, name: str) -> bool:
        query = "SELECT 1 FROM calls WHERE run = ? AND run_id = ? LIMIT 1"
        return bool(self._sql.rows(query, (storable(name), run_id)))

    def latest_call(self, run_id: str, name: str) -> Call | None:
        query = "SELECT record FROM calls WHERE run = ? AND run_id = ? ORDER BY seq DESC LIMIT 1"
        return next(iter(self._calls(query, storable(name), run_id)), None)

    def forget_attempts(self, run_id: str) -> None:
        self._sql.run("DELETE FROM attempt_places WHERE run_id = ?", (run_id,))
