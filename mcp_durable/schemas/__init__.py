"""The sanitizer: a pure function from a tool and a profile to a tool and its repairs."""

from dataclasses import dataclass
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.fields import ensure_description, mend_fields
from mcp_durable.schemas.report import Log, Repair

__all__ = ["PROFILES", "Repair", "Sanitized", "sanitize"]

PROFILES = ("portable", "openai-strict", "gemini", "off")


@dataclass(frozen=True)
class Sanitized:
    tool: JsonObject | None
    withheld: str | None = None
    repairs: tuple[Repair, ...] = ()
    bytes_saved: int = 0

    def restore(self, arguments: JsonObject) -> JsonObject:
        return arguments

    def adapt_result(self, result: JsonObject) -> JsonObject:
        return result


def sanitize(tool: Any, profile: str = "portable", *, modern: bool = True) -> Sanitized:
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str) or not tool["name"]:
        return Sanitized(None, "it is not an object with a name")
    if profile == "off":
        return Sanitized(tool)
    log = Log()
    listed = mend_fields(tool, log)
    ensure_description(listed, log)
    if not isinstance(listed.get("inputSchema"), dict):
        listed["inputSchema"] = {"type": "object", "properties": {}}
        log.kept("/inputSchema", "missing_input_schema", "added a schema that takes any arguments")
    return Sanitized(listed, None, tuple(log.repairs))
