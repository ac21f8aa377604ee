"""Storing what was read around a write, and holding an undo to it.

A state is stored in the transaction that sends its write, and the state after in the one that records the answer.
Writes to one subject are counted in the journal, so a reading that any worker's write has overtaken is never kept.
"""

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog import packs
from mcp_durable.core import captures, folding, jsontext
from mcp_durable.core.calls import Call, Captured
from mcp_durable.core.captures import Change, Marks, NoUndo, Reader, Recipe, State
from mcp_durable.core.errors import DurableError
from mcp_durable.core.events import CallFailed
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import without_tokens
from mcp_durable.journal import Payload, Tx

NOT_CAPTURED = "what it replaced was not captured"


class Overtaken(DurableError):
    """Another write to the same subject was sent after the reading began. It is to be read again."""


class Reading(Struct):
    """What was read just before a call is sent."""

    subject: str = ""
    state: State | None = None
    missed: str | None = None
    """Why there is no state."""
    writers: frozenset[str] | None = None
    """The latest writes to its subject, when the reading began, if it did."""
    may_repeat: bool = False


class Outcome(Struct):
    """A capture as the read after its write has left it."""

    captured: Captured
    payload: Payload | None = None


def recipe_of(write: Call) -> Recipe | None:
    """`None` unless its capture is a pack's. Raises `NoUndo`."""
    capture = write.rule.capture
    return packs.recipe(capture.pack, write.tool) if capture and capture.pack else None


def reader_for(write: Call, request: JsonObject, limit: int) -> Reader:
    """Raises `NoUndo`."""
    if (capture := write.rule.capture) is None:
        raise NoUndo(NOT_CAPTURED)
    facts = write.facts(request)
    if (recipe := recipe_of(write)) is None:
        return Reader(lambda: captures.read_by_rule(capture, facts))
    if folding.clash_anywhere(facts["arguments"], {}):
        raise NoUndo("its arguments spell one key in two ways, so what it touched is not certain")
    return Reader(lambda: recipe.read(facts["arguments"], limit))


def subject_of(write: Call, reader: Reader, key: bytes) -> str:
    """Two names for one reference server may well mean the same files."""
    capture = write.rule.capture
    return jsontext.digest([(capture and capture.pack) or write.server, reader.next], key)


def writers(tx: Tx, subject: str) -> dict[str, bool]:
    """The latest write to a subject, and any other that was under way when it was sent: whether each still is."""
    return tx.limits.counted(f"/{subject}/")


def seal(marks: Marks, key: bytes) -> str:
    return jsontext.digest(marks, key)


# Before a call is sent


def checked(write: Call, request: JsonObject, state: State, limit: int) -> State:
    """The state, if it is one to keep. Raises `NoUndo`."""
    recipe = recipe_of(write)
    if recipe and recipe.obstacle and (why := recipe.obstacle(write.arguments_sent(request), state)):
        raise NoUndo(why)
    if captures.size_of(state) > limit:
        raise NoUndo(f"what it replaced is larger than the limit of {limit} bytes (captures.max_size)")
    body = jsontext.encode(state)
    if recipe is None and captures.is_lossy(body.decode()):
        raise NoUndo(captures.NOT_TEXT)
    if without_tokens(body) != body:
        raise NoUndo("what it replaced holds an envelope token, which is never stored")
    return state


def still_true(tx: Tx, reading: Reading) -> Reading:
    """For a call that is about to be sent. Raises `Overtaken`."""
    if not reading.subject:
        return reading
    tx.lock(reading.subject)
    if reading.writers is None or writers(tx, reading.subject).keys() == reading.writers:
        return reading
    if reading.may_repeat:
        raise Overtaken("another write came first")
    return replace(reading, state=None, missed=captures.OVERLAPPED)


def undo_obstacle(tx: Tx, undo: Call, reading: Reading | None) -> CallFailed | None:
    """An undo that rests on a capture is sent only in the state that its call left."""
    if undo.expects is None:
        return None
    if reading is None or reading.state is None:
        why = (reading and reading.missed) or "nothing was read"
        return CallFailed(tx.now, f"whether anything has changed since could not be checked: {why}", code="unchecked")
    if (found := seal(captures.marks(reading.state), tx.key)) == undo.expects:
        return None
    write = tx.calls.get(undo.compensates or "")
    as_before = write and write.captured and write.captured.before == found
    return CallFailed(tx.now, captures.AS_BEFORE if as_before else captures.CHANGED, code="changed")


def keep(tx: Tx, call: Call, reading: Reading) -> Captured | None:
    """For a call that this transaction sends. An undo keeps nothing, since nobody undoes it."""
    if reading.subject:
        tx.limits.count_while_under_way(f"/{reading.subject}/", call.id, tx.now)
    if call.expects:
        return None
    if reading.state is None:
        return Captured(reading.subject, missed=reading.missed)
    tx.calls.put_payload(call.id, "before", body := jsontext.encode(reading.state))
    return Captured(reading.subject, before=seal(captures.marks(reading.state), tx.key), bytes=len(body))


# Afterwards


def outcome(captured: Captured, state: State, limit: int, on_retry: Reading | None, key: bytes) -> Outcome:
    """Of the state after a write only its marks are kept.

    A write that was sent again must have found either what it first did, or its own work.
    """
    marks = captures.marks(state)
    if on_retry:
        found = on_retry.state is not None and seal(captures.marks(on_retry.state), key)
        if found not in (captured.before, seal(marks, key)):
            return Outcome(replace(captured, missed="it was sent twice, and something may have changed in between"))
    body = without_tokens(jsontext.encode(marks))
    captured = replace(captured, after=seal(marks, key), limit=limit, bytes=captured.bytes + len(body))
    return Outcome(captured, Payload("after", body))


def state_before(tx: Tx, write: Call) -> State:
    """Raises `NoUndo`."""
    if (captured := write.captured) is None or captured.before is None:
        raise NoUndo((captured and captured.missed) or NOT_CAPTURED)
    state = tx.calls.read_payload(write.id, "before")
    if state is None or seal(captures.marks(state), tx.key) != captured.before:
        raise NoUndo("what it replaced is no longer stored intact")
    return state


def change_by(tx: Tx, write: Call, request: JsonObject) -> Change:
    """Raises `NoUndo`."""
    if write.captured and write.captured.missed:
        raise NoUndo(write.captured.missed)
    before, after = state_before(tx, write), tx.calls.read_payload(write.id, "after")
    if not (write.captured and write.captured.after):
        raise NoUndo("its answer came late or not at all, so a later change could not be told from its own")
    if after is None or seal(after, tx.key) != write.captured.after:
        raise NoUndo("what it left is no longer stored intact")
    return Change(write.arguments_sent(request), before, after)
