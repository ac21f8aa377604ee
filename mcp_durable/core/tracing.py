"""W3C trace context: reading what a client sent, and writing what an upstream gets."""

import re

from msgspec import Struct

_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_HEADER_TEXT = re.compile(r"[\x20-\x7e]{1,8192}")


class TraceContext(Struct, frozen=True, omit_defaults=True, gc=False):
    """A span's place in its trace."""

    trace_id: str
    span_id: str
    sampled: bool = True
    tracestate: str | None = None
    parent_span_id: str | None = None
    sink: str | None = None
    """A digest of the backend that it is exported to, if it is."""

    def traceparent(self, span_id: str | None = None) -> str:
        """For this span, or for another of its trace."""
        return f"00-{self.trace_id}-{span_id or self.span_id}-{'01' if self.sampled else '00'}"

    def as_meta(self, span_id: str | None = None) -> dict[str, str]:
        """The keys of a request's `_meta` that make it a child of that span."""
        context = {"traceparent": self.traceparent(span_id)}
        if self.tracestate:
            context["tracestate"] = self.tracestate
        return context


class SpanLink(Struct, frozen=True, gc=False):
    trace_id: str
    span_id: str


def header_text(value: object) -> str | None:
    """`tracestate` or `baggage`, if it could stand in a header."""
    return value if isinstance(value, str) and _HEADER_TEXT.fullmatch(value) else None


def parse(traceparent: object, tracestate: object = None) -> TraceContext | None:
    """`None` for anything malformed: the call then starts a new trace."""
    found = _TRACEPARENT.fullmatch(traceparent.strip()) if isinstance(traceparent, str) else None
    if found is None:
        return None
    version, trace_id, span_id, flags, more = found.groups()
    if version == "ff" or (version == "00" and more) or not int(trace_id, 16) or not int(span_id, 16):
        return None
    return TraceContext(trace_id, span_id, bool(int(flags, 16) & 1), header_text(tracestate))


def parent_of_request(sent: TraceContext, delegated_by: TraceContext | None, *, link: bool) -> TraceContext | None:
    """A delegate's requests belong under the call that delegated, whatever context they bring.

    With `link`, a request that is no delegate's starts a trace of its own.
    """
    if delegated_by is None:
        return None if link else sent
    return sent if sent.trace_id == delegated_by.trace_id else delegated_by
