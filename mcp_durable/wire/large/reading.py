"""Parsing a large JSON text in steps.

A run of items that fits in a slice is put in brackets and given to the usual parser. An item that does not fit is
entered, and a long string is parsed in parts. So every value is the usual parser's, and the pattern that finds a run
only proposes where to cut: at a wrong place the run would not be JSON.
"""

import gc
import re
import sys
from collections.abc import Callable
from functools import cache
from json import JSONDecodeError, JSONDecoder
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.slices import LARGE, SLICE, Steps
from mcp_durable.wire.large.values import LargeDict, LargeList

_DEEPEST_IN_A_RUN = 8
_LEAST_REACH = 256
_MANY_NEW_OBJECTS = 1000
_MOST_ROUNDS = 50_000  # then a full collection gets its turn, however many large messages there are
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_BEFORE_ITEM = re.compile(rb"\s*+(?=[\[{])")
_BEFORE_MEMBER = re.compile(rb"\s*+%s\s*+:\s*+(?=[\[{])" % _STRING)
_SPACE = re.compile(rb"[ \t\r\n]*")
_SCALAR = re.compile(rb"[-+.\w]*")
_LONGEST_CHARACTER = len(rb"\ud83d\ude00")
# Neither an escape, nor a pair of surrogates, nor the bytes of one character may be cut in two.
_UNFINISHED = re.compile(rb"(\\u[dD][89abAB]..)?(\\(u.{0,3})?)?\Z|[\xc0-\xff][\x80-\xbf]{0,2}\Z", re.DOTALL)
_skim = JSONDecoder(parse_float=len, parse_int=len).raw_decode


@cache
def _run_of_items() -> re.Pattern[bytes]:
    """Whole items, each with the comma after it or ahead of a closing bracket. Compiling it would slow every start."""
    value = _STRING
    for _ in range(_DEEPEST_IN_A_RUN):
        value = rb'%s|[\[{][^"\[\]{}]*+(?:(?:%s)[^"\[\]{}]*+)*+[\]}]' % (_STRING, value)
    return re.compile(rb'(?:(?:[^"\[\]{},]++|%s)++(?:,|(?=[\]}])))*+' % value, re.DOTALL)


def _deep_item(text: bytes | bytearray, brackets: bytes) -> bytes:
    """The first item, if all of it is there. This is for one that is nested too deep for the pattern."""
    opening = (_BEFORE_MEMBER if brackets == b"{%s}" else _BEFORE_ITEM).match(text)
    try:
        return bytes(text[: _skim(text.decode("latin-1"), opening.end())[1]]) if opening else b""
    except ValueError:
        return b""


def _collect_young_garbage() -> None:
    """Left to itself, the collector would go through all that is parsed so far in one step, and again as that grows."""
    young, _, rounds_since_full = gc.get_count()
    if young > _MANY_NEW_OBJECTS and rounds_since_full < _MOST_ROUNDS:
        gc.collect(1)


def loads(text: bytes) -> Steps[Any]:
    """For a text that we wrote ourselves, and so need not hold against any limit."""
    if len(text) <= LARGE:
        return jsontext.loads(text)
    return (yield from Reader(text, jsontext.loads, sys.maxsize).read())


