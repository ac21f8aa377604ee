"""Rewrites a mended schema as a choice among plainly typed schemas, the form that narrow dialects share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.merge import CopyBudget, merge
from mcp_durable.schemas.report import Log, below
from mcp_durable.schemas.tree import BY_TYPE, CONSTRAINTS, TYPED, demote, note, target, types_of

LABELS = ("title", "description")
_WORTH_TELLING = CONSTRAINTS | {"format", "default", "examples", "contentEncoding", "contentMediaType"}
_MAX_STEPS = 20
"""Each step adds up to two levels, and the result must stay within what `mend` leaves alone."""


class Spot(NamedTuple):
    path: str
    level: int = 1
    """One more than the objects and arrays around the value."""
    steps: int = 0
    trail: tuple[str, ...] = ()
    """The definitions being copied."""

    def inside(self, *keys: str) -> "Spot":
        path = self.path
        for key in keys:
            path = below(path, key)
        return Spot(path, self.level + 1, self.steps + 1, self.trail)


def type_of(value: Any) -> str:
    if jsontext.is_number(value):
        return "integer" if isinstance(value, int) else "number"
    return {str: "string", bool: "boolean", list: "array", dict: "object"}.get(type(value), "null")


class Subset(ABC):
    keywords: ClassVar[Mapping[str, set[str]]]
    """What the dialect takes on each type, besides `type`, `enum` and the labels."""
    formats: ClassVar[Mapping[str, set[str]]]
    labels: ClassVar[tuple[str, ...]] = LABELS
    copies: ClassVar[int]
    """How often a recursive definition is copied into itself."""

    def __init__(self, root: JsonObject, log: Log) -> None:
        self.defs: JsonObject = root.get("$defs", {})
        self.log = log
        self.budget = CopyBudget(self.defs)

    @abstractmethod
    def anything(self, spot: Spot) -> JsonObject: ...

    @abstractmethod
    def uncopied(self, name: str, spot: Spot) -> JsonObject:
        """What stands for a definition that cannot be copied here."""

    @abstractmethod
    def finish(self, node: JsonObject, spot: Spot) -> JsonObject:
        """Deals with the enum and the properties of a node of one type. It may edit the node."""

    def rewrite(self, node: JsonObject, spot: Spot) -> JsonObject:
        if spot.steps > _MAX_STEPS:
            self.log.lost(spot.path, "too_deep", "accepts anything this far down")
            return self.anything(spot)
        node, spot, kept_ref = self._inline(node, spot)
        outer = {key: node.pop(key) for key in self.labels if key in node}
        choice = next((key for key in ("anyOf", "oneOf") if key in node), None)
        branches = node.pop(choice) if choice else []
        if "const" in node:
            only_member = jsontext.canonical(node["const"])
            if all(jsontext.canonical(member) != only_member for member in node.get("enum", [node["const"]])):
                self.log.lost(f"{spot.path}/enum", "enum", "removed an enum that contradicts const")
            node["enum"] = [node.pop("const")]
            self.log.kept(f"{spot.path}/const", "const", "wrote const as an enum")
        general = [key for key in node if key not in TYPED and key not in ("type", "enum", "format")]
        outer |= {key: node.pop(key) for key in general}
        self.drop(outer, [key for key in general if key != "$defs"], spot)
        outer.pop("$defs", None)

        if choice and node and not self.budget.allows(len(jsontext.encode(node)) * (len(branches) - 1)):
            outer[choice] = branches
            self.drop(outer, [choice], spot)
            choice = None
        if kept_ref is not None and not choice and CONSTRAINTS.isdisjoint(node):
            options = [self.uncopied(kept_ref, spot)]
        elif choice:
            report = self.log.lost if choice == "oneOf" else self.log.kept
            if choice == "oneOf" or node:
                report(f"{spot.path}/{choice}", "combinator", f"wrote {choice} as a plain anyOf")
            options = []
            for index, branch in enumerate(branches):
                at = spot._replace(path=f"{spot.path}/{choice}/{index}", steps=spot.steps + 1)
                option = self.rewrite(merge(branch, node, at.path, self.log) if node else branch, at)
                options += option["anyOf"] if option.keys() == {"anyOf"} else [option]
        else:
            options = self._by_type(node, spot)
        if kept_ref is not None and (choice or not CONSTRAINTS.isdisjoint(node)):
            self.log.lost(spot.path, "ref_recursive", "left out a reference that could not be merged")
        if len(options) > 1 or ("$ref" in options[0] and outer):
            return outer | {"anyOf": options}
        # In place, since a dialect may know the node by its identity.
        only, inner = options[0], options[0].get("description")
        only |= outer
        if inner:
            note(only, inner)
        return only

    def drop(self, node: JsonObject, keys: list[str], spot: Spot) -> None:
        for key in keys:
            report = self.log.lost if key in CONSTRAINTS or key == "format" else self.log.kept
            if key in _WORTH_TELLING and not (key == "additionalProperties" and node[key] in (True, {})):
                report(below(spot.path, key), "unsupported_keyword", "moved to the description")
            else:
                del node[key]
                self.log.kept(below(spot.path, key), "unsupported_keyword", "removed")
        demote(node, keys)

    def _inline(self, node: JsonObject, spot: Spot) -> tuple[JsonObject, Spot, str | None]:
        """The node with its `$ref` and `allOf` merged in, and a definition that had to be left out."""
        flat: JsonObject = {}
        kept, trail, path = None, spot.trail, spot.path
        pending = [(node, spot.trail)]
        while pending:
            part, outer = pending.pop()
            own = {key: value for key, value in part.items() if key not in ("$ref", "allOf")}
            flat = own if part is node else merge(flat, own, spot.path, self.log)
            if "allOf" in part:
                self.log.kept(f"{spot.path}/allOf", "combinator", "merged allOf")
                pending += [(sub, outer) for sub in reversed(part["allOf"])]
            if (name := target(part)) is None:
                continue
            if outer.count(name) < self.copies and self.budget.allows_copy_of(name):
                self.log.kept(f"{spot.path}/$ref", "ref", "copied the definition in")
                pending.append((self.defs[name], (*outer, name)))
                trail, path = (*trail, name), f"/inputSchema/$defs/{name}"
            else:
                if kept is not None:
                    self.log.lost(spot.path, "ref_recursive", "left out a reference that could not be merged")
                kept = name
        return flat, spot._replace(path=path, trail=trail), kept

    def _by_type(self, node: JsonObject, spot: Spot) -> list[JsonObject]:
        if CONSTRAINTS.isdisjoint(node):
            self.drop(node, [key for key in node if key == "format"], spot)
            free = self.anything(spot)
            return [node | {"anyOf": [free]} if node and "$ref" in free else node | free]
        types = types_of(node)
        if "number" in types:
            types = [name for name in types if name != "integer"]
        members: dict[str, list[Any]] = {}
        for member in node.get("enum", ()):
            name = type_of(member)
            if name in ("integer", "number"):
                name = "integer" if "integer" in types else "number"
            members.setdefault(name, []).append(member)
        if "type" not in node and all(isinstance(member, int) for member in members.get("number", [None])):
            members["integer"] = members.pop("number")
            types.append("integer")
        types = [name for name in types if name in members] or types
        if node.get("type") != types[0]:
            self.log.kept(spot.path, "type_array", "gave each type a schema of its own")
        if members and members.keys().isdisjoint(types):
            self.log.lost(f"{spot.path}/enum", "enum", "removed an enum with no member of the declared type")
        return [self._typed(node, name, members.get(name), spot) for name in types]

    def _typed(self, node: JsonObject, name: str, members: list[Any] | None, spot: Spot) -> JsonObject:
        typed: JsonObject = {"type": name} | {key: value for key, value in node.items() if key in BY_TYPE[name]}
        if "format" in node and name in ("string", "number", "integer"):
            typed["format"] = node["format"]
            if node["format"] not in self.formats.get(name, ()):
                self.drop(typed, ["format"], spot)
        if members and name != "null":
            typed["enum"] = members
        if "prefixItems" in typed:
            positions = typed["prefixItems"]
            rest = [typed.get("items", {})] if typed.get("maxItems", len(positions) + 1) > len(positions) else []
            typed["items"] = {"anyOf": positions + rest}
        typed = self.finish(typed, spot)
        allowed = self.keywords.get(typed["type"], set())
        self.drop(typed, [key for key in typed if key in TYPED and key not in allowed], spot)
        if typed["type"] == "array":
            typed["items"] = self.rewrite(typed.get("items", {}), spot.inside("items"))
        return typed

    @classmethod
    def plain(cls, node: JsonObject) -> bool:
        """Whether the node itself uses only what the dialect takes."""
        keys = node.keys() - {*cls.labels}
        name = node.get("type")
        if not isinstance(name, str):
            return keys == {"anyOf"}
        if "format" in node and node["format"] not in cls.formats.get(name, ()):
            return False
        return keys <= cls.keywords.get(name, set()) | {"type", "enum", "format"}
