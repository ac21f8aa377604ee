"""Turns whatever stands where a schema should into sound JSON Schema 2020-12.

The result is a tree of new nodes. Each `$ref` in it reads `#/$defs/NAME`, and `$defs` holds only what is
reached. References are followed once each and never inlined, so the work is linear in the input.
"""

import re
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas import widening
from mcp_durable.schemas.dialects import mend_dialect, suit_ajv
from mcp_durable.schemas.keywords import mend_nullable, mend_pattern, mend_values, read_types
from mcp_durable.schemas.refs import References, rebase
from mcp_durable.schemas.report import Log, below, brief
from mcp_durable.schemas.tree import (
    DEFINITIONS,
    DEFS,
    HOLDERS,
    HOLDS_LIST,
    HOLDS_ONE,
    IN_PLACE,
    UNEVALUATED,
    demote,
    note,
)

MAX_NESTING = 48
MAX_REF_CHAIN = 100
RESPELLED = "ref_spelling"
"""The kind of a change to something sound, which is worth making only along with other repairs."""

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_OLD_DIALECT = re.compile(r"draft-0[3-7]")
ANCHOR = re.compile(r"[A-Za-z_][-A-Za-z0-9._]*")
_OTHER_REFS = ("$dynamicRef", "$recursiveRef")
_IDENTIFIERS = ("$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor")
_DOCUMENT = frozenset({"$schema", "$ref", *_OTHER_REFS, *_IDENTIFIERS, *DEFINITIONS})
_BOOLEANS_WELCOME = ("additionalProperties", *UNEVALUATED)


def mend(schema: JsonObject, path: str, log: Log, *, output: bool) -> JsonObject:
    return _Mender(schema, path, log, output).run()


