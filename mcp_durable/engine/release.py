"""Letting a held call go, if everything that was true when it was accepted still is."""

from dataclasses import dataclass

from mcp_durable.core import gate
from mcp_durable.core.calls import Call
from mcp_durable.core.events import event
from mcp_durable.core.gate import Outage, Situation
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import Rule
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.engine.changes import calls_ahead, change, written_since
from mcp_durable.engine.checkpoint import Permission, intact_request, pass_gate
from mcp_durable.journal import Tx


@dataclass
class Findings:
    """What the worker saw of the call's upstream just now."""

    rule: Rule
    digests: JsonObject
    """`entry`, and `tool` when the upstream is up."""
    outage: Outage | None = None


def owned(tx: Tx, known: Call) -> Call | None:
    """The call, if the worker that knew it so still owns it under the same fence."""
    call = tx.calls.get(known.id, known)
    return call if call and call.owner and (call.owner, call.fence) == (known.owner, known.fence) else None


def adopt(tx: Tx, call_id: str, worker: str) -> Call | None:
    call = tx.calls.get(call_id)
    if call is None or call.owner is not None or call.due_at is None:
        return call
    return tx.record(call, event(Kind.ADOPTED, tx.now, worker=worker))


def let_time_pass(tx: Tx, known: Call) -> None:
    if (call := owned(tx, known)) and (happened := gate.lapse(call, tx.now)):
        change(tx, call, happened)


def _continued(tx: Tx, call: Call, request: JsonObject) -> JsonObject:
    """The request with the client's replies, when the upstream's last answer was `input_required`."""
    asked = tx.calls.read_payload(call.id, "input") if call.round else None
    if not asked or "state" not in asked:
        return request
    request = {name: value for name, value in request.items() if name not in ("inputResponses", "requestState")}
    if asked["replies"] or asked["requests"]:
        request["inputResponses"] = {key: reply.get("result") for key, reply in asked["replies"].items()}
    return request if asked["state"] is None else {**request, "requestState": asked["state"]}


def release(tx: Tx, known: Call, found: Findings, request: JsonObject | None) -> Permission | None:
    """`request` is the copy in memory, for a call whose arguments are not stored."""
    call = owned(tx, known)
    if call is None or call.phase is not Phase.QUEUED or call.pause_reason in gate.WAITS_FOR_OTHERS:
        return None
    if happened := gate.lapse(call, tx.now):
        change(tx, call, happened)
        return None
    if (request := intact_request(tx, call) or request) is None:
        if call.rule.record == "digests" and tx.calls.payload(call.id, "request") is None:
            why = "it was interrupted, and its arguments were not stored"
            change(tx, call, event(Kind.FAILED, tx.now, reason=why, code="interrupted"))
        else:
            change(tx, call, gate.hold(PauseReason.TOOL_CHANGED, tx.now, "its checkpoint is damaged"))
        return None
    chain = tx.envelopes.chain(call.envelope_path)
    at = Situation(
        tx.now,
        chain,
        request.get("arguments") or {},
        found.rule,
        crowded=calls_ahead(tx, call, chain) is not None,
        outage=found.outage,
        changed={part: now for part, now in found.digests.items() if call.checkpoint[part] not in (now, None)},
        written_since=written_since(tx, call),
    )
    size = len(tx.calls.payload(call.id, "request") or b"")
    step, permission, counted = pass_gate(tx, call, at, _continued(tx, call, request), size)
    if counted is not chain:
        for each in counted:
            tx.envelopes.update(each)
    change(tx, call, step)
    return permission
