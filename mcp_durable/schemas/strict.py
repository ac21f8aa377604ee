"""OpenAI's strict mode: every value typed, every object closed, every property required.

What it cannot say directly gets another spelling, which `ValueMap` undoes.
"""

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import Log, brief
from mcp_durable.schemas.subset import Spot, Subset
from mcp_durable.schemas.tree import BY_TYPE, DEFS, children, demote, note, walk
from mcp_durable.schemas.values import ValueMap

MAX_LEVELS = 10
OMIT = "__omit__"
_EXTRA = "extra_json"
_CONTAINERS = ("object", "array")


def for_strict(root: JsonObject, log: Log) -> tuple[JsonObject, ValueMap | None]:
    defs = root.get("$defs", {})
    if _fits({key: value for key, value in root.items() if key != "$defs"}, 1) and all(
        _fits(node, 2) for node in defs.values()
    ):
        return root, None
    dialect = _Strict(root, log)
    dialect.values.root = listed = dialect.rewrite(root, Spot("/inputSchema"))
    done = {}
    while dialect.pending:
        name = dialect.pending.pop()
        done[name] = dialect.define(name)
    if done:
        listed["$defs"] = done
    log.kept("/inputSchema", "profile", "rewrote the schema for strict mode")
    return listed, dialect.values or None


def _fits(node: JsonObject, level: int) -> bool:
    name = node.get("type")
    if not (_Strict.plain(node) or node.keys() == {"$ref"}) or (name in _CONTAINERS and level > MAX_LEVELS):
        return False
    if name == "object" and not (
        node.get("additionalProperties") is False and {*node.get("required", [None])} == {*node.get("properties", [0])}
    ):
        return False
    return all(_fits(sub, level + (name in _CONTAINERS)) for sub, _ in children(node, ""))


class _Strict(Subset):
    keywords = {
        "string": BY_TYPE["string"],
        "number": BY_TYPE["number"],
        "integer": BY_TYPE["integer"],
        "array": {"items", "minItems", "maxItems"},
        "object": {"properties", "required", "additionalProperties"},
    }
    formats = {"string": {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}}
    copies = 1

    def __init__(self, root: JsonObject, log: Log) -> None:
        super().__init__(root, log)
        self.values = ValueMap()
        self.pending: list[str] = []
        self._referred: set[str] = set()
        self._any = "any"
        while self._any in self.defs:
            self._any += "_"

    def define(self, name: str) -> JsonObject:
        if name == self._any:
            return self.rewrite({"type": [*BY_TYPE]}, Spot("/inputSchema", level=2))
        return self.rewrite(self.defs[name], Spot(f"/inputSchema/$defs/{name}", level=2, trail=(name,)))

    def anything(self, spot: Spot) -> JsonObject:
        return self.uncopied(self._any, spot)

    def uncopied(self, name: str, spot: Spot) -> JsonObject:
        if name not in self._referred:
            self._referred.add(name)
            self.pending.append(name)
        return {"$ref": DEFS + name}

    def finish(self, node: JsonObject, spot: Spot) -> JsonObject:
        if node["type"] not in _CONTAINERS:
            return node
        if spot.level > MAX_LEVELS:
            text = {"type": "string", "description": f"JSON text of a value that fits {brief(node, 2000)}"}
            self.values.texts[id(text)] = text
            self.log.lost(spot.path, "too_deep", f"takes what is below {MAX_LEVELS} levels as JSON text")
            return text
        if "enum" in node:
            self.drop(node, ["enum"], spot)
        return self._close(node, spot) if node["type"] == "object" else node

    def _close(self, node: JsonObject, spot: Spot) -> JsonObject:
        required, declared = node.get("required", []), node.get("properties", {})
        properties = {}
        for name, sub in (declared | {name: {} for name in required if name not in declared}).items():
            at = spot.inside("properties", name)
            properties[name] = self.rewrite(sub, at)
            if name not in required:
                properties[name] = self._optional(properties[name], sub, at)
        rest = node.get("additionalProperties")
        free_form = rest is None and not declared and spot.level > 1
        if rest not in (None, False) or "patternProperties" in node or free_form:
            key = _EXTRA
            while key in properties:
                key += "_"
            about = "Any other properties, as the JSON text of one object; null for none."
            properties[key] = {"description": about, "anyOf": [{"type": "string"}, {"type": "null"}]}
            if isinstance(rest, dict) and rest:
                demote(node, ["additionalProperties"])
            self.values.spread[id(node)] = key
            self.log.lost(spot.path, "open_object", f"takes undeclared properties as JSON text in {key}")
        elif rest is None:
            self.log.lost(spot.path, "open_object", "closed the object to undeclared properties")
        node |= {"properties": properties, "required": list(properties), "additionalProperties": False}
        return node

    def _optional(self, listed: JsonObject, given: JsonObject, spot: Spot) -> JsonObject:
        if "anyOf" not in listed:
            labels = {key: listed.pop(key) for key in self.labels if key in listed}
            listed = labels | {"anyOf": [listed]}
        takes_null = any(node.get("type") == "null" for node, _ in walk(listed, "", frozenset({"anyOf"})))
        if takes_null or (self._is_any(listed) and given.get("default", ...) is None):
            # Null may mean "clear this field", so it cannot also mean "leave it alone".
            listed["anyOf"].append({"type": "string", "enum": [OMIT]})
            note(listed, f'Send "{OMIT}" to leave this out.')
            self.values.absent[id(listed)] = OMIT
            detail = f"made it required; {OMIT} leaves it out"
        else:
            listed["anyOf"].append({"type": "null"})
            self.values.absent[id(listed)] = None
            detail = "made it required; null leaves it out"
        self.log.lost(spot.path, "optional_property", detail)
        return listed

    def _is_any(self, listed: JsonObject) -> bool:
        return {"$ref": DEFS + self._any} in listed["anyOf"]
