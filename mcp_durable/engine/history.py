"""A call's whole story: as the journal has it, and as its events alone tell it."""

from msgspec.structs import asdict

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.events import fold
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.records import call_record, event_record
from mcp_durable.core.states import IllegalEvent
from mcp_durable.engine import ids
from mcp_durable.engine.checkpoint import intact_request
from mcp_durable.journal import Tx


def record_of(tx: Tx, call: Call) -> JsonObject:
    return call_record(call, tx.calls.read_payload(call.id, "request"))


def story(tx: Tx, call: Call) -> JsonObject:
    answer, asked = (tx.calls.read_payload(call.id, "answer") or {}), tx.calls.read_payload(call.id, "input")
    return {
        **record_of(tx, call),
        "result": answer.get("result"),
        "error": answer.get("error"),
        "questions": asked["requests"] if asked and call.pause_reason == "input" else None,
        "rule": call.checkpoint["rule"],
        "workspace": call.checkpoint["cwd"],
        "events": [event_record(each.seq, each.event) for each in tx.events_of(call.id)],
    }


def replay(tx: Tx, stored: Call) -> JsonObject:
    """The story re-derived from the events, with `verified`, and `problems` where the journal disagrees with itself."""
    problems, call = [], stored
    try:
        call = fold(each.event for each in tx.events_of(stored.id))
    except (IllegalEvent, KeyError, TypeError, ValueError) as error:
        problems.append(f"its events are not a possible history: {error}")
    derived, kept = (jsontext.loads(jsontext.encode(asdict(each))) for each in (call, stored))
    problems += [
        f"its record has {name} {kept[name]!r}, and its events give {derived[name]!r}"
        for name in sorted(kept)
        if derived[name] != kept[name]
    ]
    if tx.calls.payload(call.id, "request") is not None and intact_request(tx, call) is None:
        problems.append("its stored arguments or checkpoint are not those that were accepted")
    answer = tx.calls.payload(call.id, "answer")
    if answer is not None and ids.payload_digest(answer, tx.key) != call.answer_digest:
        problems.append("its stored answer is not the one that was received")
    return {**story(tx, call), "verified": not problems, "problems": problems}
