"""How much memory a JSON text would take, told before it is parsed.

Three bytes of `[],` become a hundred once they are parsed, so a limit on a text's size does not bound its cost. This
counts the marks that lie outside its strings, a piece at a time. The text need not be valid: a parser stops at its
first fault, and up to there the count is right.
"""

from collections.abc import Iterator
from typing import NamedTuple

_PIECE = 256 * 1024

# In bytes, as CPython holds each. A value's is that of a number; the others come on top of it.
_VALUE = 40
_STRING = 32
_ARRAY = 56
_OBJECT = 112
_EXPONENT = 80  # such a number may need a Decimal
_COPIES = 3  # the text itself is held as it came, as parsed, and as it is sent on

MOST_MEMORY = 256 * 2**20
"""The largest footprint that is parsed, by default."""
MOST_PER_BYTE = 80
"""No text that can be parsed has a larger footprint for each of its bytes."""


class Footprint(NamedTuple):
    values: int
    """An empty array or object counts twice."""
    memory: int


def footprint(text: bytes | bytearray) -> Footprint:
    values, memory = 1, _COPIES * len(text)
    for marks, strings in _outside_strings(text):
        arrays, objects = marks.count(b"["), marks.count(b"{")
        exponents = marks.count(b"E") + marks.count(b"e") - marks.count(b"ue") - marks.count(b"se")
        values += marks.count(b",") + arrays + objects
        memory += _STRING * strings + _ARRAY * arrays + _OBJECT * objects + _EXPONENT * exponents
    return Footprint(values, memory + _VALUE * values)


def is_affordable(text: str) -> bool:
    """Whether JSON that a peer has put inside a string may be parsed."""
    if len(text) <= MOST_MEMORY // MOST_PER_BYTE:
        return True
    return footprint(text.encode("utf-8", "replace")).memory <= MOST_MEMORY


def _outside_strings(text: bytes | bytearray) -> Iterator[tuple[bytes, int]]:
    """For each piece of the text: what lies outside its strings, and how many strings begin in it."""
    in_string = escaped = False
    for start in range(0, len(text), _PIECE):
        piece = bytes(text[start + escaped : start + _PIECE])
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escaped = piece.endswith(b"\\")
        parts = piece.split(b'"') if b'"' in piece else [piece]
        yield b"".join(parts[in_string::2]), (len(parts) - in_string) // 2
        in_string ^= len(parts) % 2 == 0
