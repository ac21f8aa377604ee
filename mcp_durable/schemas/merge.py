"""One schema in place of several that all apply, for consumers that take no `allOf` or `$ref`."""

from collections.abc import Iterable
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, canonical
from mcp_durable.schemas.report import Log
from mcp_durable.schemas.tree import CONDITIONAL, CONSTRAINTS, UNEVALUATED, demote, types_of

INLINE_BUDGET = 32_000
"""Bytes of schema that may be copied beyond one copy of each definition."""

_TOGETHER = (("prefixItems", "items"), CONDITIONAL, ("contains", "minContains", "maxContains"))
_GROUP = {key: group for group in _TOGETHER for key in group}


class CopyBudget:
    """Bounds copying, since a few references can stand for billions of nodes."""

    def __init__(self, defs: JsonObject) -> None:
        self._defs = defs
        self._sizes: dict[str, int] = {}
        self._left = INLINE_BUDGET

    def allows(self, size: int) -> bool:
        if size > self._left:
            return False
        self._left -= size
        return True

    def allows_copy_of(self, name: str) -> bool:
        if name in self._sizes:
            return self.allows(self._sizes[name])
        self._sizes[name] = len(jsontext.encode(self._defs[name]))
        return True


def distinct(values: Iterable[Any]) -> list[Any]:
    return list({canonical(value): value for value in values}.values())


def merge(first: JsonObject, second: JsonObject, path: str, log: Log) -> JsonObject:
    """Accepts whatever both accept. What one keyword cannot say for both is left in `allOf`.

    The first one's annotations win. Neither is changed.
    """
    merged, second = dict(first), dict(second)
    for node in (merged, second):
        if not node.keys().isdisjoint(UNEVALUATED):
            demote(node, UNEVALUATED)
            log.lost(path, "merged", "moved an unevaluated... keyword to the description")
    if _closes_out(merged, second) or _closes_out(second, merged):
        log.lost(path, "merged", "accepts properties that one part declared and another shut out")
    left_over: JsonObject = {}
    for key, value in second.items():
        group = _GROUP.get(key, ())
        if key == "items" and key in first and "prefixItems" not in first.keys() | second.keys():
            merged[key] = merge(first[key], value, f"{path}/items", log)
        elif any(k in first for k in group) and any(not _same(first.get(k), second.get(k)) for k in group):
            left_over[key] = value
        elif key not in merged:
            merged[key] = value
        elif key in CONSTRAINTS and not _same(merged[key], value):
            both = _both(key, merged, second, path, log)
            if both is None:
                left_over[key] = value
            else:
                merged[key] = both
    if left_over:
        merged["allOf"] = [*merged.get("allOf", []), left_over]
    return merged


def _same(first: Any, second: Any) -> bool:
    # Python's own comparison takes true for 1.
    return bool(first == second) and canonical(first) == canonical(second)


def _closes_out(node: JsonObject, other: JsonObject) -> bool:
    return node.get("additionalProperties", True) not in (True, {}) and any(
        not other.get(key, {}).keys() <= node.get(key, {}).keys() for key in ("properties", "patternProperties")
    )


def _both(key: str, first: JsonObject, second: JsonObject, path: str, log: Log) -> Any:
    """The value of `key` that says what both nodes say, or None."""
    ours, theirs = first[key], second[key]
    if key.startswith("min") or key == "exclusiveMinimum":
        return max(ours, theirs)
    if key.startswith("max") or key == "exclusiveMaximum":
        return min(ours, theirs)
    if key == "required":
        return list(dict.fromkeys(ours + theirs))
    if key == "allOf":
        return ours + theirs
    if key == "uniqueItems":
        return True
    if key == "enum":
        allowed = set(map(canonical, theirs))
        return [member for member in ours if canonical(member) in allowed] or None
    if key == "type":
        sides = types_of(first), types_of(second)
        names = [
            name
            for name in dict.fromkeys(sides[0] + sides[1])
            if all(name in side or (name == "integer" and "number" in side) for side in sides)
        ]
        return names[0] if len(names) == 1 else names or None
    if key == "additionalProperties":
        if ours is False or theirs is True:
            return ours
        return theirs if ours is True or theirs is False else merge(ours, theirs, f"{path}/{key}", log)
    if key in ("properties", "patternProperties"):
        shared = {name: merge(ours[name], sub, path, log) for name, sub in theirs.items() if name in ours}
        return ours | theirs | shared
    return None
