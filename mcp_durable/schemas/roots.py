"""The top of a schema, where clients and providers want a plain object."""

from collections import defaultdict

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.merge import CopyBudget, distinct, merge
from mcp_durable.schemas.report import Log, Unrepairable, brief
from mcp_durable.schemas.tree import COMBINATORS, UNEVALUATED, demote, note, target, types_of

RESULT_KEY = "result"
_REFUSED = (*COMBINATORS, "enum", "const", "not")
_MAX_LEVELS = 32
_MAX_BRANCHES = 500


def shape_input(root: JsonObject, log: Log, *, closing: bool) -> JsonObject:
    """`closing` says that the profile will shut out undeclared properties anyway."""
    path = "/inputSchema"
    if "$ref" in root or not root.keys().isdisjoint(_REFUSED):
        if root.get("not") == {}:
            raise Unrepairable("its input schema accepts nothing")
        root = _Flattener(root.get("$defs", {}), path, log, closing).flatten_root(root)
    if root.get("type") != "object":
        if "object" in types_of(root):
            log.kept(path, "root_shape", "gave the root the type object")
        elif root.get("properties"):
            log.lost(path, "root_shape", f"read a root of type {brief(root['type'])} with properties as an object")
        else:
            raise Unrepairable(f"its input schema has the type {brief(root['type'])}, but arguments are an object")
        root["type"] = "object"
    if "properties" not in root:
        root["properties"] = {}
        log.kept(path, "root_shape", "added empty properties")
    return root


def shape_legacy_output(root: JsonObject, log: Log) -> tuple[JsonObject | None, bool]:
    """For clients that take only objects: the schema, if any, and whether results must be wrapped to fit."""
    path = "/outputSchema"
    if root.get("type") == "object":
        return root, False
    flat = _Flattener(root.get("$defs", {}), path, Log(), closing=False).flatten(root, 0)
    if "object" not in types_of(flat):
        outer = {key: root.pop(key) for key in ("$schema", "$defs") if key in root}
        log.kept(path, "output_schema", f"wrapped a result that is not an object in {brief(RESULT_KEY)}")
        return {"type": "object", "properties": {RESULT_KEY: root}, "required": [RESULT_KEY]} | outer, True
    if types_of(flat) == ["object"] or ("type" not in root and root.get("properties")):
        log.kept(path, "output_schema", "gave the root the type object")
        return root | {"type": "object"}, False
    log.lost(path, "output_schema", "removed a schema for both objects and other values")
    return None, False


class _Flattener:
    def __init__(self, defs: JsonObject, path: str, log: Log, closing: bool) -> None:
        self.defs, self.path, self.log, self.closing = defs, path, log, closing
        self.budget = CopyBudget(defs)

    def flatten_root(self, root: JsonObject) -> JsonObject:
        before = self.log.widenings
        # These see through `allOf` and `$ref`, so they mean the same after an exact merge.
        seeing = {key: root.pop(key) for key in UNEVALUATED if key in root}
        flat = self.flatten(root, 0)
        if refused := [key for key in _REFUSED if key in flat]:
            demote(flat, refused)
            self.log.lost(self.path, "root_combinator", f"moved {', '.join(refused)} to the description")
        flat |= seeing
        if self.log.widenings == before:
            self.log.kept(self.path, "root_combinator", "merged the root's parts into one object")
        else:
            demote(flat, seeing)
        return flat

    def flatten(self, node: JsonObject, level: int) -> JsonObject:
        flat = {key: value for key, value in node.items() if key not in (*COMBINATORS, "$ref")}
        parts = list(node.get("allOf", []))
        if (name := target(node)) is not None:
            if self.budget.allows_copy_of(name):
                parts.append(self.defs[name])
            else:
                self.log.lost(self.path, "too_large", "left out a definition that is too large to copy again")
        if level > _MAX_LEVELS or sum(len(node.get(key, ())) for key in COMBINATORS) > _MAX_BRANCHES:
            self.log.lost(self.path, "too_large", "left out parts of the root that are too many or too deep")
            return flat
        for part in parts:
            flat = merge(flat, self.flatten(part, level + 1), self.path, self.log)
        for key in ("anyOf", "oneOf"):
            if key in node:
                branches = [self.flatten(branch, level + 1) for branch in node[key]]
                flat = self.choose(flat, key, branches)
        return flat

    def choose(self, flat: JsonObject, key: str, branches: list[JsonObject]) -> JsonObject:
        types = list(dict.fromkeys(name for branch in branches for name in types_of(branch)))
        objects = [branch for branch in branches if "object" in types_of(branch)]
        if len(objects) < 2:
            return merge(flat, (objects[0] if objects else {}) | {"type": types}, self.path, self.log)
        self.log.lost(f"{self.path}/{key}", "root_combinator", f"merged the branches of {key} into one object")
        # Before the merge, so that the description is the root's own and not a branch's.
        flat = dict(flat)
        forms = "; ".join(f"({number}) {_form(branch)}" for number, branch in enumerate(objects, 1))
        note(flat, f"The arguments must fit {'exactly' if key == 'oneOf' else 'at least'} one of: {forms}.")
        return merge(flat, self.union(objects) | {"type": types}, self.path, self.log)

    def union(self, branches: list[JsonObject]) -> JsonObject:
        declared = defaultdict(list)
        for branch in branches:
            for name, sub in branch.get("properties", {}).items():
                declared[name].append(sub)
        open_ = [b for b in branches if b.get("additionalProperties") is not False or "patternProperties" in b]
        properties = {}
        for name, subs in declared.items():
            options = distinct(subs)
            # A branch that is open and silent about a property lets it have any value.
            if not self.closing and any(name not in branch.get("properties", ()) for branch in open_):
                options = distinct([*options, {}])
            properties[name] = options[0] if len(options) == 1 else {"anyOf": options}
        union: JsonObject = {"properties": properties}
        always = set.intersection(*(set(branch.get("required", ())) for branch in branches))
        if always:
            union["required"] = [name for name in branches[0]["required"] if name in always]
        if not open_:
            union["additionalProperties"] = False
        elif self.closing and any(b.get("additionalProperties") or "patternProperties" in b for b in open_):
            union["additionalProperties"] = True
        return union


def _form(branch: JsonObject) -> str:
    """A branch in a few words: what it requires, what tells it from the others, and what else it takes."""
    properties, required = branch.get("properties", {}), branch.get("required", [])
    words = []
    for name in dict.fromkeys([*required, *properties]):
        sub = properties.get(name, {})
        values = [sub["const"]] if "const" in sub else sub.get("enum", [])
        word = f"{name} = {brief(values[0])}" if len(values) == 1 else name
        words.append(word if name in required else f"optional {word}")
    return ", ".join(words) or brief(branch, 200)
