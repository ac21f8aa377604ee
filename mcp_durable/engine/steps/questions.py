"""Questions that wait in the journal for a client's replies: an upstream's own, and the request for an approval.

The `input` payload holds `requests` (unanswered, by key) and `replies` (each `{"result": …}` or `{"error": …}`). It
has `state` too when the upstream answered `input_required`, and so must be called again.
"""

import hmac

from mcp_durable.core import envelopes, holds, jsontext, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.events import CallReplied, CallResumed, CallUnparked
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine.steps import decide
from mcp_durable.engine.steps.changes import cancel_call, change
from mcp_durable.journal import Tx

_APPROVAL = "approval"


def request_state(call_id: str, round_number: int, envelope_id: str, key: bytes) -> str:
    """Unguessable, good for one round, and bound to the call and to the envelope that it is given to."""
    return f"{call_id}.{round_number}.{jsontext.digest(['request_state', call_id, round_number, envelope_id], key)}"


def read_state(tx: Tx, state: object, envelope_id: str) -> tuple[Call, int] | None:
    """The call and the round that a `requestState` of ours stands for."""
    if not (isinstance(state, str) and state.isascii() and len(state) < 200 and state.count(".") == 2):
        return None
    call_id, number, _ = state.split(".")
    if not number.isdigit() or not hmac.compare_digest(state, request_state(call_id, int(number), envelope_id, tx.key)):
        return None
    call = tx.calls.get(call_id)
    return (call, int(number)) if call else None


def stored(tx: Tx, call: Call) -> JsonObject:
    return tx.calls.read_payload(call.id, "input") or {"requests": {}, "replies": {}}


def for_client(tx: Tx, call: Call) -> JsonObject:
    """`requests` by key, and `extras`: the other fields of the upstream's `input_required`."""
    if call.pause_reason is not PauseReason.APPROVAL:
        return {"extras": {}, **stored(tx, call)}
    arguments = (tx.calls.read_payload(call.id, "request") or {}).get("arguments", {})
    params = {
        "message": notices.approval_prompt(call, arguments),
        "requestedSchema": {"type": "object", "properties": {}},
    }
    return {"requests": {_APPROVAL: {"method": "elicitation/create", "params": params}}, "extras": {}}


def death_of(tx: Tx, path: str) -> str | None:
    """Why the token of the delegated envelope at this path is dead, if it is."""
    chain = tx.envelopes.chain(path)
    if not chain or chain[-1].path != path:
        return "its envelope has ended"
    return envelopes.death(chain, tx.now)


def cancel_orphan(tx: Tx, known: Call) -> None:
    call = tx.calls.get(known.id)
    if call and call.pause_reason is PauseReason.INPUT and (why := death_of(tx, call.caller_path)):
        cancel_call(tx, call, by="proxy", reason=f"its server has a question, and {why}")


def post(tx: Tx, call: Call, requests: JsonObject) -> None:
    """Say which questions are open now, for a call whose request or task stays open upstream."""
    if not requests:
        tx.calls.drop_payloads(call.id, ["input"])
        if call.phase is Phase.PARKED:
            change(tx, call, CallResumed(tx.now) if call.job else CallUnparked(tx.now))
        return
    asked = stored(tx, call)
    replies = {key: each for key, each in asked["replies"].items() if key in requests and "state" not in asked}
    unanswered = {key: each for key, each in requests.items() if key not in replies}
    tx.calls.put_payload(call.id, "input", jsontext.encode({"requests": unanswered, "replies": replies}))
    if unanswered and call.pause_reason is not PauseReason.INPUT:
        change(tx, call, holds.for_input(call, tx.now))


def take_approval(tx: Tx, call: Call, replies: JsonObject, by: str) -> Call:
    reply = object_at(replies, _APPROVAL, "result")
    call = change(tx, call, CallReplied(tx.now, partial=True))  # spends the `requestState`
    if (call.expires_at or 0) <= tx.now or reply.get("action") not in ("accept", "decline"):
        return call
    if reply["action"] == "accept" and False not in object_at(reply, "content").values():
        return decide.approve(tx, call, by, None)
    return decide.deny(tx, call, by, None)


def take_round(tx: Tx, call: Call, replies: JsonObject, by: str) -> Call:
    """All that a client has to say in one round. An upstream that is called again gets it as it is."""
    if call.pause_reason is not PauseReason.INPUT:
        return call
    errors = [object_at(reply, "error") for reply in replies.values() if "error" in reply]
    if errors and (call.job or call.phase is Phase.QUEUED):  # a modern server has no way to be told
        why = f"the client did not answer its server's question ({str(errors[0].get('message'))[:200]})"
        return cancel_call(tx, call, by=by, reason=why)
    asked = stored(tx, call)
    if "state" not in asked:
        return _take_fitting(tx, call, asked, replies)
    asked["replies"] |= replies
    tx.calls.put_payload(call.id, "input", jsontext.encode(asked))
    return change(tx, call, CallReplied(tx.now))


def take_some(tx: Tx, call: Call, replies: JsonObject) -> None:
    """Replies to a task's questions, which may come a few at a time."""
    asked = stored(tx, call)
    if call.pause_reason is PauseReason.INPUT and replies.keys() & asked["requests"].keys():
        _take_fitting(tx, call, asked, replies)


def _take_fitting(tx: Tx, call: Call, asked: JsonObject, replies: JsonObject) -> Call:
    for key, reply in replies.items():
        if key in asked["requests"]:
            del asked["requests"][key]
            asked["replies"][key] = reply
    tx.calls.put_payload(call.id, "input", jsontext.encode(asked))
    return change(tx, call, CallReplied(tx.now, partial=bool(asked["requests"])))
