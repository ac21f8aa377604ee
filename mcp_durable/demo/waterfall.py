"""A span tree, drawn in text."""

from collections.abc import Iterator

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.units import spoken_duration

_WIDTH = 24


def _branches(spans: list[JsonObject], parents: set[object], stem: str | None) -> Iterator[tuple[str, JsonObject]]:
    children = [span for span in spans if span["parent_span_id"] in parents]
    for span in children:
        fork, below = ("└─ ", "   ") if span is children[-1] else ("├─ ", "│  ")
        yield ("" if stem is None else stem + fork) + span["name"], span
        yield from _branches(spans, {span["span_id"]}, "" if stem is None else stem + below)


def draw(spans: list[JsonObject]) -> list[str]:
    """`spans` have all ended, and come earliest first."""
    outside = {span["parent_span_id"] for span in spans} - {span["span_id"] for span in spans}
    rows = list(_branches(spans, outside, None))
    began = spans[0]["start"]
    scale = _WIDTH / max(max(span["end"] for span in spans) - began, 1e-6)
    names = max(len(label) for label, _ in rows)

    def bar(span: JsonObject) -> str:
        left = min(int((span["start"] - began) * scale), _WIDTH - 1)
        return (" " * left + "━" * max(round((span["end"] - began) * scale) - left, 1)).ljust(_WIDTH)

    return [f"{label:<{names}}  {bar(span)} {spoken_duration(span['end'] - span['start']):>6}" for label, span in rows]
