"""What a check found."""

from dataclasses import dataclass, field
from typing import Literal

from mcp_durable.core.jsontext import JsonObject

Status = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    area: Literal["catalog", "server", "rule", "journal", "system"]
    name: str
    status: Status
    detail: str
    advice: str | None = None
    """What to do about it, where `detail` does not already say."""
    facts: JsonObject = field(default_factory=dict)
    """The figures in `detail`, for programs."""

    def record(self) -> JsonObject:
        shown = ("area", "name", "status", "detail", "advice")
        return {**{name: getattr(self, name) for name in shown}, **self.facts}
