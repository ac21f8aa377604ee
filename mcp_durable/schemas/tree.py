"""Where subschemas live. All else, such as `default` and `enum`, is data and is never read as a schema."""

from collections.abc import Iterable, Iterator
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import below, brief

COMBINATORS = ("allOf", "anyOf", "oneOf")
CONDITIONAL = ("if", "then", "else")
UNEVALUATED = ("unevaluatedProperties", "unevaluatedItems")
DEFINITIONS = ("$defs", "definitions")

HOLDS_ONE = frozenset(
    {"items", "additionalProperties", "contains", "propertyNames", "not", "contentSchema"}
    | {*CONDITIONAL, *UNEVALUATED}
)
HOLDS_LIST = frozenset({*COMBINATORS, "prefixItems"})
HOLDS_MAP = frozenset({"properties", "patternProperties", "dependentSchemas", *DEFINITIONS})
HOLDERS = HOLDS_ONE | HOLDS_LIST | HOLDS_MAP
IN_PLACE = frozenset({*COMBINATORS, *CONDITIONAL, "not", "dependentSchemas"})
"""These apply their subschemas to the value itself, not to a part of it."""

_NUMERIC = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
BY_TYPE: dict[str, set[str]] = {
    "string": {"minLength", "maxLength", "pattern"},
    "number": _NUMERIC,
    "integer": _NUMERIC,
    "boolean": set(),
    "object": {"properties", "required", "additionalProperties", "patternProperties", "propertyNames"}
    | {"minProperties", "maxProperties", "dependentRequired", "dependentSchemas", "unevaluatedProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "unevaluatedItems"}
    | {"contains", "minContains", "maxContains"},
    "null": set(),
}
"""The constraints that bear on each type alone."""
TYPED = frozenset().union(*BY_TYPE.values())
CONSTRAINTS = TYPED | IN_PLACE | {"type", "enum", "const", "$ref"}

DEFS = "#/$defs/"
_NOTE_LIMIT = 2000


def children(node: JsonObject, path: str, keys: frozenset[str] = HOLDERS) -> Iterator[tuple[JsonObject, str]]:
    for key, value in node.items():
        if key not in keys:
            continue
        members: Iterable[tuple[str | int, Any]] = ()
        if isinstance(value, list):
            members = enumerate(value)
        elif isinstance(value, dict) and key in HOLDS_MAP:
            members = value.items()
        elif isinstance(value, dict):
            yield value, f"{path}/{key}"
        yield from ((sub, below(f"{path}/{key}", step)) for step, sub in members if isinstance(sub, dict))


def walk(node: JsonObject, path: str = "", keys: frozenset[str] = HOLDERS) -> Iterator[tuple[JsonObject, str]]:
    """Every schema from this one down, parents first. The caller may edit the node that it is given."""
    pending = [(node, path)]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(list(children(*current, keys))))


def target(node: JsonObject) -> str | None:
    """The definition that a mended node refers to."""
    return str(node["$ref"]).removeprefix(DEFS) if "$ref" in node else None


def types_of(node: JsonObject) -> list[str]:
    """The types that a mended node's `type` lets through."""
    named = node.get("type", [name for name in BY_TYPE if name != "integer"])
    return [named] if isinstance(named, str) else list(named)


def note(node: JsonObject, sentence: str) -> None:
    """Tells the model what the schema can no longer say."""
    text = node.get("description")
    if not isinstance(text, str) or not text:
        node["description"] = sentence
    elif sentence not in text:
        node["description"] = f"{text}\n{sentence}"


def demote(node: JsonObject, keys: Iterable[str]) -> None:
    """Moves these keywords into the description."""
    moved = {key: node.pop(key) for key in list(keys) if key in node}
    if moved:
        note(node, f"Schema also says: {brief(moved, _NOTE_LIMIT)}")
