"""Queries on calls and their payloads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress
from operator import ne
from typing import Any, Literal

from mcp_durable.core import jsontext, twins
from mcp_durable.core.calls import Call
from mcp_durable.core.gate import Contender
from mcp_durable.core.states import OPEN, STATE_OF, PauseReason
from mcp_durable.journal.store import Sql

Slot = Literal["request", "answer", "input"]
_SLOTS = {"request": 0, "answer": 1, "input": 2}
_PIECE = 2**20  # a database copies a value twice on its way in, which for a large one takes fresh memory
_PLACE = "(SELECT 65536 * (4 * seq + ?) FROM calls WHERE id = ?)"
_PIECES = f"FROM payloads WHERE place BETWEEN {_PLACE} AND {_PLACE} + 65535"

_DERIVED = (
    *("phase", "state", "effect", "pause_reason", "twin", "attendant", "key"),
    *("owner", "workers", "due_at", "closed_at", "payload_bytes"),
)
_FIXED = ("id", "envelope_path", "upstream", "label", "is_read", "created_at")
_COLUMNS = (*_DERIVED, *_FIXED, "version", "record", "last_event")
_INSERT = f"INSERT INTO calls ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_LONGEST_LABEL = 500  # the column is only for searching, and PostgreSQL limits what an index holds
_IN_SUBTREE = "substr(envelope_path, 1, ?) = ?"


@dataclass(frozen=True)
class CallFilter:
    states: Sequence[str] = ()
    effects: Sequence[str] = ()
    pause_reason: str | None = None
    within: str | None = None
    """An envelope's path."""
    search: str | None = None
    """Text in the id or in `server/tool`."""
    before: str | None = None
    """Only calls older than this one, for paging."""


def marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def storable(text: str) -> str:
    """Without what a database refuses in text: NUL and lone surrogates."""
    return text if text.isascii() and "\0" not in text else jsontext.dumps(text)[1:-1]


def _derived(call: Call) -> tuple[Any, ...]:
    phase, owner, workers = call.phase, call.owner, dict.fromkeys(call.requests.values())
    if owner:
        workers[owner] = None
    closed = not (workers or call.due_at or phase in OPEN or call.unsettled)
    return (
        str(phase),
        str(STATE_OF[phase]),
        str(call.effect),
        call.pause_reason and str(call.pause_reason),
        call.twin if twins.matters(call) else None,
        twins.attendant(call),
        call.key and call.live_key,
        owner,
        " ".join(workers) or None,
        call.due_at,
        call.ended_at if closed else None,
        call.payload_bytes if closed else 0,
    )


@cache
def _update(changed: tuple[bool, ...]) -> str:
    """Names only what changed, since naming a column rewrites its indexes. A stale version breaks NOT NULL."""
    columns = "".join(f"{name} = ?, " for name in compress(_DERIVED, changed))
    version = "CASE WHEN version = ? THEN version + ? END"
    return f"UPDATE calls SET {columns}record = ?, last_event = ?, version = {version} WHERE id = ?"


def clause_for(wanted: CallFilter) -> tuple[str, list[Any]]:
    tests: list[str] = ["1 = 1"]
    values: list[Any] = []

    def add(test: str, *given: Any) -> None:
        tests.append(test)
        values.extend(given)

    if wanted.states:
        add(f"state IN ({marks(wanted.states)})", *map(str, wanted.states))
    if wanted.effects:
        add(f"effect IN ({marks(wanted.effects)})", *map(str, wanted.effects))
    if wanted.pause_reason:
        add("state = 'held' AND pause_reason = ?", str(wanted.pause_reason))
    if wanted.within:
        add(_IN_SUBTREE, len(wanted.within), wanted.within)
    if wanted.search:
        text = storable(wanted.search).lower().replace("!", "!!").replace("%", "!%").replace("_", "!_")
        add("lower(id || ' ' || label) LIKE ? ESCAPE '!'", f"%{text}%")
    if wanted.before:
        add("seq < (SELECT seq FROM calls WHERE id = ?)", storable(wanted.before))
    return " AND ".join(tests), values


class CallRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._memo = sql.memo

    def _select(self, rest: str, values: Sequence[Any] = ()) -> list[Call]:
        rows = self._sql.rows(f"SELECT record FROM calls WHERE {rest}", values)
        return [Call.from_stored(jsontext.loads(record)) for (record,) in rows] if rows else []

    def insert(self, call: Call, last_event: int) -> None:
        label = storable(call.label)[:_LONGEST_LABEL]
        fixed = (call.id, call.envelope_path, call.upstream, label, int(call.is_read), call.created_at)
        values = _derived(call)
        self._sql.run(_INSERT, (*values, *fixed, call.version, jsontext.encode(call).decode(), last_event))
        self._remember(call, values)

    def update(self, before: Call, call: Call, last_event: int) -> None:
        values, known = _derived(call), self._memo.calls.pop(call.id, None)
        changed = tuple(map(ne, known[1] if known else _derived(before), values))
        rest = (jsontext.encode(call).decode(), last_event, before.version, call.version - before.version, call.id)
        self._sql.run(_update(changed), (*compress(values, changed), *rest))
        self._remember(call, values)

    def _remember(self, call: Call, values: tuple[Any, ...]) -> None:
        if call.requests:
            self._memo.calls[call.id] = call, values
        if call.pause_reason and call.pause_reason is PauseReason.BACKPRESSURE:
            self._memo.nobody_in_line = False

    def get(self, call_id: str, known: Call | None = None) -> Call | None:
        """`known` is a copy from an earlier commit, which saves decoding the record if it is still current."""
        if remembered := self._memo.calls.get(call_id):
            return remembered[0]
        if known and self._sql.rows("SELECT version FROM calls WHERE id = ?", (call_id,)) == [(known.version,)]:
            return known
        return next(iter(self._select("id = ?", (storable(call_id),))), None)

    def newer_than(self, versions: dict[str, int]) -> list[Call]:
        ids, stale = list(versions), []
        for start in range(0, len(ids), 500):
            some = ids[start : start + 500]
            rows = self._sql.rows(f"SELECT id, version FROM calls WHERE id IN ({marks(some)})", some)
            stale += [call_id for call_id, version in rows if version > versions[call_id]]
        return [call for call_id in stale if (call := self.get(call_id))]

    def keyed(self, key: str) -> Call | None:
        return next(iter(self._select("key = ?", (key,))), None)

    def twins(self, twin: str, since: float, *, unless_attended_by: str = "") -> list[Call]:
        """Those that are open, or ended after `since`, however long they took. Oldest first."""
        rest = "twin = ? AND (closed_at IS NULL OR closed_at >= ?) AND coalesce(attendant, '-') <> ?"
        if not (found := self._select(rest, (twin, since, unless_attended_by))):
            return found
        return sorted((call for call in found if (call.ended_at or since) >= since), key=lambda call: call.created_at)

    def recent_twin(self, twin: str, since: float) -> Call | None:
        """The latest, even if it was delivered. No index has those, so this looks only at the newest calls."""
        newest = "SELECT seq, record, created_at FROM calls ORDER BY seq DESC LIMIT 1000"
        query = (
            f"SELECT record FROM ({newest}) AS newest WHERE created_at >= ? AND record LIKE ? ORDER BY seq DESC LIMIT 1"
        )
        rows = self._sql.rows(query, (since, f'%"twin":"{twin}"%'))
        return Call.from_stored(jsontext.loads(rows[0][0])) if rows else None

    def tied_to(self, worker_id: str) -> list[Call]:
        """The calls that a worker owns, or on which it has a request waiting."""
        return self._select("workers IS NOT NULL AND workers LIKE ? ORDER BY seq", (f"%{worker_id}%",))

    def due(self, worker_id: str, upstreams: Collection[str], until: float, limit: int) -> list[Call]:
        """Work that is due for these upstreams, and is this worker's or nobody's."""
        rest = f"due_at <= ? AND upstream IN ({marks(upstreams) or 'NULL'}) AND coalesce(owner, ?) = ?"
        return self._select(f"{rest} ORDER BY due_at LIMIT ?", (until, *upstreams, worker_id, worker_id, limit))

    def unowned_due(self, until: float) -> list[Call]:
        return self._select("due_at <= ? AND owner IS NULL ORDER BY due_at", (until,))

    def find(self, wanted: CallFilter, limit: int = 0) -> list[Call]:
        """Newest first. A limit of 0 is all."""
        where, values = clause_for(wanted)
        return self._select(f"{where} ORDER BY seq DESC LIMIT ?", (*values, limit or 2**62))

    def count(self, wanted: CallFilter) -> int:
        where, values = clause_for(wanted)
        return int(self._sql.rows(f"SELECT count(*) FROM calls WHERE {where}", values)[0][0])

    def anyone_in_line(self) -> bool:
        if not self._memo.nobody_in_line:
            query = "SELECT 1 FROM calls WHERE pause_reason = 'backpressure' LIMIT 1"
            self._memo.nobody_in_line = not self._sql.rows(query)
        return not self._memo.nobody_in_line

    def open_within(self, within: str) -> list[Contender]:
        """The open calls of a subtree, oldest first."""
        query = "SELECT id, envelope_path, phase, pause_reason FROM calls WHERE state IN ('held', 'running')"
        rows = self._sql.rows(f"{query} AND {_IN_SUBTREE} ORDER BY seq", (len(within), within))
        return [Contender(*row) for row in rows]

    def with_old_payloads(self, *, reads: bool, closed_before: float, limit: int) -> list[Call]:
        rest = "is_read = ? AND closed_at IS NOT NULL AND payload_bytes > 0 AND closed_at <= ?"
        return self._select(f"{rest} ORDER BY closed_at LIMIT ?", (int(reads), closed_before, limit))

    def prunable_bytes(self) -> int:
        query = "SELECT coalesce(sum(payload_bytes), 0) FROM calls WHERE closed_at IS NOT NULL AND payload_bytes > 0"
        return int(self._sql.rows(query)[0][0])

    def closed_before(self, id_below: str, moment: float, keyed: float, twinned: float, limit: int) -> list[str]:
        """Ids begin with their time, so `id_below` keeps this off the newer part of the table."""
        old = "closed_at <= ? AND (key IS NULL OR closed_at <= ?) AND (twin IS NULL OR closed_at <= ?)"
        rows = self._sql.rows(
            f"SELECT id FROM calls WHERE id < ? AND {old} LIMIT ?", (id_below, moment, keyed, twinned, limit)
        )
        return [call_id for (call_id,) in rows]

    def delete(self, call_id: str) -> None:
        self._memo.calls.pop(call_id, None)
        self.drop_payloads(call_id)
        self._sql.run("DELETE FROM calls WHERE id = ?", (call_id,))

    def payload(self, call_id: str, slot: Slot) -> bytes | None:
        rows = self._sql.rows(f"SELECT body {_PIECES} ORDER BY place", (_SLOTS[slot], call_id) * 2)
        return b"".join(piece for (piece,) in rows) if rows else None

    def payload_size(self, call_id: str, slot: Slot) -> int | None:
        [(size,)] = self._sql.rows(f"SELECT sum(length(body)) {_PIECES}", (_SLOTS[slot], call_id) * 2)
        return None if size is None else int(size)

    def read_payload(self, call_id: str, slot: Slot) -> jsontext.JsonObject | None:
        body = self.payload(call_id, slot)
        return None if body is None else dict(jsontext.loads(body))

    def put_payload(self, call_id: str, slot: Slot, body: bytes) -> None:
        """Replace what the slot held, which may have had more pieces."""
        self.drop_payloads(call_id, [slot])
        self.add_payload(call_id, slot, body)

    def add_payload(self, call_id: str, slot: Slot, body: bytes) -> None:
        """For an empty slot of a call that is recorded already."""
        for number, start in enumerate(range(0, len(body) or 1, _PIECE)):
            self._sql.run(
                "INSERT INTO payloads SELECT 65536 * (4 * seq + ?) + ?, ? FROM calls WHERE id = ? "
                "ON CONFLICT (place) DO UPDATE SET body = excluded.body",
                (_SLOTS[slot], number, body[start : start + _PIECE], call_id),
            )

    def drop_payloads(self, call_id: str, slots: Sequence[Slot] = ("request", "answer", "input")) -> None:
        for slot in slots:
            self._sql.run(f"DELETE {_PIECES}", (_SLOTS[slot], call_id) * 2)

    def note_write(self, call: Call) -> None:
        self._sql.run(
            "INSERT INTO last_writes VALUES (?, ?, ?, ?) "
            "ON CONFLICT (upstream, principal) DO UPDATE SET call_id = excluded.call_id, at = excluded.at",
            (call.upstream, storable(call.principal), call.id, self._sql.now),
        )

    def last_write(self, upstream: str, principal: str | None = None) -> tuple[str, float] | None:
        """The id and time of the latest write sent to an upstream, by this principal or by anyone."""
        by, values = ("AND principal = ?", [storable(principal)]) if principal else ("", [])
        query = f"SELECT call_id, at FROM last_writes WHERE upstream = ? {by} ORDER BY at DESC LIMIT 1"
        rows = self._sql.rows(query, (upstream, *values))
        return (rows[0][0], rows[0][1]) if rows else None

    def by_state(self) -> dict[str, int]:
        return dict(self._sql.rows("SELECT state, count(*) FROM calls GROUP BY state"))

    def by_pause_reason(self) -> dict[str, int]:
        """A held call with no reason is ready, and waits for a worker."""
        rows = self._sql.rows("SELECT pause_reason, count(*) FROM calls WHERE state = 'held' GROUP BY pause_reason")
        return {reason or "ready": int(count) for reason, count in rows}
