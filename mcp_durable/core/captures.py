"""What a write replaces: how it is read, and what follows from having read it.

A capture reads the *state* of what a write touches, just before the write and just after it. An undo puts the first
back, and is sent only while the second still holds. Nothing here sends anything: a `Reader` only says what to ask next.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

from mcp_durable.core import jsontext, paths
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import Capture

State = dict[str, Any]
"""Named parts, such as the files at two paths. A part that does not exist is left out."""
Marks = dict[str, str]
"""A state with a digest in place of each part, which is enough to tell a change."""

CHANGED = "what it wrote has changed since"
AS_BEFORE = "what it wrote has already been put back"
OVERLAPPED = "another write to its server was under way at the same time, so what it replaced is not certain"
NOT_TEXT = "what it replaced is not UTF-8 text, so it cannot be restored exactly"
_REPLACEMENT_CHARACTER = "\ufffd"


class NoUndo(DurableError):
    """The message says why. It is stored with events, so it names no argument and nothing that was read."""


class ToolCall(NamedTuple):
    tool: str
    arguments: JsonObject


Reads = Generator[ToolCall, JsonObject, State]
"""Yields each read, is sent its result, and returns the state. It may raise `NoUndo`."""


class UndoStep(NamedTuple):
    tool: str
    arguments: JsonObject
    expects: Marks | None = None
    """The state that it may be sent in. `None` for an undo that has no capture."""


class Change(NamedTuple):
    """What one write did."""

    arguments: JsonObject
    before: State
    after: Marks

    def left(self, name: str, part: Any) -> bool:
        return self.after.get(name) == jsontext.digest(part)

    @property
    def added(self) -> list[str]:
        return [name for name in self.after if name not in self.before]

    @property
    def removed(self) -> list[str]:
        return [name for name in self.before if name not in self.after]


class Recipe(NamedTuple):
    """A pack's code for one tool."""

    read: Callable[[JsonObject, int], Reads]
    """From the call's arguments, and the most bytes that are worth reading."""
    undo: Callable[[Change], list[UndoStep]] | None = None
    """For a write that changed something. Raises `NoUndo`."""
    obstacle: Callable[[JsonObject, State], str | None] | None = None
    """Why a write with these arguments, made in this state, could never be undone."""
    applied: Callable[[JsonObject, State, State], bool | None] | None = None
    """Whether a write took effect, from its arguments, the state before it, and a different one now."""


class Reader:
    """Reads one state. Each method raises `NoUndo` where it cannot be had."""

    def __init__(self, begin: Callable[[], Reads]) -> None:
        def reads() -> Reads:
            return (yield from begin())

        self.state: State = {}
        self._reads = reads()
        self.next = self._advance(lambda: next(self._reads))
        """`None` once `state` is complete."""

    def take(self, result: JsonObject) -> None:
        self.next = self._advance(lambda: self._reads.send(result))

    def _advance(self, step: Callable[[], ToolCall]) -> ToolCall | None:
        try:
            return step()
        except StopIteration as end:
            self.state = end.value
            return None
        except paths.MissingField as missing:
            raise NoUndo(f"what it replaced was not captured: {missing.message}") from None
        except (LookupError, TypeError, ValueError, AttributeError):  # a model wrote the one, and a server the other
            raise NoUndo("its arguments, or what its server showed, are not of the form that was expected") from None


def ask(tool: str, **arguments: Any) -> Generator[ToolCall, JsonObject, JsonObject]:
    """One read, which must succeed."""
    return succeeded(tool, (yield ToolCall(tool, arguments)))


def succeeded(tool: str, result: JsonObject) -> JsonObject:
    if result.get("isError"):
        raise NoUndo(f"{tool} reported an error, so what it touched could not be read")
    return result


def text_in(result: JsonObject) -> str:
    if (text := paths.text_of(result)) is None:
        raise ValueError("the result has no text")
    return text


def read_by_rule(capture: Capture, facts: JsonObject) -> Reads:
    """For a capture that a user wrote. Its state has one part, which is `$.before`."""
    read = ToolCall(capture.tool, paths.fill(capture.arguments, facts))
    result = succeeded(read.tool, (yield read))
    return {jsontext.dumps(read): paths.lookup(capture.value, paths.shown_by(result))}


def value_in(state: State) -> Any:
    """`$.before`, of what `read_by_rule` returned."""
    return next(iter(state.values()))


def is_lossy(text: str) -> bool:
    """A server puts this character in place of bytes that are not UTF-8, and nothing tells it from a real one."""
    return _REPLACEMENT_CHARACTER in text


def size_of(state: State) -> int:
    """In bytes. Text counts as it would in a file."""
    return sum(size_of_text(part) if isinstance(part, str) else len(jsontext.encode(part)) for part in state.values())


def size_of_text(text: str) -> int:
    return len(text.encode("utf-8", "surrogatepass"))


def marks(state: State) -> Marks:
    return {name: jsontext.digest(part) for name, part in state.items()}


class Forecast:
    """How things will stand as a plan's undos run, one after another, for telling now which of them would be refused.

    It errs on the side of letting an undo try, since each is checked again just before it is sent.
    """

    def __init__(self) -> None:
        self._restored: dict[tuple[str, str], str | None] = {}
        self._going: set[str | None] = set()
        """What those undos take away. One part can go by two names, such as a relative path and an absolute one."""

    def will_hold(self, place: str, expected: Marks, now: Marks) -> bool:
        """`place` tells one server's names from another's."""
        for name in expected.keys() | now.keys():
            then = self._restored.get((place, name), now.get(name))
            if then != expected.get(name) and then not in self._going:
                return False
        return True

    def undo(self, place: str, change: Change) -> None:
        before = marks(change.before)
        for name in before.keys() | change.after.keys():
            if before.get(name) != change.after.get(name):
                self._restored[place, name] = before.get(name)
                self._going.add(change.after.get(name))
