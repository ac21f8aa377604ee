"""Queries for a person who browses a journal of any size. Each reads a bounded number of rows."""

import heapq
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.journal.calls import UNCERTAIN, CallFilter, clause_for
from mcp_durable.journal.codec import decode_call, decode_envelope, marks, storable
from mcp_durable.journal.store import Row, Sql

WINDOW = 20_000
"""The most calls that one query looks through for a filter that no index serves."""

_PART_OF_AN_ID = re.compile(r"c_[0-9a-f]+|[0-9a-f]{4,}", re.IGNORECASE)
_HAS_TOOL_CALL_ID = "id IN (SELECT call_id FROM tool_call_ids WHERE tool_call_id = ?)"
_QUEUES = {
    "approval": "state = 'held' AND pause_reason = 'approval'",
    "unknown": UNCERTAIN,
    "blocked": "state = 'held' AND pause_reason IN ('tool_changed', 'reauth_required')",
}


@dataclass(frozen=True)
class Stretch:
    """Which part of the journal a page is taken from."""

    limit: int
    below: int | None = None
    window: int = WINDOW
    also: Sequence[str] = ()
    """Ids that are tested wherever they lie, so that what a long search found is refreshed without another."""


def queues(sql: Sql, limit: int) -> dict[str, list[str]]:
    """The ids of the calls that wait for a person, oldest first."""
    return {
        name: [call_id for (call_id,) in sql.rows(f"SELECT id FROM calls WHERE {test} ORDER BY seq LIMIT ?", (limit,))]
        for name, test in _QUEUES.items()
    }


def _last_below(sql: Sql, seq: int) -> int:
    return int(sql.rows("SELECT coalesce(max(seq), 0) FROM calls WHERE seq < ?", (seq,))[0][0])


def _labels_with(sql: Sql, text: str) -> list[str]:
    """Hops along the index from each `server/tool` to the next, of which there are few however many calls."""
    hops = (
        "WITH RECURSIVE labels (label) AS (SELECT min(label) FROM calls UNION ALL "
        "SELECT (SELECT min(label) FROM calls WHERE calls.label > labels.label) FROM labels WHERE label IS NOT NULL) "
        "SELECT label FROM labels WHERE label IS NOT NULL"
    )
    return [label for (label,) in sql.rows(hops) if storable(text).lower() in label.lower()]


def _page_by_name(sql: Sql, wanted: CallFilter, top: int, limit: int) -> tuple[list[tuple[int, Call]], int | None]:
    """Any part of `server/tool` will do. A run, a key or a tool-call id is found whole, by its index."""
    text = wanted.search or ""
    tests = [("label = ?", label) for label in _labels_with(sql, text)]
    tests += [(test, storable(text)) for test in ("run = ?", "written_key = ?", _HAS_TOOL_CALL_ID)]
    tests.append(("written_key = ?", wanted.key_digest or ""))
    query = "SELECT seq FROM calls WHERE {} AND seq <= ? ORDER BY seq DESC LIMIT ?"
    each_test = (sql.rows(query.format(test), (value, top, limit + 1)) for test, value in tests)
    newest = heapq.nlargest(limit + 1, {seq for rows in each_test for (seq,) in rows})
    shown = newest[:limit]
    rows = sql.rows(f"SELECT seq, record FROM calls WHERE seq IN ({marks(shown)}) ORDER BY seq DESC", shown)
    return _decoded(rows), shown[-1] if len(newest) > limit else None


def _decoded(rows: Sequence[Row]) -> list[tuple[int, Call]]:
    return [(seq, decode_call(record)) for seq, record in rows]


def page(sql: Sql, wanted: CallFilter, stretch: Stretch) -> tuple[list[tuple[int, Call]], int | None]:
    """Matching calls with their numbers, newest first, and the `below` that goes on from there, if any are left.

    A short page is not the last one: it may only have reached the end of its window.
    """
    test, values = clause_for(wanted)
    top, limit, also = _last_below(sql, stretch.below or 2**62), stretch.limit, stretch.also
    only_searches = replace(wanted, search=None, key_digest=None) == CallFilter()
    if wanted.search and only_searches and not _PART_OF_AN_ID.fullmatch(wanted.search):
        return _page_by_name(sql, wanted, top, limit)
    indexed = len(wanted.states) < 2 and replace(wanted, states=(), pause_reason=None) == CallFilter()
    floor = 0 if indexed else max(top - stretch.window, 0)

    def select(where: str, *given: Any) -> list[Any]:
        query = f"SELECT seq, record FROM calls WHERE {test} AND {where} ORDER BY seq DESC LIMIT ?"
        return list(sql.rows(query, (*values, *given, limit + 1)))

    rows = select("seq <= ? AND seq > ?", top, floor)
    if also and floor:
        numbered = sql.rows(f"SELECT seq FROM calls WHERE id IN ({marks(also)})", [*map(storable, also)])
        if older := [seq for (seq,) in numbered if seq <= floor]:
            rows += select(f"seq IN ({marks(older)})", *older)
    found = _decoded(rows[:limit])
    if len(rows) > limit:
        return found, found[-1][0]
    return found, floor + 1 if _last_below(sql, floor + 1) else None


def envelopes_between(sql: Sql, least: str, below: str, limit: int) -> list[Envelope]:
    """By path, backwards. Ids begin with their time, so that is each parent's newest children first."""
    query = "SELECT record FROM envelopes WHERE path >= ? AND path < ? ORDER BY path DESC LIMIT ?"
    return [decode_envelope(record) for (record,) in sql.rows(query, (least, storable(below), limit))]


class Browsing:
    def __init__(self, sql: Sql) -> None:
        self.queues = partial(queues, sql)
        self.page = partial(page, sql)
        self.envelopes_between = partial(envelopes_between, sql)
