"""The OpenAPI subset that Gemini takes as a function's `parameters`."""

from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import Log, brief
from mcp_durable.schemas.subset import LABELS, Spot, Subset
from mcp_durable.schemas.tree import note, walk
from mcp_durable.schemas.values import ValueMap

_BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}


def for_gemini(root: JsonObject, log: Log) -> tuple[JsonObject, ValueMap | None]:
    if all(_fits(node) for node, _ in walk(root)):
        return root, None
    dialect = _Gemini(root, log)
    dialect.values.root = listed = dialect.rewrite(root, Spot("/inputSchema"))
    log.kept("/inputSchema", "profile", "rewrote the schema in Gemini's subset")
    return listed, dialect.values or None


def _fits(node: JsonObject) -> bool:
    return (
        (_Gemini.plain(node) or node.keys() <= {*_Gemini.labels})
        and all(_is_word(member) and node["type"] == "string" for member in node.get("enum", ()))
        and all(name in node.get("properties", ()) for name in node.get("required", ()))
        and all(_is_double(node.get(bound, 0)) for bound in _BOUNDS)
    )


def _is_word(member: Any) -> bool:
    return isinstance(member, str) and bool(member.strip())


def _is_double(number: Any) -> bool:
    return bool(-1e308 < number < 1e308)


class _Gemini(Subset):
    keywords = {
        "string": {"minLength", "maxLength", "pattern"},
        "number": {*_BOUNDS},
        "integer": {*_BOUNDS},
        "array": {"items", "minItems", "maxItems"},
        "object": {"properties", "required", "minProperties", "maxProperties"},
    }
    formats = {"string": {"date-time", "enum"}, "number": {"float", "double"}, "integer": {"int32", "int64"}}
    labels = (*LABELS, "default")
    copies = 2

    def __init__(self, root: JsonObject, log: Log) -> None:
        super().__init__(root, log)
        self.values = ValueMap()

    def anything(self, spot: Spot) -> JsonObject:
        return {}

    def uncopied(self, name: str, spot: Spot) -> JsonObject:
        self.log.lost(spot.path, "ref_recursive", f"stopped copying {brief(name)}")
        node = {"type": "object"} if self.defs[name].get("type") == "object" else {}
        return node | {"description": f"Another {name}."}

    def finish(self, node: JsonObject, spot: Spot) -> JsonObject:
        if not all(map(_is_word, node.get("enum", ()))):
            members = node.pop("enum")
            note(node, f"One of: {', '.join(map(jsontext.dumps, members))}.")
            self.log.lost(f"{spot.path}/enum", "enum", "moved members that Gemini refuses to the description")
            if node["type"] != "string":
                self.values.quoted[id(node)] = {jsontext.dumps(member): member for member in members}
        for bound, exclusive in _BOUNDS.items():
            if exclusive in node:
                node.setdefault(bound, node[exclusive])
            if not _is_double(node.get(bound, 0)):
                self.drop(node, [bound], spot)
        if "properties" in node or "required" in node:
            declared = node.get("properties", {})
            missing: JsonObject = {name: {} for name in node.get("required", ()) if name not in declared}
            node["properties"] = {
                name: self.rewrite(sub, spot.inside("properties", name)) for name, sub in (declared | missing).items()
            }
        return node
