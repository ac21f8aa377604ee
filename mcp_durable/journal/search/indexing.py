"""Bringing the index up to date with the events, and with what was deleted.

Any process may do it. A batch is read from one snapshot, and worked out after that has ended: an open snapshot keeps
SQLite from emptying its log, and writes would then wait for one long checkpoint. The batch's commit counts only if the
index has not moved meanwhile. A call that has changed gets a whole new signature, so nothing stays of a payload that
was dropped.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import anyio.to_thread

from mcp_durable.core.calls import Call
from mcp_durable.journal import history
from mcp_durable.journal.codec import decode_call, marks
from mcp_durable.journal.search import segments, signatures
from mcp_durable.journal.search.segments import SIZE, WIDTH, Place, Segment
from mcp_durable.journal.search.signatures import BAND, BITS
from mcp_durable.journal.search.texts import Texts
from mcp_durable.journal.store import Sql

if TYPE_CHECKING:
    from mcp_durable.journal.journal import Journal
    from mcp_durable.journal.transaction import Tx

LOCK = "search"
MOST_BEHIND = 2500
"""In events, which is some 500 calls. Reading those costs a search less than indexing them would."""
_STEPS = 4 * SIZE
_MOST_SEGMENTS = 3
_MOST_BYTES = 2**23
_LARGEST_INDEXED = 2**17
"""Of a call's payloads. More text than this would have nearly every bit."""
_CALLS_AT_ONCE = 128

_CHANGED = """
    SELECT last_seq, (SELECT seq FROM calls WHERE id = subject), (SELECT payload_bytes FROM calls WHERE id = subject)
    FROM history WHERE last_seq > ? AND last_seq <= ? ORDER BY last_seq LIMIT ?
"""


class _Outdated(NamedTuple):
    """A segment as it is stored, and those of its calls that have changed."""

    number: int
    segment: Segment | None
    bands: dict[int, bytes]
    """Packed."""
    seqs: set[int]
    calls: list[tuple[int, Call, bytes, bool]]
    """Those that still exist: each with its seq, its text, and whether that leaves its payloads out."""


@dataclass
class Batch:
    start: Place
    event: int
    """How far it goes."""
    deleted: list[int]
    outdated: list[_Outdated] = field(default_factory=list)
    rewritten: list[tuple[Segment, dict[int, bytes | None]]] = field(default_factory=list)
    emptied: list[int] = field(default_factory=list)


