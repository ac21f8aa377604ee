"""Server-sent events, read as bytes. An event past the size limit costs only itself, not its stream."""

import re
from collections.abc import Callable
from io import BytesIO

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.slices import LARGE
from mcp_durable.wire.large.turns import InOrder
from mcp_durable.wire.lines import EDGE, LineReader
from mcp_durable.wire.messages import Limits, object_in

_BOM = b"\xef\xbb\xbf"
_FIELD = len(_BOM + b"data: ")
_JSON = (b"{", b"[")
_FIELDS = re.compile(rb"(data|event|id|retry)?:")
LONGEST_FIELD = len(b"event:")


def opening(body: bytes) -> bytes:
    """The first bytes of a body that say something."""
    return body.removeprefix(_BOM).lstrip()[:LONGEST_FIELD]


def are_events(body: bytes, *, labelled: bool) -> bool:
    """Servers label events as JSON, and JSON as events. So the label counts only where the body looks like neither."""
    start = opening(body)
    return not start.startswith(_JSON) and (labelled or _FIELDS.match(start) is not None)


def last_message(body: bytes) -> JsonObject:
    """The object that a whole small body is, or ends in. Empty if there is none."""
    found = [body]
    if are_events(body, labelled=False):
        reader = EventReader(Limits(), lambda _, data: found.append(data), lambda *_: None)
        reader.feed(body)
        reader.finish()
    return object_in(found[-1])


class EventReader:
    """Calls `on_event(kind, data)` for each event with data. One reader follows a stream as it is resumed."""

    def __init__(
        self,
        limits: Limits,
        on_event: Callable[[str, bytes], None],
        on_oversized: Callable[[int, bytes, bytes], None],
        in_order: InOrder | None = None,
    ) -> None:
        self.in_order = in_order or InOrder()
        """Where `on_event` leaves its work on a large event. Whoever feeds this reader has that catch up."""
        self.last_id = b""
        self.retry: float | None = None
        """Seconds that the server asks us to wait before we reconnect."""
        self._limit = limits.size
        self._on_event = on_event
        self._on_oversized = on_oversized
        self.restart()

    def restart(self) -> None:
        """A new connection begins: forget an event that was cut short."""
        longest = Limits(max(self._limit + _FIELD, EDGE))
        self._lines = LineReader(longest, self._line, self._long_line, keep_blank=True)
        self._after_return = False
        self._first_line = True
        self._in_data = False
        """The line under way is a long one of data, whose beginning has been added."""
        self._id = self.last_id
        self._clear()

    def _clear(self) -> None:
        self._kind = ""
        self._data = BytesIO()  # a list would take forty bytes for each empty line
        self._size = -1  # the lines are joined by one newline fewer than there are lines
        self._head = self._tail = b""

    def feed(self, data: bytes) -> None:
        if not data:
            return
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        self._lines.feed(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        # A long line is added as it comes. At its end, taking the field's name off would copy all of it.
        if part := self._lines.take_unfinished(b"" if self._in_data else b"data:", LARGE):
            self._line(part)
            self._in_data = True

    def finish(self) -> None:
        """The body has ended: deliver a last event that no blank line follows."""
        self._lines.finish()
        self._dispatch()

    def _line(self, line: bytes) -> None:
        if self._in_data:
            self._add(len(line), line, line)
            return
        if self._first_line:
            self._first_line, line = False, line.removeprefix(_BOM)
        if not line:
            self._dispatch()
            return
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._add(len(value), value, value)
        elif field == b"event":
            self._kind = value.decode("utf-8", "replace")
        elif field == b"id" and b"\0" not in value:
            self._id = value
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000

    def _long_line(self, size: int, head: bytes, tail: bytes) -> None:
        if self._in_data:
            self._add(size, head, tail)
            return
        if self._first_line:
            self._first_line = False
            if head.startswith(_BOM):
                size, head = size - len(_BOM), head.removeprefix(_BOM)
        if head.startswith(b"data:"):
            value = head.removeprefix(b"data:").removeprefix(b" ")
            self._add(size - len(head) + len(value), value, tail)

    def _add(self, size: int, value: bytes, tail: bytes) -> None:
        joins = self._size >= 0 and not self._in_data
        self._size += size if self._in_data else size + 1
        self._in_data = False
        self._head = (self._head + value[:EDGE])[:EDGE]
        self._tail = (self._tail + tail[-EDGE:])[-EDGE:]
        if self._size > self._limit:
            self._data = BytesIO()
            return
        if joins:
            self._data.write(b"\n")
        self._data.write(value)

    def _dispatch(self) -> None:
        self.last_id = self._id
        kind, data, size, head, tail = self._kind, self._data.getvalue(), self._size, self._head, self._tail
        self._clear()
        if size > self._limit:
            self._on_oversized(size, head, tail)
        elif data and not data.isspace():
            self._on_event(kind or "message", data)
