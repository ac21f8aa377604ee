"""The order of the repairs for a tool's input schema and for its output schema."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import is_affordable
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.encoding import sendable
from mcp_durable.schemas.gemini import for_gemini
from mcp_durable.schemas.headers import HEADER, mend_headers
from mcp_durable.schemas.keys import GEMINI_KEY, PORTABLE_KEY, rename_keys
from mcp_durable.schemas.mend import RESPELLED, mend
from mcp_durable.schemas.report import Log, Unrepairable, brief
from mcp_durable.schemas.roots import shape_input, shape_legacy_output
from mcp_durable.schemas.strict import for_strict
from mcp_durable.schemas.tree import HOLDERS, walk

Restore = Callable[[JsonObject], JsonObject]

_SUBSETS = {"openai-strict": for_strict, "gemini": for_gemini}
_FINAL = ("dialect", "unused_defs")
_MAX_PASSES = 4


def repair_input(tool: JsonObject, profile: str, log: Log) -> tuple[JsonObject, list[Restore]]:
    """The schema to list, and the steps that turn a client's arguments into the upstream's."""
    given = _find_input(tool, log)
    own = Log()
    schema = shape_input(mend(given, "/inputSchema", own, output=False), own, closing=profile == "openai-strict")
    schema = _settle(schema, "/inputSchema", own, output=False)

    valid = GEMINI_KEY if profile == "gemini" else PORTABLE_KEY
    nodes = [node for node, _ in walk(schema)]
    steps: list[Restore] = []
    if any(HEADER in node for node in nodes):
        mend_headers(schema, own)
    names = (name for node in nodes for key in ("properties", "required") for name in node.get(key, ()))
    if not all(map(valid.fullmatch, names)) and (keys := rename_keys(schema, valid, own)):
        steps.append(keys)
        schema = _settle(schema, "/inputSchema", own, output=False)
    if profile in _SUBSETS:
        schema, values = _SUBSETS[profile](schema, own)
        if values:
            steps.insert(0, values)
    elif _is_sound(own):
        return given, []
    log.repairs |= own.repairs
    return schema if own.repairs else given, steps


def repair_output(value: Any, log: Log, *, modern: bool) -> tuple[JsonObject | None, bool]:
    """The schema to list, if any, and whether results must be wrapped to fit it."""
    path = "/outputSchema"
    given = _as_object(value, path, log)
    if given is None:
        report = log.kept if value is None or value is True else log.lost
        report(path, "output_schema", f"removed {brief(value)}, which is not a schema object")
        return None, False
    own = Log()
    mended = _settle(mend(given, path, own, output=True), path, own, output=True)
    schema, wrapped = (mended, False) if modern else shape_legacy_output(mended, own)
    if _is_sound(own):
        return given, False
    if schema is not None and wrapped:
        schema = _settle(schema, path, own, output=True)
    log.repairs |= own.repairs
    return schema, wrapped


def _is_sound(log: Log) -> bool:
    return all(repair.kind == RESPELLED for repair in log.repairs)


def _settle(schema: JsonObject, path: str, log: Log, *, output: bool) -> JsonObject:
    """One repair can call for another, as when it strands a definition. This also unshares merged nodes."""
    if all(repair.kind in _FINAL and repair.lossless for repair in log.repairs):
        return schema
    for _ in range(_MAX_PASSES):
        again = Log()
        schema = mend(schema, path, again, output=output)
        if not again.repairs:
            break
        log.repairs |= again.repairs
    return schema


def _find_input(tool: JsonObject, log: Log) -> JsonObject:
    path, value = "/inputSchema", tool.get("inputSchema")
    if value is None:
        for key in ("input_schema", "parameters"):
            if "properties" in (misplaced := jsontext.object_at(tool, key)):
                log.kept(path, "missing_input_schema", f"took the schema from {key}")
                return misplaced
    if (schema := _as_object(value, path, log)) is not None:
        named = [isinstance(jsontext.object_at(schema, key).get("type"), str) for key in schema]
        if named and all(named) and HOLDERS.isdisjoint(schema):
            log.kept(path, "root_shape", "read the root's entries as its properties")
            return {"type": "object", "properties": schema}
        return schema
    if value is False:
        raise Unrepairable("its input schema accepts nothing")
    empty: JsonObject = {"type": "object", "properties": {}}
    if not value or value in (True, "object"):
        log.kept(path, "missing_input_schema", "added a schema that takes any arguments")
        return empty
    log.lost(path, "missing_input_schema", f"{brief(value)} is not a schema; takes any arguments")
    return empty | {"description": f"Declared as {brief(value, 2000)}."}


def _as_object(value: Any, path: str, log: Log) -> JsonObject | None:
    if isinstance(value, str) and is_affordable(value):
        with suppress(ValueError):
            if isinstance(parsed := jsontext.loads(value), dict) and sendable(parsed):
                log.kept(path, "root_shape", "parsed a schema that was sent as a string")
                return parsed
    return value if isinstance(value, dict) else None
