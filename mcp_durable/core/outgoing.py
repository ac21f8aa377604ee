"""What we add to the `_meta` of a call on its way to an upstream. None of it names an OS user, a folder or a host.

Some servers refuse any `_meta`. So a wrapped one gets ours only where its client sent one too, or where a rule, a
delegated envelope or tracing needs it.
"""

from mcp_durable.core import meta
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.jsontext import JsonObject


def trace_meta(call: Call, span_id: str) -> JsonObject:
    if call.checkpoint.wrapping and call.trace.sink is None:
        return {}
    return dict(call.trace.as_meta(span_id))


def call_meta(call: Call, envelope: Envelope, *, client_sent_one: bool) -> JsonObject:
    """`envelope` is its caller's, or under a `delegate` rule the child's."""
    if call.checkpoint.wrapping and not client_sent_one and envelope.parent_id is None:
        return {}
    delegation = {
        "delegator": _public(envelope.delegator),
        "delegatee": _public(envelope.delegatee),
        "tool_call_id": call.id,
        "capability_scope": envelope.scope,
        "cancellation_epoch": envelope.epoch,
    }
    return {meta.CALL_ID: call.id, meta.DELEGATION: delegation}


def _public(party: str) -> str:
    """A local principal is `local:USER:FOLDER`."""
    return "local" if party.startswith("local:") else party