class Reader:
    """Raises what `load` does: `ValueError` for what is not JSON, and `RecursionError` for what is nested too deep."""

    def __init__(self, text: bytes | bytearray, load: Callable[[bytes], Any], depth_limit: int, start: int = 0) -> None:
        self.depth = 0
        """Exact if it is past the limit."""
        self._text = text
        self._load = load
        self._depth_limit = depth_limit
        self._at = start
        self._reach = SLICE
        """How far to look for a run. It halves when none is found, or each level would search the same slice."""

    def read(self) -> Steps[Any]:
        value = yield from self._begin_value((yield from self._next_mark()), level=0)
        if (yield from self._next_mark()):
            raise self._fault("Extra data")
        return value

    def _begin_value(self, mark: bytes, level: int) -> Steps[Any]:
        """No generator itself, so that each level of nesting takes one frame of the stack."""
        if mark == b"[":
            return self._container(LargeList(), b"[%s]", level + 1)
        if mark == b"{":
            return self._container(LargeDict(), b"{%s}", level + 1)
        return self._string() if mark == b'"' else self._scalar()

    def _container(self, container: LargeList | LargeDict, brackets: bytes, level: int) -> Steps[Any]:
        closer = brackets[-1:]
        self.depth = max(self.depth, level)
        self._at += 1
        if (yield from self._next_mark()) == closer:
            self._at += 1
            return container
        while True:
            yield
            container.steps += 1
            if run := self._run(brackets, level):
                container.extend(run) if isinstance(container, list) else container.update(run)
            elif isinstance(container, list):
                container.append((yield from self._begin_value((yield from self._next_mark()), level)))
            else:
                key = yield from self._key()
                container[key] = yield from self._begin_value((yield from self._next_mark()), level)
            if (mark := (yield from self._next_mark())) not in (b",", closer):
                raise self._fault("Expecting ',' delimiter")
            self._at += 1
            if mark == closer:
                return container

    def _run(self, brackets: bytes, level: int) -> Any:
        """The whole items in the next slice, in a container of their own. It is empty if the first is too long."""
        matched = self._match(_run_of_items(), self._reach).removesuffix(b",")
        items = matched or _deep_item(self._text[self._at : self._at + self._reach], brackets)
        self._reach = min(2 * self._reach if items else max(self._reach // 2, _LEAST_REACH), SLICE)
        run = self._parse(brackets, items)
        if not matched or level + _DEEPEST_IN_A_RUN > self._depth_limit:
            self.depth = max(self.depth, level - 1 + jsontext.depth(run))
        _collect_young_garbage()
        return run

    def _key(self) -> Steps[str]:
        if (yield from self._next_mark()) != b'"':
            raise self._fault("Expecting property name enclosed in double quotes")
        key = yield from self._string()
        if (yield from self._next_mark()) != b":":
            raise self._fault("Expecting ':' delimiter")
        self._at += 1
        return key

    def _string(self) -> Steps[str]:
        self._at += 1
        string = ""
        while True:
            part = bytes(self._text[self._at : self._at + SLICE + _LONGEST_CHARACTER])
            masked = part.replace(b"\\\\", b"..").replace(b'\\"', b"..") if b"\\" in part else part
            end = masked.find(b'"')
            if is_last := end >= 0:
                part = part[:end]
            elif self._at + len(part) == len(self._text):
                raise self._fault("Unterminated string")
            elif unfinished := _UNFINISHED.search(masked, len(part) - _LONGEST_CHARACTER):
                part = part[: unfinished.start()]
            more: str = self._parse(b'"%s"', part)
            string += more  # CPython extends it in place, where a join would copy all of it in one step
            if is_last:
                self._at += 1
                return string
            yield

    def _scalar(self) -> Steps[Any]:
        yield
        return self._parse(b"%s", self._match(_SCALAR, len(self._text)))

    def _next_mark(self) -> Steps[bytes]:
        """Goes past any spaces, and returns the byte that follows them, if there is one."""
        while spaces := self._match(_SPACE, SLICE):
            self._at += len(spaces)
            yield
        return bytes(self._text[self._at : self._at + 1])

    def _match(self, pattern: re.Pattern[bytes], most: int) -> bytes:
        found = pattern.match(self._text, self._at, self._at + most)
        return found[0] if found else b""

    def _parse(self, around: bytes, part: bytes) -> Any:
        """`part` is what comes next in the text."""
        try:
            value = self._load(around % part)
        except JSONDecodeError as error:
            raise self._fault(error.msg.removesuffix(" at")) from None
        except UnicodeDecodeError:
            raise self._fault("Bytes that are not UTF-8") from None
        self._at += len(part)
        return value

    def _fault(self, what: str) -> ValueError:
        return ValueError(f"{what}, at or soon after byte {self._at}")
