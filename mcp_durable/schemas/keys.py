"""Renames property keys that a provider refuses, and gives arguments their own keys back."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas import widening
from mcp_durable.schemas.report import Log, below, brief
from mcp_durable.schemas.tree import IN_PLACE, children, demote, note, target, walk

PORTABLE_KEY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
GEMINI_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")

_WORDS = {">=": "_gte_", "<=": "_lte_", "!=": "_ne_", ">": "_gt_", "<": "_lt_"}
_KEYED = ("properties", "dependentSchemas", "dependentRequired")


class KeyMap:
    """Renames keys in a value, but only where the schema names them: a free-form map keeps its own."""

    def __init__(self, root: JsonObject, names: Mapping[str, str]) -> None:
        self._root, self.names = root, names

    def __call__(self, arguments: JsonObject) -> JsonObject:
        restored: JsonObject = self.translate(arguments, [self._root])
        return restored

    def translate(self, value: Any, schemas: list[Any]) -> Any:
        if not schemas or not isinstance(value, dict | list):
            return value
        nodes = applicable(schemas, self._root.get("$defs", {}))
        if isinstance(value, list):
            items = [self.translate(item, _for_item(nodes, index)) for index, item in enumerate(value)]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        named = {name for node in nodes for name in _names_in(node)}
        result, changed = {}, False
        for key, item in value.items():
            new_key = self.names.get(key, key) if key in named else key
            # With both spellings present, neither may overwrite the other.
            new_key = key if new_key in value else new_key
            result[new_key] = self.translate(item, _for_key(nodes, key, self.names))
            changed = changed or new_key != key or result[new_key] is not item
        return result if changed else value


def applicable(schemas: Iterable[Any], defs: JsonObject) -> list[JsonObject]:
    """These schemas, and all that they may apply to the same value."""
    found: dict[int, JsonObject] = {}
    pending = [schema for schema in schemas if isinstance(schema, dict)]
    while pending:
        node = pending.pop()
        if id(node) not in found:
            found[id(node)] = node
            pending.extend(sub for sub, _ in children(node, "", IN_PLACE))
            if "$ref" in node:
                pending.append(defs[str(target(node))])
    return list(found.values())


def rename_keys(root: JsonObject, valid: re.Pattern[str], log: Log) -> KeyMap | None:
    """Edits the schema. A key gets one new name throughout the tool, so combinators stay in step."""
    nodes = list(walk(root, "/inputSchema"))
    used = {name for node, _ in nodes for name in _names_in(node)}
    names: dict[str, str] = {}
    for key in sorted(key for key in used if not valid.fullmatch(key)):
        name = _respell(key, valid)
        while name in used:
            name = f"{name[:57]}_{jsontext.digest([key, name])[:6]}"
        used.add(name)
        names[key] = name
    if not names:
        return None
    forward = KeyMap(root, names)
    for node, _ in nodes:
        for key in node.keys() & {"default", "const"}:
            node[key] = forward.translate(node[key], [node])
        for key in node.keys() & {"enum", "examples"}:
            node[key] = [forward.translate(member, [node]) for member in node[key]]
    widened = {id(node) for node, path in nodes if _rename_in(node, path, names, log)}
    if widened:
        widening.contain(root, widened, "/inputSchema", log)
    return KeyMap(root, {new: old for old, new in names.items()})


def _rename_in(node: JsonObject, path: str, names: Mapping[str, str], log: Log) -> bool:
    """Returns whether the node now accepts more."""
    own = [name for name in _names_in(node) if name in names]
    for name in own:
        where = path
        if name in node.get("properties", ()):
            note(node["properties"][name], f"Stands for {brief(name, 300)}.")
            where = below(f"{path}/properties", name)
        log.kept(where, "property_key", f"listed {brief(name)} as {brief(names[name])}")
    for key in _KEYED:
        if key in node:
            node[key] = {names.get(name, name): value for name, value in node[key].items()}
    if "required" in node:
        node["required"] = [names.get(name, name) for name in node["required"]]
    for name, needs in node.get("dependentRequired", {}).items():
        node["dependentRequired"][name] = [names.get(need, need) for need in needs]
    # Rules about the spelling of keys were written for the old names.
    if own or not IN_PLACE.isdisjoint(node) or "$ref" in node:
        spelling = ["propertyNames"] if "propertyNames" in node else []
        if "patternProperties" in node:
            spelling += ["patternProperties", "additionalProperties"]
        if spelling:
            demote(node, spelling)
            log.lost(path, "property_key", f"moved {spelling[0]} to the description, as keys were renamed")
            return True
    return False


def _respell(key: str, valid: re.Pattern[str]) -> str:
    text = "".join(char for char in unicodedata.normalize("NFKD", key) if not unicodedata.combining(char))
    for symbol, word in _WORDS.items():
        text = text.replace(symbol, word)
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text))
    if not name or len(name) > 63:
        name = f"{name[:56] or 'key'}_{jsontext.digest(key)[:6]}"
    return name if valid.fullmatch(name) else f"_{name}"


def _names_in(node: JsonObject) -> list[str]:
    needs = (need for needs in node.get("dependentRequired", {}).values() for need in needs)
    return [*(name for key in (*_KEYED, "required") for name in node.get(key, ())), *needs]


def _for_item(nodes: list[JsonObject], index: int) -> list[Any]:
    found = []
    for node in nodes:
        positions = node.get("prefixItems", ())
        own = positions[index] if index < len(positions) else node.get("items", node.get("unevaluatedItems"))
        found += [own, node.get("contains")]
    return [schema for schema in found if schema]


def _for_key(nodes: list[JsonObject], key: str, names: Mapping[str, str]) -> list[Any]:
    # An upstream's patterns are never run here: one of them could take for ever.
    found = []
    for node in nodes:
        properties = node.get("properties", {})
        if key in properties:
            found.append(properties[key])
        elif own := [sub for name, sub in properties.items() if names.get(name) == key]:
            found += own
        else:
            found += [node.get("additionalProperties"), node.get("unevaluatedProperties")]
            found += node.get("patternProperties", {}).values()
    return [schema for schema in found if schema]
