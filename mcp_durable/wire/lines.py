"""Newline framing, and what can still be learnt from a frame that cannot be parsed.

It knows nothing of what a message means. It never keeps more of a line than the size limit.
"""

import re
from collections.abc import Callable
from io import BytesIO

from mcp_durable.core import jsontext
from mcp_durable.wire.messages import Limits, RequestId, is_request_id

EDGE = 512
"""How many bytes are kept from each end of a frame that is discarded."""


class LineReader:
    """Splits bytes into lines, in linear time. Blank lines are skipped unless `keep_blank`.

    A line past the limit is discarded as it streams. `on_oversized` then gets its size and its two ends.
    """

    def __init__(
        self,
        limits: Limits,
        on_line: Callable[[bytes], None],
        on_oversized: Callable[[int, bytes, bytes], None],
        *,
        keep_blank: bool = False,
    ) -> None:
        self._limit = limits.size
        self._on_line = on_line
        self._on_oversized = on_oversized
        self._keep_blank = keep_blank
        self._buffer = BytesIO()  # it gives its bytes up without a copy
        self._size = 0
        self._tail = b""
        self._head: bytes | None = None  # set while discarding

    def feed(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n") if 0x0A in data else (data,)
        for line in lines:
            if self._size or len(line) > self._limit:
                self._keep(line)
                self._flush()
            else:
                self._emit(line.removesuffix(b"\r"))
        if rest:
            self._keep(rest)

    def finish(self) -> None:
        """The input has ended: deliver a last line that has no newline."""
        if self._size:
            self._flush()

    def take_unfinished(self, prefix: bytes, least: int) -> bytes:
        """What has come of a line, if that has this prefix and size. The rest will pass for a line of its own."""
        if self._size < least or self._head is not None or not (part := self._buffer.getvalue()).startswith(prefix):
            return b""
        self._size, self._tail, self._buffer = 0, b"", BytesIO()
        return part

    def _keep(self, part: bytes) -> None:
        self._size += len(part)
        self._tail = (self._tail + part[-EDGE:])[-EDGE:]
        # The carriage return of a CRLF is not part of the line.
        if self._head is None and self._size - self._tail.endswith(b"\r") <= self._limit:
            self._buffer.write(part)
            return
        self._head = ((self._head or self._buffer.getvalue()[:EDGE]) + part[:EDGE])[:EDGE]
        self._buffer = BytesIO()

    def _flush(self) -> None:
        size, head, tail, buffer = self._size, self._head, self._tail, self._buffer
        self._size, self._head, self._tail, self._buffer = 0, None, b"", BytesIO()
        size -= tail.endswith(b"\r")
        if head is None:
            buffer.truncate(size)  # which copies nothing
            self._emit(buffer.getvalue())
        else:
            self._on_oversized(size, head, tail.removesuffix(b"\r"))

    def _emit(self, line: bytes) -> None:
        if self._keep_blank or (line and not line.isspace()):
            self._on_line(line)


_STRING = rb'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rb"\s*(" + _STRING + rb'|[{}\[\],:]|[^\s{}\[\],:"]+)', re.DOTALL)
# A key that follows a comma cannot lie inside a string, whose quotes would be escaped.
_LAST_MEMBER = re.compile(rb',\s*"(\w+)"\s*:\s*(' + _STRING + rb"|[-+.\w]+)\s*\Z", re.DOTALL)
_SCANNED = 64 * 1024


def salvage(head: bytes | bytearray, tail: bytes = b"") -> dict[str, object]:
    """The top-level members that the ends of a broken frame show. A value that is not certain is `None`.

    With no `tail`, `head` is the whole frame or its beginning.
    """
    start = bytes(head[:_SCANNED]).removeprefix(b"\xef\xbb\xbf")
    members: dict[str, bytes] = {}
    tokens: list[bytes] = []
    position = depth = 0
    while (found := _TOKEN.match(start, position)) and (depth or not position):
        token, position = found[1], found.end()
        if not depth and token != b"{":
            return {}
        if depth == 1:
            if token == b":" and len(tokens) == 1 and tokens[0].startswith(b'"'):
                members.setdefault(tokens[0][1:-1].decode("latin-1"), b"")
            if token not in (b",", b"}"):
                tokens.append(token)
            elif len(tokens) == 3 and tokens[1] == b":":
                members[tokens[0][1:-1].decode("latin-1")] = tokens[2]
                tokens = []
            else:
                tokens = []
        depth += (token in (b"{", b"[")) - (token in (b"}", b"]"))
    # A frame that was read to its end and never closed was cut short: its last brace is an inner one.
    whole = bool(tail) or len(head) > _SCANNED
    end = bytes((tail or head)[-EDGE:]).rstrip()
    if members and whole and end.endswith(b"}"):
        end, last = end[:-1], {}
        while found := _LAST_MEMBER.search(end):
            last[found[1].decode()], end = found[2], end[: found.start()]
        if tail or "jsonrpc" in last or head.count(b"{") == head.count(b"}"):
            members = last | {key: value for key, value in members.items() if value or key not in last}
    return {key: _scalar(value) for key, value in members.items()}


def _scalar(text: bytes) -> object:
    try:
        return jsontext.loads(text)
    except ValueError:
        return None


def salvage_id(head: bytes | bytearray, tail: bytes = b"") -> RequestId | None:
    """The top-level id of a frame that could not be parsed, only when it is certain."""
    found = salvage(head, tail).get("id")
    return found if isinstance(found, str | int) and is_request_id(found) else None


def is_reply(head: bytes | bytearray, tail: bytes = b"") -> bool:
    """Whether a frame that could not be parsed answers a request. Its id is then not one of its sender's."""
    seen = salvage(head, tail)
    return "method" not in seen and ("result" in seen or "error" in seen)


def salvage_request_id(head: bytes | bytearray) -> RequestId | None:
    return None if is_reply(head) else salvage_id(head)
