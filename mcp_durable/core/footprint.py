"""How much memory a JSON text would take, told before it is parsed.

Three bytes of `[],` become a hundred once they are parsed, so a limit on a text's size does not bound its cost. This
tells its strings from the marks around them, a piece at a time, and adds up what CPython takes for each. The text need
not be valid: a parser stops at its first fault, and up to there the count is right.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.slices import SLICE, Steps, at_once

MOST_MEMORY = 300_000_000
"""The largest footprint that is parsed, by default."""
ALWAYS_FITS = MOST_MEMORY // 80
"""A text of this size need not be measured: none takes 80 bytes for each of its own."""
DECIMAL = 80
"""What a number adds if no float can hold it. Only parsing tells which those are."""

_PIECE = 4 * SLICE
_COPIES = 3  # the text is held as it came, in its parsed strings, and as it is sent on

# In bytes. Each value counts as a number does, and the others come on top of that.
_VALUE = 40
_STRING = 32
_WIDE_STRING = 48
_ARRAY = 56
_OBJECT = 144
_MEMBER = 8
_OWN_KEY = 16  # a key that is not shared is often in a large object, whose table has room to spare

_MOST_COLUMNS = 256
_PLAIN_KEY = re.compile(rb"(?!.*\.\.)[ -\[\]-~]*")  # with no escape, nor the dots that stand for one
_UNFINISHED_ESCAPE = re.compile(rb"\\(u[dD]?)?\Z")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_BEYOND_16_BITS = re.compile(rb"[\xf0-\xff]|\\u[dD][89abAB]")


class Footprint(NamedTuple):
    values: int
    """An empty array or object counts twice."""
    memory: int


class _Piece(NamedTuple):
    marks: bytes
    """All that lies outside its strings."""
    strings: list[bytes]
    """The first may have begun in an earlier piece."""
    keys: Counter[bytes]
    ends_in_string: bool


def footprint(text: bytes | bytearray, most: int = MOST_MEMORY) -> Footprint:
    """The count stops once it is past `most`."""
    return at_once(footprint_in_steps(text, most))


def footprint_in_steps(text: bytes | bytearray, most: int) -> Steps[Footprint]:
    values, memory = 1, _COPIES * len(text)
    length = width = 0  # of the string that is open between two pieces
    for marks, strings, keys, ends_in_string in _pieces(text):
        yield
        arrays, objects = marks.count(b"["), marks.count(b"{")
        values += marks.count(b",") + arrays + objects
        memory += _ARRAY * arrays + _OBJECT * objects + (_MEMBER + _OWN_KEY) * marks.count(b":")
        memory -= _saved_by_sharing(keys)
        if memory > most:
            break
        if not strings:
            continue
        length, width = length + _length(strings[0]), max(width, _width(strings[0]))
        if len(strings) > 1 or not ends_in_string:
            still_open = strings.pop() if ends_in_string else b""
            memory += _STRING * len(strings) + _widening(length, width) + _widening_of_each(strings[1:])
            length, width = _length(still_open), _width(still_open)
    return Footprint(values, memory + _widening(length, width) + _VALUE * values)


def is_affordable(text: str) -> bool:
    """Whether JSON that a peer has put inside a string may be parsed."""
    return len(text) <= ALWAYS_FITS or footprint(text.encode("utf-8", "replace")).memory <= MOST_MEMORY


def _pieces(text: bytes | bytearray) -> Iterator[_Piece]:
    in_string, unfinished = False, b""
    for start in range(0, len(text), _PIECE):
        piece, unfinished = unfinished + text[start : start + _PIECE], b""
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"..").replace(b'\\"', b"..")
            if cut := _UNFINISHED_ESCAPE.search(piece, max(len(piece) - 3, 0)):
                piece, unfinished = piece[: cut.start()], cut[0]
        parts = piece.split(b'"') if b'"' in piece else [piece]
        marks, strings = parts[in_string::2], parts[not in_string :: 2]
        followed = zip(strings, parts[2 - in_string :: 2], strict=False)
        keys = Counter([string for string, after in followed if after[:1] == b":"])
        in_string ^= len(parts) % 2 == 0
        yield _Piece(b"".join(marks), strings, keys, in_string)


def _saved_by_sharing(keys: Counter[bytes]) -> int:
    """Rows repeat their keys, and the parser keeps one copy of most. Two rows of them show which."""
    if not 0 < len(keys) <= _MOST_COLUMNS or not all(map(_PLAIN_KEY.fullmatch, keys)):
        return 0
    row = b",".join(b'"%s":0' % key for key in keys)
    first, second = jsontext.loads(b"[{%s},{%s}]" % (row, row))
    shared = [key.encode() for key, again in zip(first, second, strict=True) if key is again]
    return sum((_STRING + _OWN_KEY + len(key)) * (keys[key] - 1) for key in shared)


def _length(string: bytes) -> int:
    """About how many characters it has."""
    if not string.isascii():
        string = string.translate(None, _CONTINUATION_BYTES)
    if b"\\" in string:
        return max(len(string) - 5 * string.count(b"\\u"), 0)
    return len(string)


def _width(string: bytes) -> int:
    """The bytes for each character of a string that is not ASCII. One emoji makes it four for all of them."""
    if string.isascii() and not (b"\\" in string and b"\\u" in string):
        return 0
    return 4 if _BEYOND_16_BITS.search(string) else 2


def _widening(length: int, width: int) -> int:
    """Such a string is held twice: at its width, and as UTF-8."""
    return _WIDE_STRING + length * width if width else 0


def _widening_of_each(strings: list[bytes]) -> int:
    if not _width(b"".join(strings)):
        return 0
    return sum(_widening(_length(string), width) for string in strings if (width := _width(string)))