class _Mender:
    def __init__(self, root: JsonObject, path: str, log: Log, output: bool) -> None:
        self.root, self.path, self.log, self.output = root, path, log, output
        self.refs = References(root, path)
        dialect = root.get("$schema")
        self.old_dialect = isinstance(dialect, str) and bool(_OLD_DIALECT.search(dialect))
        self.distance = 0
        self.defined: dict[str, None] = {}
        self.anchors: dict[str, str] = {}
        self.widened: dict[int, JsonObject] = {}

    def run(self) -> JsonObject:
        root = self.schema(self.root, self.path, "", 0)
        defs = {}
        while self.refs.pending:
            name, place, self.distance = self.refs.pending.popleft()
            defs[name] = self.schema(place.node, place.path, place.base, 1)
        if defs:
            root["$defs"] = defs
            self.widened |= {id(node): node for node in widening.break_cycles(defs, self.path, self.log)}
        if unused := [path for path in self.defined if path not in self.refs.names]:
            where = unused[0].rpartition("/")[0]
            self.log.kept(where, "unused_defs", f"removed {len(unused)} definition(s) that nothing reaches")
        if self.widened:
            widening.contain(root, self.widened.keys(), self.path, self.log)
        return root

    def schema(self, raw: Any, path: str, base: str, depth: int, in_place: bool = False) -> JsonObject:
        before = self.log.widenings
        node = dict(raw) if isinstance(raw, dict) else self.stand_in(raw, path)
        if depth > MAX_NESTING and node:
            self.log.lost(path, "too_deep", f"accepts anything below {MAX_NESTING} levels")
            node = {}
        if not _DOCUMENT.isdisjoint(node):
            base = rebase(base, node)
            self.document(node, path, base, depth)
        mend_values(node, path, self.log, output=self.output)
        mend_dialect(node, path, self.log, old=self.old_dialect, output=self.output, root=not depth)
        for key in [key for key in node if key in HOLDERS]:
            if key in node:
                self.subschemas(node, key, f"{path}/{key}", base, depth + 1)
        if self.output:
            suit_ajv(node, path, self.log)
        else:
            self.complete(node, path, in_place)
        if "nullable" in node:
            node = mend_nullable(node, path, self.log)
        if self.log.widenings != before:
            self.widened[id(node)] = node
        return node

    def stand_in(self, raw: Any, path: str) -> JsonObject:
        if isinstance(raw, bool):
            self.log.kept(path, "boolean_subschema", f"wrote {brief(raw)} as an object")
            return {} if raw else {"not": {}}
        types = [] if raw is None else read_types(raw)
        if types == []:
            self.log.kept(path, "non_dict_property", f"read {brief(raw)} as any value")
            return {}
        if types and not self.output:
            self.log.kept(path, "non_dict_property", f"read {brief(raw)} as a type")
            return {"type": types[0] if len(types) == 1 else types}
        self.log.lost(path, "non_dict_property", f"{brief(raw)} is not a schema; accepts anything")
        return {"description": raw if isinstance(raw, str) else f"Declared as {brief(raw, 500)}."}

    def document(self, node: JsonObject, path: str, base: str, depth: int) -> None:
        """The keywords that tie a document together: its dialect, identifiers and references."""
        if "$schema" in node and (depth or node["$schema"] != _DIALECT):
            dialect = node.pop("$schema")
            kind = RESPELLED if dialect == _DIALECT else "dialect"
            self.log.kept(f"{path}/$schema", kind, f"removed {brief(dialect)}; the schema is 2020-12")
        for key in _IDENTIFIERS:
            if key in node:
                self.identifier(node, key, path, depth)
        for key in DEFINITIONS:
            if key in node:
                entries = node.pop(key)
                if not isinstance(entries, dict):
                    self.log.kept(f"{path}/{key}", "unused_defs", f"{key} cannot be {brief(entries)}; removed")
                elif entries:
                    self.defined |= dict.fromkeys(below(f"{path}/{key}", name) for name in entries)
        for key in _OTHER_REFS:
            if key in node:
                node.setdefault("$ref", node.pop(key))
                self.log.lost(f"{path}/{key}", "dialect", f"read {key} as $ref")
        if "$ref" in node:
            self.reference(node, f"{path}/$ref", base)

    def identifier(self, node: JsonObject, key: str, path: str, depth: int) -> None:
        value = node[key]
        if key == "$id":
            valid = isinstance(value, str) and "#" not in value.removesuffix("#")
            # Ajv caches by `$id`, so two tools that share one would share a validator.
            sound = valid and not self.output
            keep = sound and not depth
        else:
            valid = isinstance(value, str) and bool(ANCHOR.fullmatch(value))
            first = valid and value not in self.anchors
            sound = valid = valid and self.anchors.setdefault(value, path) == path
            keep = first and key == "$anchor"
        if not keep:
            kind = RESPELLED if sound else "identifier" if valid or key == "$recursiveAnchor" else "bad_identifier"
            self.log.kept(f"{path}/{key}", kind, f"removed {key} {brief(node.pop(key))}")

    def reference(self, node: JsonObject, path: str, base: str) -> None:
        ref = node["$ref"]
        place = self.refs.find(ref, base) if isinstance(ref, str) else None
        kind = "ref" if place and "/definitions/" in place.path else RESPELLED
        if place is None and isinstance(ref, str) and not self.output:
            place, kind = self.refs.guess(ref), "ref_dangling"
        if place is None:
            remote = isinstance(ref, str) and not ref.startswith("#")
            self.log.lost(path, "ref_remote" if remote else "ref_dangling", f"{brief(ref)} is not in the schema")
            note(node, f"Defined by {brief(node.pop('$ref'), 200)}, which is not available.")
        elif self.distance >= MAX_REF_CHAIN and place.path not in self.refs.names:
            self.log.lost(path, "too_deep", f"accepts anything past {MAX_REF_CHAIN} references in a row")
            del node["$ref"]
        else:
            node["$ref"] = DEFS + self.refs.name(place, self.distance + 1)
            if node["$ref"] != ref or place.path != self.path + ref[1:]:
                self.log.kept(path, kind, f"pointed {brief(ref)} at {brief(node['$ref'])}")

    def subschemas(self, node: JsonObject, key: str, path: str, base: str, depth: int) -> None:
        value, in_place = node[key], key in IN_PLACE
        if key in HOLDS_ONE and value is not None:
            if key in _BOOLEANS_WELCOME and value in ("true", "false"):
                node[key] = value == "true" or self.output
                report = self.log.lost if self.output else self.log.kept
                report(path, "malformed_keyword", f"read {brief(value)} as {brief(node[key])}")
            elif not (key in _BOOLEANS_WELCOME and isinstance(value, bool)):
                node[key] = self.schema(value, path, base, depth, in_place)
        elif key in HOLDS_LIST and value and isinstance(value, list | dict):
            if isinstance(value, dict):
                value = [value]
                self.log.kept(path, "malformed_keyword", f"put the one schema of {key} in a list")
            node[key] = [self.schema(sub, f"{path}/{i}", base, depth, in_place) for i, sub in enumerate(value)]
        elif key not in HOLDS_LIST and isinstance(value, dict):
            node[key] = {n: self.schema(sub, below(path, n), base, depth, in_place) for n, sub in value.items()}
            if key == "patternProperties":
                self.pattern_keys(node, path)
            elif key == "properties" and not self.output:
                flagged = [n for n, sub in value.items() if isinstance(sub, dict) and sub.get("required") is True]
                if flagged:
                    node["required"] = list(dict.fromkeys([*node.get("required", []), *flagged]))
        elif not value and key not in ("anyOf", "oneOf"):
            self.log.kept(path, "malformed_keyword", f"{key} cannot be {brief(node.pop(key))}; removed")
        else:
            # What was declared here would otherwise fall to the keyword for all the rest.
            rest = {"prefixItems": "items"}.get(key, "additionalProperties" if "roperties" in key else key)
            demote(node, [key, rest])
            self.log.lost(path, "malformed_keyword", f"{key} cannot be {brief(value)}; moved to the description")

    def pattern_keys(self, node: JsonObject, path: str) -> None:
        given = node["patternProperties"]
        mended = {mend_pattern(p, below(path, p), self.log, output=self.output): sub for p, sub in given.items()}
        if None in mended or len(mended) < len(given):
            demote(node, ["patternProperties", "additionalProperties"])
            self.log.lost(path, "pattern", "moved patternProperties to the description")
        else:
            node["patternProperties"] = mended

    def complete(self, node: JsonObject, path: str, in_place: bool) -> None:
        """Spells out what JSON Schema leaves implied and providers insist on."""
        named = node.get("type")
        if "items" not in node and (named == "array" or (isinstance(named, list) and "array" in named)):
            node["items"] = {}
            report = self.log.lost if self.refs.uses("unevaluatedItems") else self.log.kept
            report(path, "array_without_items", "added items that accept anything")
        if "required" not in node or in_place or not (named == "object" or "properties" in node):
            return
        missing = [name for name in node["required"] if name not in node.get("properties", ())]
        # Beside a combinator or a reference, the name is likely to be declared there.
        if missing and IN_PLACE.isdisjoint(node) and "$ref" not in node:
            closed = node.get("additionalProperties", True) not in (True, {})
            node["properties"] = node.get("properties", {}) | {name: {} for name in missing}
            report = self.log.lost if closed or self.refs.uses("unevaluatedProperties") else self.log.kept
            report(f"{path}/required", "undeclared_required", f"declared {brief(missing)}")
