"""One subject's evidence, for `show`, the console and the demo."""

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.evidence.spans import spans_from
from mcp_durable.evidence.story import is_call, tell
from mcp_durable.journal import Tx


def receipts_of(tx: Tx, subject: str) -> list[JsonObject]:
    """Those sealed so far. They follow their events by a second or so; `sealing.seal` catches up at once."""
    return [jsontext.loads(payload) for payload in tx.receipts.payloads_of(subject)]


def spans_of(tx: Tx, call_id: str) -> list[JsonObject]:
    """Whether or not they are exported, earliest first. Times are seconds since the epoch."""
    if not is_call(call_id) or not (events := tx.events_of(call_id)):
        return []
    steps = tell(events)
    spans = spans_from(steps, tx.envelopes.chain(steps[0].call.envelope_path))
    return [
        {
            "name": span.name,
            "kind": span.kind,
            "span_id": span.span_id,
            "parent_span_id": span.parent_span_id,
            "trace_id": span.context.trace_id,
            "start": span.start,
            "end": span.end,
            "attributes": span.attributes,
            "links": [{"trace_id": trace_id, "span_id": span_id} for trace_id, span_id in span.links],
        }
        for span in sorted(spans, key=lambda span: span.start)
    ]
