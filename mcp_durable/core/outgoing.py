"""What we add to the `_meta` of a call on its way to an upstream. None of it names an OS user, a folder or a host.

Some servers refuse any `_meta`. So a wrapped one gets ours only where its client sent one too, or where a rule, a
delegated envelope or tracing needs it.
"""

import string
from urllib.parse import quote

from mcp_durable.core import jsontext, meta, principals
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.jsontext import JsonObject, object_at


def trace_meta(call: Call, span_id: str) -> JsonObject:
    if call.checkpoint.wrapping and call.trace.sink is None:
        return {}
    return dict(call.trace.as_meta(span_id))


def has_only_trace(params: JsonObject) -> bool:
    """Then its whole `_meta` is ours, since a client's own always brings the call's id along."""
    return "traceparent" in (sent := object_at(params, "_meta")) and sent.keys() <= {"traceparent", "tracestate"}


def complains_of_meta(answer: JsonObject) -> bool:
    result = object_at(answer, "result")
    complaint = result.get("content") if result.get("isError") is True else answer.get("error")
    return complaint is not None and b"_meta" in jsontext.encode(complaint)


def call_meta(call: Call, envelope: Envelope, *, client_sent_one: bool) -> JsonObject:
    """`envelope` is its caller's, or under a `delegate` rule the child's."""
    if call.checkpoint.wrapping and not client_sent_one and envelope.parent_id is None:
        return {}
    delegation = {
        "delegator": principals.public(envelope.delegator),
        "delegatee": principals.public(envelope.delegatee),
        "tool_call_id": call.id,
        "capability_scope": envelope.scope,
        "cancellation_epoch": envelope.epoch,
    }
    return {meta.CALL_ID: call.id, meta.DELEGATION: delegation}


def principal_header(principal: str) -> str:
    """What `${principal}` stands for. An issuer's names may hold anything, and a header only visible ASCII."""
    return quote(principals.public(principal), safe=string.punctuation.replace("%", ""), errors="surrogatepass")
