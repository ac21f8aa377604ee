"""JSON with comments and trailing commas, and where each value stands in the text.

There is no parser here. Comments and trailing commas are overwritten with spaces, which leaves plain JSON
with every offset unchanged, and the standard library does the rest.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

KeyPath = tuple[str | int, ...]

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|((?://|#)[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])")
# Text that is pasted from a web page is often indented with these.
_ODD_SPACE = re.compile(rf"{_STRING}|([\u00a0\u2000-\u200b\u202f\u3000\ufeff])")
_TOKEN = re.compile(rf'({_STRING})(\s*+:)?|[{{}}]|[^\s"{{}}\[\],:]+')
_GAP = re.compile(r"[\s,:]*")
_skip = json.JSONDecoder().raw_decode


class Child(NamedTuple):
    """A member of an object or an item of an array."""

    key: str | int
    start: int
    value_start: int
    end: int


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0]


def without_comments(text: str) -> str:
    text = _COMMENT.sub(_blank, text)
    return text if text.isascii() else _ODD_SPACE.sub(_blank, text)


def plain(text: str) -> str:
    return _TRAILING_COMMA.sub(_blank, without_comments(text))


def comments(text: str) -> list[str]:
    return [found[1] for found in _COMMENT.finditer(text) if found[1]]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("a key appears twice")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite).decode


def _located(text: str) -> json.JSONDecodeError:
    """The decoder's hooks are told no position, so a second pass finds what they refused."""
    open_objects: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_objects[-1]:
                return json.JSONDecodeError(f'the key "{key}" is a duplicate; keep one', text, token.start())
            open_objects[-1].add(key)
        elif not token[1] and token[0] not in ("true", "false", "null"):
            try:
                _finite(token[0])
            except ValueError:
                return json.JSONDecodeError(f"{token[0][:20]} is not a finite number", text, token.start())
    return json.JSONDecodeError("a number cannot be read", text, 0)


def loads(text: str) -> Any:
    """Raises `json.JSONDecodeError`, also for a duplicate key or NaN, and `RecursionError`."""
    try:
        return _decode(text)
    except ValueError:
        text = plain(text)
    try:
        return _decode(text)
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise _located(text) from None


def _past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def children(text: str, start: int) -> Iterator[Child]:
    """Of the value that starts there, in text that `plain` gave. A scalar has none."""
    if text[start] not in "{[":
        return
    at, index = _past_gap(text, start + 1), 0
    while text[at] not in "}]":
        key, value_start = index, at
        if text[start] == "{":
            key, key_end = _skip(text, at)
            value_start = _past_gap(text, key_end)
        end = _skip(text, value_start)[1]
        yield Child(key, at, value_start, end)
        at, index = _past_gap(text, end), index + 1


def find(text: str, path: Sequence[str | int]) -> Child:
    """The value at this path in text that `plain` gave, or its nearest ancestor that exists."""
    start = _past_gap(text, 0)
    found = Child("", start, start, len(text.rstrip()))
    for key in path:
        child = next((each for each in children(text, found.value_start) if each.key == key), None)
        if child is None:
            break
        found = child
    return found
