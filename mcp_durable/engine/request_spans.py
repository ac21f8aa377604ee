"""A request's own span: which trace it belongs to, and the event that holds all that the span needs.

Recording that event is left to the step that seats the request beside a call.
"""

from msgspec import Struct

from mcp_durable.core import runs
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import RequestJoined
from mcp_durable.core.tracing import SpanLink, TraceContext, parent_of_request
from mcp_durable.engine import ids
from mcp_durable.evidence.service import Evidence
from mcp_durable.journal import Journal
from mcp_durable.upstream.contract import ClientIdentity


class RequestInfo(Struct):
    """What the record of a request says of it."""

    method: str
    name: str
    id: str
    transport: str
    connection: str | None
    arrived_at: float
    trace: TraceContext | None
    run: str | None


class RequestSpans:
    def __init__(self, worker_id: str, evidence: Evidence, journal: Journal) -> None:
        self._worker_id = worker_id
        self._evidence = evidence
        self._journal = journal

    def begin(self, envelope: Envelope, client: ClientIdentity, request: RequestInfo, *, link: bool) -> RequestJoined:
        """With `link`, a trace that the request brings is linked to, and is not its parent."""
        sent = request.trace
        parent = parent_of_request(sent, envelope.trace, link=link) if sent else envelope.trace
        trace_id = parent.trace_id if parent else self._new_trace(envelope, request.run)
        return RequestJoined(
            at=request.arrived_at,
            worker=self._worker_id,
            how="",
            span_id=ids.span_id(),
            trace_id=trace_id,
            sampled=self._evidence.sampled(trace_id, parent),
            started_at=request.arrived_at,
            method=request.method,
            name=request.name[:200],
            request_id=request.id[:200],
            client=client.name,
            revision=client.revision,
            transport=request.transport,
            connection=request.connection,
            parent_span_id=parent.span_id if parent else None,
            tracestate=parent.tracestate if parent else None,
            link=SpanLink(sent.trace_id, sent.span_id) if sent and sent is not parent else None,
            sink=self._evidence.sink,
        )

    def _new_trace(self, envelope: Envelope, run: str | None) -> str:
        return runs.trace_id(envelope, run, self._journal.key) if run else ids.trace_id()
