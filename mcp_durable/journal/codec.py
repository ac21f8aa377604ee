"""Between typed records and the text that the journal stores: the one place that codes them.

Whatever `core.jsontext` keeps is kept here too: integers of any size, lone surrogates, exact decimals and NaN.
A damaged record is an error that names it. A damaged event is `Unreadable`, so that the others can still be read.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar

import msgspec

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.continuity import Sighting
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import AnyEvent, Unreadable
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.journal.store import JournalError

T = TypeVar("T")

_DAMAGE = (msgspec.MsgspecError, ValueError, OverflowError, RecursionError)
_EVENTS = list[AnyEvent]


def storable(text: str) -> str:
    """For a column of text: without what a database refuses there, NUL and lone surrogates."""
    if text.isascii() and "\0" not in text:
        return text
    return jsontext.dumps(text)[1:-1]


def marks(values: Collection[object]) -> str:
    """The placeholders of an `IN (…)`. With no values it matches nothing."""
    return ", ".join("?" * len(values)) or "NULL"


def encode(value: Any) -> str:
    return jsontext.encode(value).decode()


def decode_json(text: str) -> Any:
    return jsontext.loads(text)


@cache
def _decoder(kind: Any) -> Callable[[str], Any]:
    return msgspec.json.Decoder(kind, float_hook=jsontext.parse_float).decode


def _record(text: str, kind: Any) -> Any:
    try:
        return _decoder(kind)(text)
    except _DAMAGE:  # msgspec's parser refuses a lone surrogate and NaN
        pass
    try:
        return msgspec.convert(jsontext.loads(text), kind)
    except _DAMAGE as error:
        raise JournalError(
            f"The journal is corrupt: the record that begins {text[:48]!r} is no {kind.__name__} ({error}). "
            "Restore the journal from a backup.",
            code="journal_corrupt",
        ) from None


def decode_as(text: str, kind: type[T]) -> T:
    record: T = _record(text, kind)
    return record


def decode_call(text: str) -> Call:
    call: Call = _record(text, Call)
    return call


def decode_envelope(text: str) -> Envelope:
    envelope: Envelope = _record(text, Envelope)
    return envelope


def decode_worker(text: str) -> WorkerRecord:
    worker: WorkerRecord = _record(text, WorkerRecord)
    return worker


def decode_sighting(line: bytes) -> Sighting | None:
    """`None` for a line that was cut short."""
    try:
        sighting: Sighting = _record(line.decode(errors="replace"), Sighting)
    except JournalError:
        return None
    return sighting


def decode_events(text: str) -> list[AnyEvent | Unreadable]:
    try:
        return list(_decoder(_EVENTS)(text))
    except _DAMAGE:
        pass
    try:
        stored = msgspec.convert(jsontext.loads(text), list)
    except _DAMAGE as error:
        return [Unreadable(0, str(error))]
    return [_event(each) for each in stored]


def _event(stored: Any) -> AnyEvent | Unreadable:
    try:
        event: AnyEvent = msgspec.convert(stored, AnyEvent)
    except _DAMAGE as error:
        at = jsontext.object_at(stored).get("at")
        return Unreadable(at if isinstance(at, float) else 0, str(error))
    return event
