"""Queries on calls. None reads a whole table, except where it says so, and `search/` serves a person's filters."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from mcp_durable.core.backpressure import Contender
from mcp_durable.core.calls import Call
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.workers import WorkspaceRecord
from mcp_durable.journal.call_rows import SEVERAL
from mcp_durable.journal.codec import decode_call, marks, storable
from mcp_durable.journal.filters import IN_SUBTREE, CallFilter, clause_for, fits_record, is_among_few, is_by_state_alone
from mcp_durable.journal.locks import tree_of
from mcp_durable.journal.payloads import SLOTS, PayloadQueries
from mcp_durable.journal.store import Sql
from mcp_durable.journal.twins import TwinQueries

_MOST_IN_A_LIST = 500
_PAGE = 16
_LONGEST_WRITE = 60.0
"""Calls of different principals may be numbered in another order than they were created, by less than this."""
_PAST_EVERY_SEQ = 2**62

IN_LINE = "SELECT 1 FROM calls WHERE pause_reason = 'backpressure' AND envelope_path >= ? AND envelope_path < ? LIMIT 1"

_NOTE_DELETION = "INSERT INTO search_deletions SELECT seq FROM calls WHERE id = ? ON CONFLICT DO NOTHING"

# An index of delivered calls would cost every call, for a question that is rare. So this reads back from the newest
# call to the first that is too old, and no further than a commit can wait for.
_RECENT_TWIN = """
    WITH farthest (seq) AS (SELECT max(seq) - 10000 FROM calls)
    SELECT record FROM calls
    WHERE seq > coalesce(
        (SELECT seq FROM calls WHERE seq > (SELECT seq FROM farthest) AND created_at < ? ORDER BY seq DESC LIMIT 1),
        (SELECT seq FROM farthest)
    ) AND created_at >= ? AND twin = ? AND run_id = ?
    ORDER BY seq DESC LIMIT 1
