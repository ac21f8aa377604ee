"""Keywords that hold plain values: which values are sound, and what an unsound one stood for."""

import re
from collections.abc import Callable
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import is_affordable
from mcp_durable.core.jsontext import JsonObject, is_number
from mcp_durable.schemas import patterns
from mcp_durable.schemas.report import Log, brief
from mcp_durable.schemas.tree import BY_TYPE, CONSTRAINTS, IN_PLACE, demote, types_of


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


def _is_count(value: Any) -> bool:
    return is_number(value) and 0 <= value < 2**63 and value == int(value)


def is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(n, str) for n in value) and len({*value}) == len(value)


_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "$comment"), _is(str)),
    **dict.fromkeys(("contentEncoding", "contentMediaType"), _is(str)),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), _is(bool)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), is_number),
    **dict.fromkeys(("enum", "examples"), _is(list)),
    **{f"{end}{what}": _is_count for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")},
    "multipleOf": lambda value: is_number(value) and value > 0,
    "dependentRequired": lambda value: isinstance(value, dict) and all(map(is_names, value.values())),
    "dependencies": lambda value: isinstance(value, dict),
    "additionalItems": lambda value: isinstance(value, dict | bool),
    "$vocabulary": lambda value: False,
}
_COMPILED = ("format", "dependencies", "additionalItems")
"""These constrain nothing in 2020-12, but a validator may fail to compile an unsound one."""
_SPELLINGS = {
    "string": "str text char varchar uuid guid date datetime date-time time email url uri",
    "integer": "int long short int8 int16 int32 int64 uint uint8 uint16 uint32 uint64 i32 i64 u32 u64 bigint",
    "number": "float double real numeric num float32 float64 f32 f64",
    "boolean": "bool",
    "object": "dict dictionary map mapping hash record struct obj",
    "array": "list tuple set sequence vec slice",
    "null": "none nonetype nil",
}
_TYPES = {word: name for name, words in _SPELLINGS.items() for word in (name, *words.split())}
_ANY = ("any", "unknown", "mixed", "*", "")
_TYPE_ARGUMENTS = re.compile(r"[\[<].*[\]>]")


def read_types(value: Any) -> list[str] | None:
    """The JSON types that a type as programmers write it stands for: [] for any, None if unreadable."""
    found: list[str] = []
    for word in value if isinstance(value, list) else [value]:
        if word is not None and (not isinstance(word, str) or len(word) > 200):
            return None
        text = "null" if word is None else word.strip().lower()
        if text.startswith("optional[") and text.endswith("]"):
            text = f"{text[9:-1]}|null"
        for part in re.split(r"[|,]| or ", text):
            name = "array" if part.strip().endswith("[]") else _TYPE_ARGUMENTS.sub("", part).strip()
            if name in _ANY:
                return []
            if name not in _TYPES:
                return None
            found.append(_TYPES[name])
    return list(dict.fromkeys(found))


def mend_values(node: JsonObject, path: str, log: Log, *, output: bool) -> None:
    """For results nothing is guessed: the upstream never checked them against a keyword that is unsound."""
    if "type" in node and not (isinstance(node["type"], str) and node["type"] in BY_TYPE):
        _mend_type(node, f"{path}/type", log, output)
    for key in [key for key, value in node.items() if key in _CHECKS and not _CHECKS[key](value)]:
        if key in node:  # A boolean exclusive bound takes its neighbour away.
            _mend_value(node, key, f"{path}/{key}", log, output)
    if "required" in node and not is_names(node["required"]):
        _mend_required(node, f"{path}/required", log, output)
    if node.get("enum") == []:
        del node["enum"]
        log.lost(f"{path}/enum", "enum", "removed an enum with no members")
    if "pattern" in node:
        respelled = mend_pattern(node["pattern"], f"{path}/pattern", log, output=output)
        if respelled is None:
            demote(node, ["pattern"])
        else:
            node["pattern"] = respelled


