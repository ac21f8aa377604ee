"""The bits of a call's signature, and those that a filter asks for. Journals hold them, so they must never change.

Short pieces of text, long pieces, facets and digests of keys each have a range of bits. So a large result, whose long
pieces set most of their range, is still told apart by the others.
"""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

from mcp_durable.core.calls import Call
from mcp_durable.core.ownership import ids_in
from mcp_durable.core.states import State
from mcp_durable.journal.filters import CallFilter, names_of_folder

BAND = 32
"""How many bits are stored together."""
_TEXT_BITS = 2**14
_FACET_BANDS, _KEY_BANDS = 64, 4
_SHORT, _LONG, _FACETS = 0, _TEXT_BITS, 2 * _TEXT_BITS
_KEYS = _FACETS + _FACET_BANDS * BAND
BITS = _KEYS + _KEY_BANDS * BAND

_PIECES = {
    # A piece's length in bytes: where its range begins, and the weight of each of its bytes.
    1: (_SHORT, (9973,)),
    2: (_SHORT, (5501, 12889)),
    3: (_SHORT, (14657, 3469, 7753)),
    4: (_LONG, (2741, 11117, 15671, 6367)),
    6: (_LONG, (13217, 4621, 10513, 1889, 8329, 15013)),
}
_AT_ONCE = 2**13
"""Of a text's bytes, so that no step keeps the interpreter from other threads for long."""

Choice = list[frozenset[int]]
"""A call must have all the bits of one of these."""


def _in_each_lane(value: int, lanes: int) -> int:
    return int.from_bytes(value.to_bytes(4, "little") * lanes, "little")


def _piece_bits(text: bytes, lengths: Iterable[int]) -> set[int]:
    """A piece's bit is the weighted sum of its bytes.

    A loop over the pieces would be slow. So each byte gets a lane of 32 bits in one large integer, and one
    multiplication leaves in each lane the sum for the piece that ends there.
    """
    size, bits = len(text), set[int]()
    lanes = int.from_bytes(text.decode("latin-1").encode("utf-32-le"), "little")
    ones = _in_each_lane(1, size)
    for length in lengths:
        if length <= size:
            first_bit, weights = _PIECES[length]
            sums = lanes * int.from_bytes(struct.pack(f"<{length}I", *weights), "little")
            numbers = (sums & ones * (_TEXT_BITS - 1)) + ones * first_bit
            whole_pieces = f"<{size - length + 1}I"
            bits.update(struct.unpack_from(whole_pieces, numbers.to_bytes(4 * size, "little"), 4 * (length - 1)))
    return bits


def _in_one_band(text: str, first_bit: int, bands: int) -> frozenset[int]:
    """Three bits, which it takes one row to test."""
    band, *within = hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=4).digest()
    return frozenset(first_bit + band % bands * BAND + each % BAND for each in within)


@lru_cache(maxsize=4096)
def _facet(name: str, value: str = "") -> frozenset[int]:
    return _in_one_band(f"{name}:{value}", _FACETS, _FACET_BANDS)


def _key_bits(digest: str) -> frozenset[int]:
    """Every search asks for these. Most journals keep their keys in clear, and so have no row here to read."""
    return _in_one_band(digest, _KEYS, _KEY_BANDS)


@lru_cache(maxsize=256)
def _folder_bits(path: str) -> frozenset[int]:
    return frozenset(bit for name in names_of_folder(path) for bit in _facet("folder", name))


def keeps_digests(call: Call) -> bool:
    return call.checkpoint.written_rule.get("record") == "digests"


def _facets_of(call: Call) -> Iterator[frozenset[int]]:
    yield _facet("state", call.state)
    yield _facet("effect", call.effect)
    yield _folder_bits(call.checkpoint.cwd)
    for envelope_id in ids_in(call.envelope_path):
        yield _facet("envelope", envelope_id)
    if call.uncertain:
        yield _facet("state", State.UNKNOWN)
    if call.written_key and keeps_digests(call):
        yield _key_bits(call.written_key)
    for name, value in (("held", call.pause_reason), ("run", call.run)):
        if value:
            yield _facet(name, value)
    for name, holds in (("error", call.went_wrong), ("undo", call.compensates), ("approval", call.met_approval)):
        if holds:
            yield _facet(name)


def of_call(call: Call, text: bytes) -> set[int]:
    bits = set[int]().union(*_facets_of(call))
    for start in range(0, len(text), _AT_ONCE):
        bits |= _piece_bits(text[start : start + _AT_ONCE + max(_PIECES) - 1], _PIECES)
    return bits


def of_facets(wanted: CallFilter) -> list[Choice]:
    """A call must meet each of these."""
    asked = {
        "error": [""] * wanted.errors,
        "undo": [""] * wanted.undos,
        "approval": [""] * wanted.for_approver,
        "run": [] if wanted.run is None else [wanted.run],
        "held": [wanted.pause_reason] if wanted.pause_reason else [],
        "envelope": [ids_in(path)[-1] for path in wanted.subtrees],
        "folder": wanted.workspaces,
        "effect": wanted.effects,
        "state": wanted.states,
    }
    return [[_facet(name, value) for value in values] for name, values in asked.items() if values]


def of_search(needles: list[bytes], key_digest: str | None) -> Choice:
    """Where a needle has pieces of three bytes, its shorter ones say nothing more."""
    choice = [frozenset(_piece_bits(each, (3, 4, 6) if len(each) > 2 else (len(each),))) for each in needles]
    return [*choice, _key_bits(key_digest)] if key_digest else choice
