"""The index's tables. A set of a segment's calls is an integer here, with a bit for each."""

import zlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mcp_durable.journal import facts
from mcp_durable.journal.codec import marks
from mcp_durable.journal.search.signatures import BAND
from mcp_durable.journal.store import JournalError, Sql

SIZE = 1024
"""How many seqs a segment covers."""
WIDTH = SIZE // 8
"""The bytes of one slice."""
ALL = 2**SIZE - 1
_PLACE = "search/place"


class Place(NamedTuple):
    event: int = 0
    """The index has each call as that event left it, or as a later one did."""
    edition: int = 0
    """It moves with each change of the index."""


class Segment(NamedTuple):
    number: int
    earliest: float
    latest: float
    unread: int


def place(sql: Sql) -> Place:
    return Place(*facts.get(sql, _PLACE) or ())


def move_to(sql: Sql, reached: Place) -> None:
    facts.put(sql, _PLACE, list(reached))


def seqs_in(number: int, calls: int) -> Iterator[int]:
    """Highest first."""
    while calls:
        highest = calls.bit_length() - 1
        yield number * SIZE + highest
        calls ^= 1 << highest


def _segments(sql: Sql, test: str, *values: float) -> list[Segment]:
    query = f"SELECT segment, earliest, latest, unread FROM search_segments WHERE {test} ORDER BY segment DESC"
    rows = sql.rows(query, values)
    return [
        Segment(number, earliest, latest, int.from_bytes(unread, "little")) for number, earliest, latest, unread in rows
    ]


def get(sql: Sql, number: int) -> Segment | None:
    return next(iter(_segments(sql, "segment = ?", number)), None)


def overlapping(sql: Sql, highest: int, since: float, until: float) -> list[Segment]:
    """Newest first."""
    return _segments(sql, "segment <= ? AND latest >= ? AND earliest <= ?", highest, since, until)


def unpacked(slices: bytes) -> bytes:
    try:
        return zlib.decompress(slices, bufsize=BAND * WIDTH + 1)
    except zlib.error as error:
        why = f"The journal is corrupt: its search index cannot be read ({error}). Restore the journal from a backup."
        raise JournalError(why, code="journal_corrupt") from None


def band_of_each(sql: Sql, band: int, numbers: Collection[int]) -> dict[int, bytes]:
    """By segment."""
    query = f"SELECT segment, slices FROM search_bands WHERE band = ? AND segment IN ({marks(numbers)})"
    return {number: unpacked(slices) for number, slices in sql.rows(query, (band, *numbers))}


def bands_of(sql: Sql, number: int) -> dict[int, bytes]:
    """By band, still packed."""
    return dict(sql.rows("SELECT band, slices FROM search_bands WHERE segment = ?", (number,)))


def calls_with(bit: int, band: bytes) -> int:
    start = bit % BAND * WIDTH
    return int.from_bytes(band[start : start + WIDTH], "little")


def packed(band: bytes) -> bytes:
    """Nearly all of it is runs of zeros, which this strategy packs fastest."""
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(band) + packer.flush()


def put(sql: Sql, segment: Segment, changed: dict[int, bytes | None]) -> None:
    """`changed` has bands that are `packed`, and `None` for those that no call has a bit of any more."""
    number, earliest, latest, unread = segment
    sql.run("DELETE FROM search_segments WHERE segment = ?", (number,))
    stored = unread.to_bytes(WIDTH, "little").rstrip(b"\0")
    sql.run("INSERT INTO search_segments VALUES (?, ?, ?, ?)", (number, earliest, latest, stored))
    sql.run(f"DELETE FROM search_bands WHERE segment = ? AND band IN ({marks(changed)})", (number, *changed))
    for band, slices in changed.items():
        if slices:
            sql.run("INSERT INTO search_bands VALUES (?, ?, ?)", (number, band, slices))


def delete(sql: Sql, number: int) -> None:
    for table in ("search_segments", "search_bands"):
        sql.run(f"DELETE FROM {table} WHERE segment = ?", (number,))
