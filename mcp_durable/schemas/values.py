"""Turns values that a profile had to spell another way back into what the upstream expects."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import is_affordable
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.encoding import sendable
from mcp_durable.schemas.keys import applicable


@dataclass
class ValueMap:
    """The tables are keyed by the identity of nodes in `root`. What fits none of them passes as it is."""

    root: JsonObject = field(default_factory=dict)
    absent: dict[int, str | None] = field(default_factory=dict)
    """The value that means "leave this property out"."""
    spread: dict[int, str] = field(default_factory=dict)
    """The property that carries an object's other properties as JSON text."""
    texts: dict[int, JsonObject] = field(default_factory=dict)
    """Strings that carry an object or an array as JSON text."""
    quoted: dict[int, JsonObject] = field(default_factory=dict)
    """Enum members that are not strings, by their JSON text."""

    def __bool__(self) -> bool:
        return bool(self.absent or self.spread or self.texts or self.quoted)

    def __call__(self, arguments: JsonObject) -> JsonObject:
        restored: JsonObject = self._restore(arguments, [self.root])
        return restored

    def _restore(self, value: Any, schemas: list[JsonObject]) -> Any:
        if not schemas or not isinstance(value, str | list | dict):
            return value
        nodes = applicable(schemas, self.root.get("$defs", {}))
        if isinstance(value, str):
            return self._string(value, nodes)
        if isinstance(value, dict):
            return self._object(value, [node for node in nodes if "properties" in node])
        inner = [node["items"] for node in nodes if "items" in node]
        items = [self._restore(item, inner) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items

    def _string(self, text: str, nodes: list[JsonObject]) -> Any:
        for node in nodes:
            takes_strings = node.get("type") == "string" or node.keys().isdisjoint(("type", "anyOf", "$ref"))
            if takes_strings and id(node) not in self.texts and text in node.get("enum", [text]):
                return text
        for node in nodes:
            if text in self.quoted.get(id(node), ()):
                return self.quoted[id(node)][text]
            if id(node) in self.texts and isinstance(parsed := _parse(text), dict | list):
                return parsed
        return text

    def _object(self, value: JsonObject, nodes: list[JsonObject]) -> JsonObject:
        nodes = [node for node in nodes if _is_form_of(value, node)] or nodes
        carriers = {self.spread[id(node)] for node in nodes if id(node) in self.spread}
        result: JsonObject = {}
        extra: JsonObject = {}
        for key, item in value.items():
            subs = [node["properties"][key] for node in nodes if key in node["properties"]]
            if key in carriers and isinstance(parsed := {} if item is None else _parse(item), dict):
                extra |= parsed
            elif not (subs and all(id(sub) in self.absent and self.absent[id(sub)] == item for sub in subs)):
                result[key] = self._restore(item, subs)
        result |= {key: item for key, item in extra.items() if key not in result}
        same = result.keys() == value.keys() and all(result[key] is item for key, item in value.items())
        return value if same else result


def _is_form_of(value: JsonObject, node: JsonObject) -> bool:
    """Picks among the branches of a union by their keys and their tags."""
    properties = node["properties"]
    return all(name in value for name in node.get("required", ())) and all(
        item in properties[key].get("enum", [item])
        if key in properties
        else node.get("additionalProperties") is not False
        for key, item in value.items()
    )


def _parse(text: Any) -> Any:
    """None for what is not JSON text that can be sent on."""
    with suppress(ValueError, RecursionError):
        if isinstance(text, str) and is_affordable(text) and sendable(parsed := jsontext.loads(text)):
            return parsed
    return None
