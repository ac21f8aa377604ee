"""A search: the index rules most calls out, and the rest are tested in full, newest first, until there are enough."""

import heapq
import sys
from collections.abc import Iterator
from itertools import groupby, islice

from mcp_durable.core import search
from mcp_durable.core.calls import Call
from mcp_durable.journal.codec import decode_call, marks
from mcp_durable.journal.filters import CallFilter, clause_for, fits_record
from mcp_durable.journal.search import segments, signatures
from mcp_durable.journal.search.segments import Segment
from mcp_durable.journal.search.signatures import BAND, Choice
from mcp_durable.journal.search.texts import Texts
from mcp_durable.journal.store import Sql

_MOST_SEGMENTS_AT_ONCE = 128
_CALLS_AT_ONCE = 128

Remaining = dict[int, int]
"""By segment, the calls that are not ruled out yet. A segment with none is left out."""


class _Sieve:
    """Rules out calls by their signatures, a group of segments at a time."""

    def __init__(self, sql: Sql, facets: list[Choice], text: Choice | None) -> None:
        self._sql = sql
        self._facets = facets
        self._text = text
        self._bands: dict[int, dict[int, bytes | None]] = {}
        self._passed: dict[int, float] = {}
        """The share of calls that each bit let through last time. The strictest is tried first."""

    def remaining_in(self, group: list[Segment]) -> Remaining:
        self._bands.clear()
        remaining = dict.fromkeys((each.number for each in group), segments.ALL)
        for choice in self._facets:
            remaining = self._with_any(choice, remaining)
        if self._text is None:
            return remaining
        found = self._with_any(self._text, remaining)
        for each in group:
            if unread := each.unread & remaining.get(each.number, 0):
                found[each.number] = found.get(each.number, 0) | unread
        return found

    def _with_any(self, choice: Choice, among: Remaining) -> Remaining:
        found: Remaining = {}
        for bits in choice:
            for number, calls in self._with_all(bits, among).items():
                found[number] = found.get(number, 0) | calls
        return found

    def _with_all(self, bits: frozenset[int], remaining: Remaining) -> Remaining:
        for bit in sorted(bits, key=lambda each: self._passed.get(each, 0.5)):
            if not remaining:
                break
            band, before = self._band(bit // BAND, remaining), _count(remaining)
            narrowed = ((at, calls & segments.calls_with(bit, band[at] or b"")) for at, calls in remaining.items())
            remaining = {number: calls for number, calls in narrowed if calls}
            self._passed[bit] = _count(remaining) / before
        return remaining

    def _band(self, band: int, remaining: Remaining) -> dict[int, bytes | None]:
        known = self._bands.setdefault(band, {})
        if missing := remaining.keys() - known.keys():
            known |= dict.fromkeys(missing) | segments.band_of_each(self._sql, band, missing)
        return known


def _count(remaining: Remaining) -> int:
    return sum(map(int.bit_count, remaining.values()))


def _by_index(sql: Sql, wanted: CallFilter, needles: list[bytes], below: int) -> Iterator[int]:
    """The groups grow, so that a common match reads little of the index, and a rare one takes few queries."""
    text = signatures.of_search(needles, wanted.key_digest) if needles else None
    sieve = _Sieve(sql, signatures.of_facets(wanted), text)
    until = sys.float_info.max if wanted.until is None else wanted.until
    ahead, size = iter(segments.overlapping(sql, below // segments.SIZE, float(wanted.since or 0), until)), 1
    while group := list(islice(ahead, size)):
        for number, calls in sorted(sieve.remaining_in(group).items(), reverse=True):
            yield from segments.seqs_in(number, calls)
        size = min(2 * size, _MOST_SEGMENTS_AT_ONCE)


def _changed_since_indexed(sql: Sql) -> list[int]:
    """Highest first. This is read before the index is, so an update between the two hides no call."""
    changed = "SELECT DISTINCT (SELECT seq FROM calls WHERE id = subject) FROM history WHERE last_seq > ?"
    return sorted((seq for (seq,) in sql.rows(changed, (segments.place(sql).event,)) if seq), reverse=True)


def _with_text(
    sql: Sql, wanted: CallFilter, needles: list[bytes], calls: dict[int, Call]
) -> Iterator[tuple[int, Call]]:
    texts = Texts(sql, list(calls.values()))
    for seq, call in calls.items():
        text = texts.of(call, answer=not wanted.for_approver)
        if any(each in text for each in needles) or (call.written_key and call.written_key == wanted.key_digest):
            yield seq, call


def matches(sql: Sql, wanted: CallFilter, below: int) -> Iterator[tuple[int, Call]]:
    """With their seqs, newest first."""
    needles = search.needles(wanted.search) if wanted.search else []
    merged = heapq.merge(_changed_since_indexed(sql), _by_index(sql, wanted, needles, below), reverse=True)
    candidates = (seq for seq, _ in groupby(merged) if seq < below)
    test, values = clause_for(wanted)
    while seqs := list(islice(candidates, _CALLS_AT_ONCE)):
        query = f"SELECT seq, record FROM calls WHERE seq IN ({marks(seqs)}) AND {test} ORDER BY seq DESC"
        records = ((seq, decode_call(record)) for seq, record in sql.rows(query, (*seqs, *values)))
        calls = {seq: call for seq, call in records if fits_record(wanted, call)}
        yield from _with_text(sql, wanted, needles, calls) if needles and calls else calls.items()
