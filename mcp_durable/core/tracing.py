"""W3C trace context."""

import re

from msgspec import Struct

_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_HEADER_TEXT = re.compile(r"[\x20-\x7e]{1,8192}")


class TraceContext(Struct, frozen=True):
    trace_id: str
    span_id: str
    sampled: bool = True
    tracestate: str | None = None

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{'01' if self.sampled else '00'}"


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
