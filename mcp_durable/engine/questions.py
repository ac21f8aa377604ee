"""An upstream's questions that wait in the journal for a client's replies.

The `input` payload holds `requests` (unanswered, by key) and `replies` (each `{"result": …}` or `{"error": …}`). It
has `state` too when the upstream answered `input_required`, and so must be called again.
"""

import hmac

from mcp_durable.core import gate, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.engine.changes import change
from mcp_durable.journal import Tx


def request_state(call: Call, envelope_id: str, key: bytes, round_number: int | None = None) -> str:
    """Unguessable, good for one round, and bound to the call and to the envelope that it is given to."""
    number = call.round if round_number is None else round_number
    return f"{call.id}.{number}.{jsontext.digest(['request_state', call.id, number, envelope_id], key)}"


def read_state(tx: Tx, state: object, envelope_id: str) -> tuple[Call, int] | None:
    """The call and the round that a `requestState` of ours stands for."""
    parts = state.split(".") if isinstance(state, str) and state.isascii() and len(state) < 200 else []
    if len(parts) != 3 or not parts[1].isdigit() or (call := tx.calls.get(parts[0])) is None:
        return None
    genuine = hmac.compare_digest(str(state), request_state(call, envelope_id, tx.key, int(parts[1])))
    return (call, int(parts[1])) if genuine else None


def _read(tx: Tx, call: Call) -> JsonObject:
    return tx.calls.read_payload(call.id, "input") or {"requests": {}, "replies": {}}


def reply(tx: Tx, call: Call, replies: JsonObject, *, whole: bool) -> Call:
    """With `whole`, an upstream that is called again gets the replies as they are, and asks again if it must."""
    if call.pause_reason is not PauseReason.INPUT:
        return call
    asked = _read(tx, call)
    goes_as_is = whole and "state" in asked
    fitting = replies if goes_as_is else {key: each for key, each in replies.items() if key in asked["requests"]}
    if not fitting and not whole:
        return call
    asked["replies"] |= fitting
    unanswered = {key: each for key, each in asked["requests"].items() if key not in fitting}
    asked["requests"] = asked["requests"] if goes_as_is else unanswered
    tx.calls.put_payload(call.id, "input", jsontext.encode(asked))
    return change(tx, call, event(Kind.REPLIED, tx.now, partial=(bool(unanswered) and not goes_as_is) or None))


def post(tx: Tx, call: Call, requests: JsonObject) -> None:
    """Say which questions are open now, for a call whose request or task stays open upstream."""
    asked = _read(tx, call)
    replies = {key: each for key, each in asked["replies"].items() if key in requests and "state" not in asked}
    unanswered = {key: each for key, each in requests.items() if key not in replies}
    if not requests:
        tx.calls.drop_payloads(call.id, ["input"])
    else:
        tx.calls.put_payload(call.id, "input", jsontext.encode({"requests": unanswered, "replies": replies}))
    if unanswered and call.pause_reason is not PauseReason.INPUT:
        kind = Kind.PARKED if call.phase is Phase.RUNNING else Kind.HELD
        change(tx, call, gate.hold(PauseReason.INPUT, tx.now, "its server needs input from the client", kind=kind))
    elif not requests and call.phase is Phase.PARKED:
        change(tx, call, event(Kind.RESUMED if call.job else Kind.UNPARKED, tx.now))
