"""Where the drafts of JSON Schema, and the validators that follow them, read one schema differently."""

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.schemas.report import Log, brief
from mcp_durable.schemas.tree import CONSTRAINTS, UNEVALUATED, demote

_NEW = (*UNEVALUATED, "prefixItems", "dependentRequired", "dependentSchemas", "minContains", "maxContains")
# Ajv, the TypeScript SDK's validator, gives these a meaning of its own and throws on most uses.
_AJV = ("id", "$async", "formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum")


def mend_dialect(node: JsonObject, path: str, log: Log, *, old: bool, output: bool, root: bool) -> None:
    """Puts a node in 2020-12's words. `old` says that its document declares draft 7 or earlier."""
    ignored = []
    if old and not root and "$ref" in node:
        ignored = [key for key in node if key in CONSTRAINTS and key != "$ref"]
    elif output:
        ignored = [key for key in (_NEW if old else ["dependencies"]) if key in node]
    if ignored:
        demote(node, ignored)
        log.lost(path, "dialect", f"moved {', '.join(ignored)}, which its draft ignores, to the description")
    if "dependencies" in node:
        for name, needs in object_at(node, "dependencies").items():
            key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            node[key] = {name: needs} | object_at(node, key)
        del node["dependencies"]
        log.kept(f"{path}/dependencies", "dialect", "rewrote dependencies in 2020-12's words")
    if "items" in node or "additionalItems" in node:
        _mend_tuple(node, path, log)


def _mend_tuple(node: JsonObject, path: str, log: Log) -> None:
    if isinstance(node.get("items"), list):
        if positions := node.pop("items"):
            node["prefixItems"] = positions
        if (rest := node.pop("additionalItems", None)) is not None:
            node["items"] = rest
        log.kept(f"{path}/items", "tuple_items", "wrote a list of items as prefixItems")
    elif "additionalItems" in node:
        del node["additionalItems"]
        log.kept(f"{path}/additionalItems", "tuple_items", "removed additionalItems, which had no effect")
    positions = node.get("prefixItems", [])
    if node.get("items") is False and isinstance(positions, list):
        node["maxItems"] = min(len(positions), node.get("maxItems", len(positions)))
        node["items"] = {}
        log.kept(f"{path}/items", "boolean_subschema", "wrote items: false as maxItems")


def suit_ajv(node: JsonObject, path: str, log: Log) -> None:
    """The TypeScript SDK 1.x checks results by draft 7, whatever the schema says."""
    for key in _AJV:
        if key in node:
            kind = "malformed_keyword" if key == "id" or "format" not in node else "dialect"
            log.kept(f"{path}/{key}", kind, f"removed {key}: {brief(node.pop(key))}")
    if "prefixItems" in node and node.get("items"):
        demote(node, ["items"])
        log.lost(f"{path}/items", "tuple_items", "draft 7 would apply items to every position")
    if node.get("minContains") == 0 and "contains" in node:
        demote(node, ["contains", "minContains", "maxContains"])
        log.lost(f"{path}/contains", "dialect", "draft 7 would ask for at least one match")
