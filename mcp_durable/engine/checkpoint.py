"""The step that lets a call leave: the gate, and then the `sent` event, in one transaction."""

from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.core import gate, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Chain, Envelope
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import Event, event
from mcp_durable.core.gate import Situation
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Effect, Kind
from mcp_durable.engine import delegation, ids
from mcp_durable.engine.changes import end_envelope
from mcp_durable.journal import Tx


class Permission(Struct):
    """Leave to make one attempt. One task holds it, and no other ever does."""

    span_id: str
    request: JsonObject
    """The stored `params`, less the tool's name."""
    envelope: Envelope
    """The call's own, or under a `delegate` rule the child's."""
    effect_before: Effect = Effect.NONE
    token: str | None = None


def intact_request(tx: Tx, call: Call) -> JsonObject | None:
    """The stored request, unless it or the checkpoint is no longer what was accepted."""
    body = tx.calls.payload(call.id, "request")
    if body is None or call.seal != call.seal_with(ids.payload_digest(body, tx.key), tx.key):
        return None
    return dict(jsontext.loads(body))


def pass_gate(
    tx: Tx, call: Call, at: Situation, request: JsonObject, size: int
) -> tuple[Event, Permission | None, Chain]:
    """The call's next event. With `sent` come the permission, and the chain with the write counted."""
    if obstacle := gate.obstacle(call, at):
        return obstacle, None, at.chain
    permission = Permission(ids.span_id(), request, at.chain[-1], call.effect)
    if grant := call.rule.delegate:
        if call.child_envelope and (earlier := tx.envelopes.get(call.child_envelope)):
            end_envelope(tx, earlier, "its call is sent again, with a new token")
        try:
            permission.envelope, permission.token = delegation.issue(tx, at.chain, grant, by="rule", for_call=call)
        except Refusal as refusal:
            why = f"its delegate rule cannot be met. {refusal.message}"
            return event(Kind.DENIED, tx.now, by="policy", reason=why), None, at.chain
    chain = at.chain
    if not call.is_read:
        tx.calls.note_write(call)
        if not call.attempts:
            chain = [replace(each, writes=each.writes + 1) for each in chain]
    sent = {"span_id": permission.span_id, "bytes": size, "effect_cursor": chain[-1].writes}
    if grant:
        sent["child_envelope"] = permission.envelope.id
    return Event(Kind.SENT, tx.now, sent), permission, chain
