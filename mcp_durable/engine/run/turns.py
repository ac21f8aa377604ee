"""Keeping one caller's calls to a server in their order, although some must first have what they replace read.

A call takes a turn only if it captures, or if it would otherwise overtake one that does. So most never do. A line is
in memory, and each call in it is held in the journal as not yet sent.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from mcp_durable.core.calls import Call

Key = tuple[str, str, str]


def line_of(call: Call) -> Key:
    return call.principal, call.checkpoint.isolation, call.server


class Line:
    def __init__(self, on_empty: Callable[[], object]) -> None:
        self.waiting: dict[Turn, None] = {}
        """Those that are not yet sent, first to last."""
        self.sent: set[Turn] = set()
        """Those whose attempt is under way, and is followed by a read."""
        self.writes = 0
        """How many have been sent to its server since the line began, with a turn or without."""
        self._on_empty = on_empty

    def move_up(self) -> None:
        if first := next(iter(self.waiting), None):
            first.has_come.set()
        elif not self.sent:
            self._on_empty()

    def hurry(self) -> None:
        """A read has timed out. Those who waited behind it do not each wait as long again."""
        for turn in self.waiting:
            turn.hurried = True


class Turn:
    def __init__(self, line: Line, *, captures: bool) -> None:
        self.line = line
        self.has_come = asyncio.Event()
        self.hurried = False
        self.has_task = False
        """Its call's task has taken it over from the request, and will end it."""
        self.is_over = False
        self._captures = captures
        line.waiting[self] = None
        line.move_up()

    @property
    def is_waiting(self) -> bool:
        return self in self.line.waiting

    def pass_on(self) -> None:
        """Its call has been sent."""
        if self._captures:
            self.line.sent.add(self)
            del self.line.waiting[self]
            self.line.move_up()
        else:
            self.end()

    def end(self) -> None:
        if not self.is_over:
            self.is_over = True
            self.line.waiting.pop(self, None)
            self.line.sent.discard(self)
            self.line.move_up()


class Turns:
    """One workspace's lines."""

    def __init__(self) -> None:
        self._lines: dict[Key, Line] = {}

    def take(self, call: Call) -> Turn | None:
        """`None` for a call that need not wait."""
        if not (self._lines or call.reads_first):
            return None
        line = self._lines.get(key := line_of(call))
        if not call.reads_first and (line is None or (call.is_read and not line.waiting)):
            return None
        if line is None:
            line = self._lines[key] = Line(partial(self._lines.pop, key))
        return Turn(line, captures=call.reads_first)

    def note_sent(self, call: Call, turn: Turn | None) -> None:
        if self._lines and not call.is_read and (line := self._lines.get(line_of(call))):
            line.writes += 1
        if turn:
            turn.pass_on()