def _next_changes(sql: Sql, horizon: int) -> tuple[Batch, dict[int, set[int]]]:
    """The seqs to index anew, by segment. They are few enough that no call waits long for their commit."""
    start = segments.place(sql)
    deleted = [seq for (seq,) in sql.rows("SELECT seq FROM search_deletions ORDER BY seq LIMIT ?", (SIZE,))]
    batch = Batch(start, start.event, [seq for seq in deleted if seq // SIZE == deleted[0] // SIZE])
    changed, size = defaultdict[int, set[int]](set), 0
    for seq in batch.deleted:
        changed[seq // SIZE].add(seq)
    for event, seq, payload_bytes in sql.rows(_CHANGED, (start.event, horizon, _STEPS)):
        if seq is not None and seq not in changed.get(seq // SIZE, ()):
            if size > _MOST_BYTES or (len(changed) == _MOST_SEGMENTS and seq // SIZE not in changed):
                break
            changed[seq // SIZE].add(seq)
            size += min(payload_bytes, _LARGEST_INDEXED)
        batch.event = event
    return batch, changed


def _with_texts(sql: Sql, seqs: list[int]) -> Iterator[tuple[int, Call, bytes, bool]]:
    for start in range(0, len(seqs), _CALLS_AT_ONCE):
        some = seqs[start : start + _CALLS_AT_ONCE]
        rows = sql.rows(f"SELECT seq, record FROM calls WHERE seq IN ({marks(some)})", some)
        calls = {seq: decode_call(record) for seq, record in rows}
        texts = Texts(sql, list(calls.values()))
        for seq, call in calls.items():
            # Guesses could be tested against a signature, so none is made of what is to be kept only as a digest.
            most = 0 if signatures.keeps_digests(call) else _LARGEST_INDEXED
            is_read = texts.size(call) <= most
            yield seq, call, texts.of(call, arguments=is_read, answer=is_read), not is_read


def _rewrite(outdated: _Outdated) -> tuple[Segment, dict[int, bytes | None]]:
    number, before, bands, seqs, calls = outdated
    others = segments.ALL - sum(1 << seq % SIZE for seq in seqs)
    moments = [before.earliest, before.latest] if before else []
    unread = before.unread & others if before else 0
    columns = defaultdict[int, bytearray](partial(bytearray, BITS))  # one byte of every slice: that of eight calls
    for seq, call, text, is_unread in calls:
        moments += call.created_at, call.last_acted_at
        unread |= is_unread << seq % SIZE
        column, mark = columns[seq % SIZE // 8], 1 << seq % 8
        for bit in signatures.of_call(call, text):
            column[bit] |= mark
    segment = Segment(number, min(moments, default=0), max(moments, default=0), unread)
    return segment, _changed_bands({band: segments.unpacked(each) for band, each in bands.items()}, others, columns)


def _changed_bands(bands: dict[int, bytes], others: int, columns: dict[int, bytearray]) -> dict[int, bytes | None]:
    """The `others` keep their bits in each slice, and the rest get those of the columns."""
    slices = bytearray(BITS * WIDTH)
    for at, column in columns.items():
        slices[at::WIDTH] = column
    size, changed = BAND * WIDTH, {}
    kept, nothing = int.from_bytes(others.to_bytes(WIDTH, "little") * BAND, "little"), bytes(size)
    for number in range(BITS // BAND):
        old, new = bands.get(number, nothing), bytes(slices[number * size : (number + 1) * size])
        if old is not nothing:
            new = (int.from_bytes(old, "little") & kept | int.from_bytes(new, "little")).to_bytes(size, "little")
        if new != old:
            changed[number] = None if new == nothing else segments.packed(new)
    return changed


def _read(sql: Sql, horizon: int) -> Batch | None:
    """`None` if the index is up to date."""
    batch, changed = _next_changes(sql, horizon)
    for number, seqs in changed.items():
        if sql.finds("SELECT 1 FROM calls WHERE seq >= ? AND seq < ? LIMIT 1", (number * SIZE, (number + 1) * SIZE)):
            stored = segments.get(sql, number), segments.bands_of(sql, number)
            batch.outdated.append(_Outdated(number, *stored, seqs, list(_with_texts(sql, sorted(seqs)))))
        else:
            batch.emptied.append(number)
    return batch if changed or batch.event > batch.start.event else None


def _work_out(batch: Batch) -> None:
    batch.rewritten, batch.outdated = list(map(_rewrite, batch.outdated)), []


def prepare(sql: Sql, horizon: int) -> Batch | None:
    """Both at once, where no call is being made."""
    if batch := _read(sql, horizon):
        _work_out(batch)
    return batch


def commit(sql: Sql, batch: Batch) -> bool:
    """False if another process was first."""
    if segments.place(sql) != batch.start:
        return False
    for segment, bands in batch.rewritten:
        segments.put(sql, segment, bands)
    for number in batch.emptied:
        segments.delete(sql, number)
    sql.run(f"DELETE FROM search_deletions WHERE seq IN ({marks(batch.deleted)})", batch.deleted)
    segments.move_to(sql, Place(batch.event, batch.start.edition + 1))
    return True


def _progress(tx: "Tx") -> tuple[int, int]:
    return segments.place(tx.sql).event, history.latest(tx.sql)


async def _index_up_to(journal: "Journal", goal: int, report: Callable[[int], None]) -> None:
    def store(tx: "Tx", batch: Batch) -> bool:
        return commit(tx.sql, batch)

    while batch := await journal.read(lambda tx: _read(tx.sql, tx.sql.horizon)):
        await anyio.to_thread.run_sync(_work_out, batch, abandon_on_cancel=True)
        is_stored = await journal.write(partial(store, batch=batch), locking=LOCK, bulky=True)
        report(batch.event)
        if is_stored and batch.event >= goal and not batch.deleted:
            return


async def keep_up(journal: "Journal", report: Callable[[int, int], None] = lambda done, total: None) -> None:
    """Index what there is, if that is more than a search should have to read."""
    reached, latest = await journal.read(_progress)
    if latest - reached > MOST_BEHIND:
        await _index_up_to(journal, latest, lambda event: report(min(event, latest) - reached, latest - reached))


async def forget_pruned(journal: "Journal") -> None:
    """Leave no bit of the payloads and the calls that are gone."""
    reached, latest = await journal.read(_progress)
    if reached:
        await _index_up_to(journal, latest, lambda event: None)
    else:  # nothing was ever indexed
        await journal.write(_drop_deletions, locking=LOCK)


def _drop_deletions(tx: "Tx") -> None:
    if not segments.place(tx.sql).event:
        tx.sql.run("DELETE FROM search_deletions")
