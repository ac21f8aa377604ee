"""Paths such as `$.arguments.items[0].ref`, and the templates that are filled from them."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_durable.core import folding, jsontext
from mcp_durable.core.errors import Refusal
from mcp_durable.core.footprint import is_affordable
from mcp_durable.core.jsontext import JsonObject

_STEP = re.compile(r"""\.([^.\[\]*]+)|\[(\d+)\]|\["([^"]*)"\]|\['([^']*)'\]""")
ROOTS = ("arguments", "principal", "roles", "output", "text", "before", "job", "call_id")


class MissingField(Refusal):
    code = "missing_field"


def steps(path: str) -> list[str | int]:
    """Raises `ValueError` for text that is not a path."""
    found: list[str | int] = []
    at = 1
    while step := _STEP.match(path, at):
        found.append(int(step[2]) if step[2] else step[1] or step[3] or step[4] or "")
        at = step.end()
    if not path.startswith("$") or at != len(path) or not found or found[0] not in ROOTS:
        starts = ", ".join(f"$.{root}" for root in ROOTS)
        raise ValueError(f"{path!r} is not a path such as $.arguments.items[0].ref; one starts with {starts}")
    return found


def lookup(path: str, facts: JsonObject) -> Any:
    value: Any = facts
    for step in steps(path):
        if not folding.has(value, step):
            raise MissingField(f"the rule names {path}, and there is no such field")
        value = value[step]
    return value


def _map_paths(template: Any, replace: Any) -> Any:
    if isinstance(template, dict):
        return {key: _map_paths(item, replace) for key, item in template.items()}
    if isinstance(template, list):
        return [_map_paths(item, replace) for item in template]
    return replace(template) if isinstance(template, str) and template.startswith("$.") else template


def check_template(template: JsonObject) -> JsonObject:
    _map_paths(template, steps)
    return template


def read_by(template: JsonObject) -> Iterator[folding.Steps]:
    found: list[str] = []
    _map_paths(template, found.append)
    return map(steps, found)


def fill(template: JsonObject, facts: JsonObject) -> JsonObject:
    """Each string that is a path becomes the value there, with its type. Values are never read as paths."""
    filled: JsonObject = _map_paths(template, lambda path: lookup(path, facts))
    return filled


def text_of(result: JsonObject) -> str | None:
    """`$.text`: a result's first text block."""
    content = result.get("content")
    for block in content if isinstance(content, list) else []:
        if isinstance(block, dict) and isinstance(text := block.get("text"), str):
            return text
    return None


def output_of(result: JsonObject) -> Any:
    """`$.output`: a result's `structuredContent`, or else its first text block read as JSON."""
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    text = text_of(result)
    try:
        return jsontext.loads(text) if text is not None and is_affordable(text) else text
    except (ValueError, RecursionError):
        return text


def shown_by(result: JsonObject) -> JsonObject:
    """What a path can read of a result."""
    return {"output": output_of(result), "text": text_of(result)}
