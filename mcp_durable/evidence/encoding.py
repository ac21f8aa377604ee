"""Our spans and measures, in the OpenTelemetry SDK's terms. Sending them is left to `otlp`.

The meter provider is private, and no tracer is involved: the spans are made from the journal, already ended.
"""

import base64
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from google.protobuf import json_format  # type: ignore[import-untyped,unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped,unused-ignore]
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from mcp_durable import __version__
from mcp_durable.core.plain import printable
from mcp_durable.evidence.measures import BUCKETS, COUNTS, TIMES, Measure
from mcp_durable.evidence.spans import Span

# It would quote a caller's malformed `tracestate` in a warning, once for each span.
logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)

_SCOPE = "mcp_durable"
_IDS = ("traceId", "spanId", "parentSpanId")
_DURATIONS = {
    "SERVER": ("mcp.server.operation.duration", "A client's request, from its arrival to its answer"),
    "CLIENT": ("mcp.client.operation.duration", "One attempt at an upstream"),
    "INTERNAL": ("mcp_durable.call.duration", "A call, from its acceptance to its actual end"),
}
_GAUGES = {
    "calls.held": ("{call}", "Calls that are held"),
    "calls.unknown": ("{call}", "Calls whose outcome is unknown"),
    "outbox.waiting": ("{event}", "Events that an outbox has yet to deal with"),
    "outbox.dropped": ("1", "Events or notices that an outbox has given up, in all"),
}
_DIMENSIONS = (
    "mcp.method.name",
    "gen_ai.operation.name",
    "gen_ai.tool.name",
    "error.type",
    "rpc.response.status_code",
    "mcp.protocol.version",
    "network.transport",
    "network.protocol.name",
    "mcp_durable.server",
    "mcp_durable.terminal_state",
    "mcp_durable.effect",
)


def _encodable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Protobuf refuses a lone surrogate, and one such name would hold up the whole outbox."""
    return {
        printable(name): printable(value) if isinstance(value, str) else value for name, value in attributes.items()
    }


def _nanoseconds(at: float) -> int:
    return round(at * 1e6) * 1000


def _context(trace_id: str, span_id: str, *, remote: bool = False, state: str | None = None) -> SpanContext:
    trace_state = TraceState.from_header([state]) if state else None
    return SpanContext(int(trace_id, 16), int(span_id, 16), remote, TraceFlags(TraceFlags.SAMPLED), trace_state)


def _with_ids_in_hex(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_ids_in_hex(each) for each in value]
    if not isinstance(value, dict):
        return value
    ids = {name: base64.b64decode(value[name]).hex() for name in _IDS if name in value}
    return {name: _with_ids_in_hex(each) for name, each in value.items()} | ids


def as_json(request: bytes, signal: str) -> bytes:
    """OTLP's JSON is protobuf's own, but with numbers for enums, and ids in hex."""
    kind = ExportTraceServiceRequest if signal == "traces" else ExportMetricsServiceRequest
    fields = json_format.MessageToDict(kind.FromString(request), use_integers_for_enums=True)
    return json.dumps(_with_ids_in_hex(fields), separators=(",", ":")).encode()


class Encoder:
    def __init__(self, resource: Mapping[str, str], worker_id: str) -> None:
        ours = {"service.version": __version__, "service.instance.id": worker_id}
        sdk = {"telemetry.sdk.name": "opentelemetry", "telemetry.sdk.language": "python"}
        self._resource = Resource(_encodable({**sdk, **ours, **resource}))
        self._scope = InstrumentationScope(_SCOPE, __version__)
        self._reader = InMemoryMetricReader()
        self._provider = MeterProvider(
            [self._reader], self._resource, exemplar_filter=AlwaysOffExemplarFilter(), shutdown_on_exit=False
        )
        meter = self._provider.get_meter(_SCOPE, __version__)
        histogram = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=BUCKETS)
        self._durations = {kind: histogram(name, description=about) for kind, (name, about) in _DURATIONS.items()}
        self._times = {name: histogram(f"{_SCOPE}.{name}", description=about) for name, about in TIMES.items()}
        self._counts = {name: meter.create_counter(f"{_SCOPE}.{name}", "{call}", text) for name, text in COUNTS.items()}
        self._levels: Sequence[Measure] = ()
        for name, (unit, about) in _GAUGES.items():
            meter.create_observable_gauge(f"{_SCOPE}.{name}", [partial(self._observe, name)], unit, about)

    def _readable(self, span: Span) -> ReadableSpan:
        trace_id, parent = span.context.trace_id, span.parent_span_id
        return ReadableSpan(
            printable(span.name),
            _context(trace_id, span.span_id, state=span.context.tracestate),
            parent=_context(trace_id, parent, remote=span.kind == "SERVER") if parent else None,
            resource=self._resource,
            attributes=_encodable(span.attributes),
            events=[Event(name, attributes, _nanoseconds(at)) for name, at, attributes in span.moments],
            links=[Link(_context(*link)) for link in span.links],
            kind=SpanKind[span.kind],
            status=Status(StatusCode.ERROR if "error.type" in span.attributes else StatusCode.UNSET),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(span.end or span.start),
            instrumentation_scope=self._scope,
        )

    def spans(self, spans: Iterable[Span]) -> bytes:
        return bytes(encode_spans([self._readable(span) for span in spans]).SerializeToString())

    @staticmethod
    def rejected_spans(reply: bytes) -> int:
        """A backend may answer in JSON whatever it was sent."""
        response = ExportTraceServiceResponse()
        with suppress(DecodeError, json_format.ParseError, ValueError):
            if reply.startswith(b"{"):
                json_format.Parse(reply, response, ignore_unknown_fields=True)
            else:
                response.ParseFromString(reply)
        return max(int(response.partial_success.rejected_spans), 0)

    def record(self, spans: Iterable[Span], measures: Iterable[Measure]) -> None:
        for span in spans:
            if "gen_ai.operation.name" in span.attributes or span.kind == "SERVER":
                dimensions = {name: span.attributes[name] for name in _DIMENSIONS if name in span.attributes}
                self._durations[span.kind].record((span.end or span.start) - span.start, _encodable(dimensions))
        for name, value, attributes in measures:
            named = {f"{_SCOPE}.{key}": each for key, each in attributes.items()}
            if name in self._counts:
                self._counts[name].add(int(value), named)
            else:
                self._times[name].record(value, named)

    def _observe(self, wanted: str, _: CallbackOptions) -> list[Observation]:
        return [
            Observation(value, {f"{_SCOPE}.{key}": each for key, each in attributes.items()})
            for name, value, attributes in self._levels
            if name == wanted
        ]

    def metrics(self, levels: Sequence[Measure]) -> bytes:
        """Cumulative, so an export that fails loses nothing while the worker lives."""
        self._levels = levels
        collected = self._reader.get_metrics_data()
        return bytes(encode_metrics(collected).SerializeToString()) if collected else b""