"""


def _served_by(workspaces: Sequence[WorkspaceRecord]) -> tuple[str, list[Any]]:
    """`WorkspaceRecord.serves`, of any of them, as SQL."""
    values: list[Any] = [storable(each) for workspace in workspaces for each in workspace.destinations]
    tests = [f"destination IN ({marks(values)})"]
    for workspace in workspaces:
        test = f"upstream IN ({marks(workspace.upstreams)})"
        values += workspace.upstreams
        if not workspace.any_folder:
            test += " AND (folder IS NULL OR folder = ?)"
            values.append(storable(workspace.cwd))
        tests.append(test)
    return " OR ".join(tests), values


def _work_of(owners: Sequence[str], workspaces: Sequence[WorkspaceRecord]) -> tuple[str, list[Any]]:
    served, values = _served_by(workspaces)
    return f"(owner IN ({marks(owners)}) OR (owner IS NULL AND ({served})))", [*owners, *values]


class CallQueries(PayloadQueries, TwinQueries):
    def __init__(self, sql: Sql, changed: Mapping[str, Call]) -> None:
        self._sql = sql
        self._changed = changed

    def _select(self, rest: str, values: Sequence[Any] = ()) -> list[Call]:
        return [decode_call(record) for (record,) in self._sql.rows(f"SELECT record FROM calls WHERE {rest}", values)]

    def _first(self, rest: str, values: Sequence[Any]) -> Call | None:
        return next(iter(self._select(rest, values)), None)

    # One call

    def get(self, call_id: str) -> Call | None:
        return self._changed.get(call_id) or self._first("id = ?", (storable(call_id),))

    def exists(self, call_id: str) -> bool:
        return bool(self._sql.rows("SELECT 1 FROM calls WHERE id = ?", (storable(call_id),)))

    def is_current(self, known: Call) -> bool:
        """Whether a copy from an earlier commit is still the call as it stands."""
        if (locked := self._sql.locked) and known.id in locked.versions:
            return locked.versions[known.id] == known.version
        return bool(self._sql.rows("SELECT 1 FROM calls WHERE id = ? AND version = ?", (known.id, known.version)))

    def keyed(self, key: str) -> Call | None:
        if (locked := self._sql.locked) and key in locked.unused_keys:
            return None
        return self._first("key = ?", (key,))

    def recent_twin(self, twin: str, since: float, run_id: str = "") -> Call | None:
        """The latest of that run that was created since then, even if it was delivered."""
        rows = self._sql.rows(_RECENT_TWIN, (since - _LONGEST_WRITE, since, twin, run_id))
        return decode_call(rows[0][0]) if rows else None

    def last_write(self, server_name: str, *principals: str) -> tuple[str, int] | None:
        """The id and seq of the latest write sent to a server of that name, by one of these principals or by anyone."""
        whose = f"AND principal IN ({marks(principals)})" if principals else ""
        query = f"SELECT call_id, seq FROM latest_writes WHERE server = ? {whose} ORDER BY seq DESC LIMIT 1"
        rows = self._sql.rows(query, [storable(each) for each in (server_name, *principals)])
        return (rows[0][0], rows[0][1]) if rows else None

    # Work for a worker

    def newer_than(self, versions: Mapping[str, int]) -> list[Call]:
        ids, stale = list(versions), []
        for start in range(0, len(ids), _MOST_IN_A_LIST):
            some = ids[start : start + _MOST_IN_A_LIST]
            rows = self._sql.rows(f"SELECT id, version FROM calls WHERE id IN ({marks(some)})", some)
            stale += [call_id for call_id, version in rows if version > versions[call_id]]
        return [call for call_id in stale if (call := self.get(call_id))]

    def tied_to(self, worker_id: str) -> list[Call]:
        """The calls that a worker owns, or on which it has a request waiting. Oldest first."""
        found = self._select("tied_to IN (?, ?) ORDER BY seq", (worker_id, SEVERAL))
        return [call for call in found if worker_id == call.owner or worker_id in call.requests.values()]

    def due(self, owners: Sequence[str], workspaces: Sequence[WorkspaceRecord], until: float, limit: int) -> list[Call]:
        """Due calls of these owners, and those that are nobody's and one of these workspaces serves. Soonest first."""
        theirs, values = _work_of(owners, workspaces)
        return self._select(f"due_at <= ? AND {theirs} ORDER BY due_at LIMIT ?", (until, *values, limit))

    def next_due(self, owners: Sequence[str], workspaces: Sequence[WorkspaceRecord], after: float) -> float | None:
        """When `due` next has another call."""
        theirs, values = _work_of(owners, workspaces)
        query = f"SELECT due_at FROM calls WHERE due_at > ? AND {theirs} ORDER BY due_at LIMIT 1"
        return next((float(moment) for (moment,) in self._sql.rows(query, (after, *values))), None)

    def a_timer(self, owners: Sequence[str], workspaces: Sequence[WorkspaceRecord]) -> list[Call]:
        """One of the calls that `due` will have at their set time, however far off that is."""
        theirs, values = _work_of(owners, workspaces)
        return self._select(f"due_at > 0 AND pause_reason = 'timer' AND {theirs} ORDER BY due_at LIMIT 1", values)

    def timers_apart_from(self, workspaces: Sequence[WorkspaceRecord], limit: int) -> list[Call]:
        """The calls that wait for a set time, and that none of these workspaces would send. Soonest first."""
        timers = self._select("due_at > 0 AND pause_reason = 'timer' ORDER BY due_at LIMIT ?", (limit,))
        return [call for call in timers if not any(each.serves(call) for each in workspaces)]

    def due_after(self, moment: float) -> list[Call]:
        return self._select("due_at > ?", (moment,))

    def lapsing(self, now: float, limit: int) -> list[Call]:
        """Held calls that are nobody's, and that `holds.lapse` ends or reminds of now."""
        return self._select("lapses_at <= ? AND owner IS NULL ORDER BY lapses_at LIMIT ?", (now, limit))

    def next_lapse(self) -> float | None:
        """The soonest time at which `lapsing` has a call."""
        query = "SELECT lapses_at FROM calls WHERE lapses_at IS NOT NULL AND owner IS NULL ORDER BY lapses_at LIMIT 1"
        return next((float(moment) for (moment,) in self._sql.rows(query)), None)

    def anyone_in_line(self, path: str) -> bool:
        """In the tree of that envelope."""
        tree = tree_of(path)
        if (locked := self._sql.locked) and tree in locked.empty_lines:
            return False
        return bool(self._sql.rows(IN_LINE, (f"/{tree}/", f"/{tree}0")))

    def open_within(self, within: str) -> list[Contender]:
        """The open calls of a subtree, oldest first."""
        query = "SELECT id, envelope_path, phase, pause_reason FROM calls WHERE state IN ('held', 'running')"
        rows = self._sql.rows(f"{query} AND {IN_SUBTREE} ORDER BY seq", (len(within), within))
        return [Contender(*row) for row in rows]

    # Lists and counts

    def find(self, wanted: CallFilter, limit: int = 0) -> list[Call]:
        """Newest first. A limit of 0 is all."""
        return [call for _, call in self.find_numbered(wanted, limit)]

    def find_numbered(self, wanted: CallFilter, limit: int = 0, below: int | None = None) -> list[tuple[int, Call]]:
        """With their seqs, which are lower than `below`."""
        below = below or _PAST_EVERY_SEQ
        if wanted.before:
            [(below,)] = self._sql.rows("SELECT seq FROM calls WHERE id = ?", (storable(wanted.before),)) or [(0,)]
        if is_by_state_alone(wanted):
            found = self._by_columns(wanted, below, limit)
        elif is_among_few(wanted):
            found = (each for each in self._by_columns(wanted, below, 0) if fits_record(wanted, each[1]))
        else:
            from mcp_durable.journal.search import finding

            found = finding.matches(self._sql, wanted, below)
        return list(islice(found, limit or None))

    def _by_columns(self, wanted: CallFilter, below: int, limit: int) -> Iterator[tuple[int, Call]]:
        where, values = clause_for(wanted)
        if below < _PAST_EVERY_SEQ:
            where, values = f"{where} AND seq < ?", [*values, below]
        query = f"SELECT seq, record FROM calls WHERE {where} ORDER BY seq DESC LIMIT ?"
        return ((seq, decode_call(record)) for seq, record in self._sql.rows(query, (*values, limit or 2**62)))

    def beginning_with(self, prefix: str, within: Sequence[str]) -> Iterator[Call]:
        """Those of these subtrees whose ids do, oldest first."""
        where, values = clause_for(CallFilter(within=tuple(within)))
        rest, after = f"id > ? AND id < ? AND {where} ORDER BY id LIMIT {_PAGE}", storable(prefix)
        while found := self._select(rest, (after, f"{storable(prefix)}~", *values)):
            yield from found
            after = found[-1].id

    def count(self, wanted: CallFilter) -> int:
        """By the part of the filter that tests columns."""
        where, values = clause_for(wanted)
        return int(self._sql.rows(f"SELECT count(*) FROM calls WHERE {where}", values)[0][0])

    def by_state(self) -> dict[str, int]:
        return dict(self._sql.rows("SELECT state, count(*) FROM calls GROUP BY state"))

    def by_pause_reason(self) -> dict[str, int]:
        """A held call with no reason is ready, and waits for a worker."""
        rows = self._sql.rows("SELECT pause_reason, count(*) FROM calls WHERE state = 'held' GROUP BY pause_reason")
        return {reason or "ready": int(count) for reason, count in rows}

    def oldest_by_pause_reason(self) -> dict[str, float]:
        """When each was accepted."""
        query = "SELECT pause_reason, min(created_at) FROM calls WHERE state = 'held' GROUP BY pause_reason"
        return {reason or "ready": float(moment) for reason, moment in self._sql.rows(query)}

    # Pruning

    def with_old_payloads(self, *, reads: bool, closed_before: float, limit: int) -> list[Call]:
        rest = "is_read = ? AND closed_at IS NOT NULL AND payload_bytes > 0 AND closed_at <= ?"
        return self._select(f"{rest} ORDER BY closed_at LIMIT ?", (int(reads), closed_before, limit))

    def prunable_bytes(self) -> int:
        query = "SELECT coalesce(sum(payload_bytes), 0) FROM calls WHERE closed_at IS NOT NULL AND payload_bytes > 0"
        return int(self._sql.rows(query)[0][0])

    def closed_before(self, id_below: str, moment: float, keyed: float, twinned: float, limit: int) -> list[Call]:
        """Ids begin with their time, so `id_below` keeps this off the newer part of the table."""
        old = "closed_at <= ? AND (key IS NULL OR closed_at <= ?) AND (stops_twins = 0 OR closed_at <= ?)"
        return self._select(f"id < ? AND {old} LIMIT ?", (id_below, moment, keyed, twinned, limit))

    def envelope_ids(self) -> set[str]:
        """Of every envelope that has a call beneath it. This reads the whole table."""
        paths = self._sql.rows("SELECT DISTINCT envelope_path FROM calls")
        return {envelope_id for (path,) in paths for envelope_id in ids_in(path)}

    def delete(self, call_id: str) -> None:
        """Part of `Tx.forget`, which also deletes its history."""
        self._drop_pieces(call_id, SLOTS)
        self._sql.run("DELETE FROM tool_call_ids WHERE call_id = ?", (call_id,))
        self._sql.run(_NOTE_DELETION, (call_id,))
        self._sql.run("DELETE FROM calls WHERE id = ?", (call_id,))