def mend_pattern(pattern: str, path: str, log: Log, *, output: bool) -> str | None:
    respelled = patterns.portable(pattern, lookaround=output)
    if respelled != pattern:
        kind = "pattern" if patterns.compiles_in_ecmascript(pattern) else "pattern_syntax"
        if respelled is None:
            log.lost(path, kind, f"moved {brief(pattern)}, which is not portable, to the description")
        else:
            log.kept(path, kind, f"respelled {brief(pattern)} as {brief(respelled)}")
    return respelled


def mend_nullable(node: JsonObject, path: str, log: Log) -> JsonObject:
    """OpenAPI's `nullable`, which JSON Schema validators ignore."""
    value = node.pop("nullable")
    kind = "nullable" if "type" in node and isinstance(value, bool) else "malformed_keyword"
    if value not in (True, "true"):
        log.kept(f"{path}/nullable", kind, "removed nullable, which allowed nothing")
        return node
    log.kept(f"{path}/nullable", kind, "allowed null in place of nullable")
    log.widenings += 1
    if not node.keys().isdisjoint(IN_PLACE | {"$ref", "const"}):
        inner = {key: node.pop(key) for key in list(node) if key in CONSTRAINTS}
        return node | {"anyOf": [inner, {"type": "null"}]}
    if "null" not in types_of(node):
        node["type"] = [*types_of(node), "null"]
    if "enum" in node and None not in node["enum"]:
        node["enum"] = [*node["enum"], None]
    return node


def _mend_type(node: JsonObject, path: str, log: Log, output: bool) -> None:
    value = node["type"]
    if value and is_names(value) and BY_TYPE.keys() >= {*value}:
        return
    types = [] if value is None else read_types(value)
    if types == []:
        del node["type"]
        log.kept(path, "nonstandard_type", f"read {brief(value)} as any type")
    elif types is None or output:
        demote(node, ["type"])
        log.lost(path, "nonstandard_type", f"moved {brief(value)}, not a JSON type, to the description")
    else:
        node["type"] = types[0] if len(types) == 1 else types
        log.kept(path, "nonstandard_type", f"read {brief(value)} as {brief(node['type'])}")


def _mend_value(node: JsonObject, key: str, path: str, log: Log, output: bool) -> None:
    value = node[key]
    kind = "malformed_keyword" if key in CONSTRAINTS or key in _COMPILED else "malformed_annotation"
    if key.startswith("exclusive") and isinstance(value, bool):
        bound = key.removeprefix("exclusive").lower()
        if value and is_number(limit := _unquoted(node.get(bound))):
            node[key] = limit
            del node[bound]
        else:
            del node[key]
        log.kept(path, "draft4_boolean", f"rewrote a boolean {key}")
    elif value is None:
        del node[key]
        log.kept(path, kind, f"removed a null {key}")
    elif not output and _CHECKS[key](meant := _unquoted(value)):
        node[key] = meant
        log.kept(path, kind, f"read {brief(value)} as {brief(meant)}")
    elif key in CONSTRAINTS or key in ("dependencies", "additionalItems"):
        demote(node, [key])
        log.lost(path, kind, f"{key} cannot be {brief(value)}; moved to the description")
    elif key == "examples":
        node[key] = [value]
        log.kept(path, kind, "put a lone example in a list")
    else:
        del node[key]
        log.kept(path, kind, f"{key} cannot be {brief(value)}; removed")


def _mend_required(node: JsonObject, path: str, log: Log, output: bool) -> None:
    value = node.pop("required")
    if isinstance(value, str) and value in jsontext.object_at(node, "properties") and not output:
        value = [value]
    if isinstance(value, list):
        node["required"] = list(dict.fromkeys(name for name in value if isinstance(name, str)))
        report = log.kept if all(isinstance(name, str) for name in value) else log.lost
        report(path, "required", "made required a list of distinct names")
    else:
        # A property's own `required: true` has been taken over by its parent.
        report = log.kept if not value or (value is True and not output) else log.lost
        report(path, "required", f"required cannot be {brief(value)}; removed")


def _unquoted(value: Any) -> Any:
    try:
        meant = jsontext.loads(value) if isinstance(value, str) and is_affordable(value) else value
    except (ValueError, RecursionError):
        return value
    return meant if is_number(meant) or isinstance(meant, bool) else value
