"""Keeps a repair that accepts more in one place from refusing more in another.

Under `not`, `if`, `oneOf` and `maxContains`, a subschema that matches more values makes the whole match
fewer. And `unevaluated...` refuses whatever a removed keyword used to account for.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import Log, below
from mcp_durable.schemas.tree import (
    CONDITIONAL,
    HOLDERS,
    IN_PLACE,
    UNEVALUATED,
    children,
    demote,
    target,
    walk,
)

_NOT_DEFS = HOLDERS - {"$defs"}
_INVERTED = {"not": ("not",), "if": CONDITIONAL, "contains": ("maxContains",)}


def break_cycles(defs: JsonObject, path: str, log: Log) -> list[JsonObject]:
    """Cuts references that come round again on the same value, which no validator survives."""

    def edges(name: str) -> Iterator[tuple[JsonObject, str]]:
        return (each for each in walk(defs[name], below(f"{path}/$defs", name), IN_PLACE) if "$ref" in each[0])

    cut = []
    seen: set[str] = set()
    for start in defs:
        trail = {} if start in seen else {start: edges(start)}
        seen.add(start)
        while trail:
            node, where = next(trail[next(reversed(trail))], ({}, ""))
            name = target(node)
            if name is None:
                trail.popitem()
            elif name in trail:
                del node["$ref"]
                cut.append(node)
                log.lost(f"{where}/$ref", "ref_cycle", "removed a reference that only leads back to itself")
            elif name not in seen:
                seen.add(name)
                trail[name] = edges(name)
    return cut


def contain(root: JsonObject, widened: Collection[int], path: str, log: Log) -> None:
    """`widened` holds the ids of the nodes that accept more than they did."""
    defs = root.get("$defs", {})
    wide_defs = _reaching(defs, widened)

    def visit(node: JsonObject, where: str) -> bool:
        wide = {
            key
            for key in sorted(node.keys() & _NOT_DEFS)
            if sum(visit(*child) for child in children(node, where, frozenset({key})))
        }
        is_wide = bool(wide) or id(node) in widened or target(node) in wide_defs
        doomed = [key for cause, keys in _INVERTED.items() if cause in wide for key in keys]
        if is_wide:
            doomed += UNEVALUATED
        if "oneOf" in wide:
            if "anyOf" in node:
                node["allOf"] = [*node.get("allOf", []), {"anyOf": node.pop("oneOf")}]
            else:
                node["anyOf"] = node.pop("oneOf")
            log.lost(f"{where}/oneOf", "widened", "wrote oneOf as anyOf, as repaired branches may overlap")
        if doomed := [key for key in doomed if key in node]:
            demote(node, doomed)
            log.lost(where, "widened", f"moved {', '.join(doomed)} to the description after a repair within")
        return is_wide

    visit(root, path)
    for name, node in defs.items():
        visit(node, below(f"{path}/$defs", name))


def _reaching(defs: JsonObject, widened: Collection[int]) -> set[str | None]:
    """The definitions that hold a widened node or lead to one."""
    users = defaultdict(set)
    found: set[str | None] = set()
    for name, definition in defs.items():
        for node, _ in walk(definition):
            users[target(node)].add(name)
            if id(node) in widened:
                found.add(name)
    pending = list(found)
    while pending:
        fresh = users[pending.pop()] - found
        found |= fresh
        pending.extend(fresh)
    return found
