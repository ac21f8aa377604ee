"""The `off` profile's one duty: to notice a tool that would cost an SDK client the whole listing."""

from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.encoding import sendable
from mcp_durable.schemas.fields import mend_fields
from mcp_durable.schemas.mend import ANCHOR, mend
from mcp_durable.schemas.report import Log
from mcp_durable.schemas.tree import walk

_UNCOMPILABLE = frozenset(
    {"bad_identifier", "draft4_boolean", "enum", "malformed_keyword", "non_dict_property", "nonstandard_type"}
    | {"pattern_syntax", "ref_cycle", "ref_dangling", "ref_remote", "required", "too_deep"}
)


def listing_fault(tool: JsonObject, *, modern: bool) -> str | None:
    if not sendable(tool | {"name": ""}):
        return "it holds NaN, an infinity, a lone surrogate or too much nesting"
    log = Log()
    mend_fields(tool, log)
    for repair in log.repairs:
        return f"{repair.path} has a value of the wrong type"
    if fault := _root_fault(tool.get("inputSchema"), must_be_object=True):
        return f"/inputSchema {fault}"
    if "outputSchema" not in tool:
        return None
    if fault := _root_fault(tool["outputSchema"], must_be_object=not modern):
        return f"/outputSchema {fault}"
    # Ajv reads the anchors even of definitions that nothing reaches.
    for node, path in walk(tool["outputSchema"], "/outputSchema"):
        if isinstance(anchor := node.get("$anchor"), str) and not ANCHOR.fullmatch(anchor):
            return f"{path} has an invalid $anchor"
    mend(tool["outputSchema"], "/outputSchema", log, output=True)
    return next((f"{r.path} does not compile ({r.kind})" for r in log.repairs if r.kind in _UNCOMPILABLE), None)


def _root_fault(schema: Any, *, must_be_object: bool) -> str | None:
    if not isinstance(schema, dict):
        return "is missing or not an object"
    if must_be_object and schema.get("type") != "object":
        return "does not have the type object"
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not isinstance(properties, dict) or not all(isinstance(sub, dict) for sub in properties.values()):
        return "has a property that is not an object"
    if not isinstance(required, list) or not all(isinstance(name, str) for name in required):
        return "has a required that is not a list of names"
    if not isinstance(schema.get("$schema", ""), str):
        return "has a $schema that is not a string"
    return None
