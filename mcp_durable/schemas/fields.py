"""A tool's fields other than its schemas. A wrong type in any of them costs an SDK client the listing."""

from collections.abc import Callable, Mapping
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import Log, below, brief

_Checks = Mapping[str, Callable[[Any], bool]]


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


_TOOL: _Checks = {
    "title": _is(str),
    "description": _is(str),
    "annotations": _is(dict),
    "execution": _is(dict),
    "icons": _is(list),
    "_meta": _is(dict),
}
_PARTS: Mapping[str, _Checks] = {
    # A hint of "true" is dropped, not read as true: clients skip their permission prompts on these.
    "annotations": {"title": _is(str)}
    | dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), _is(bool)),
    "execution": {"taskSupport": lambda value: value in ("required", "optional", "forbidden")},
}
_ICON: _Checks = {
    "mimeType": _is(str),
    "sizes": lambda value: isinstance(value, list) and all(isinstance(size, str) for size in value),
    "theme": lambda value: value in ("light", "dark"),
}


def mend_fields(tool: JsonObject, log: Log) -> JsonObject:
    """A copy of the tool without the values that clients refuse. Unknown fields stay."""
    lines = tool.get("description")
    if lines and isinstance(lines, list) and all(isinstance(line, str) for line in lines):
        tool = tool | {"description": "\n".join(lines)}
        log.kept("/description", "tool_field", "joined a list of lines")
    tool = _checked(tool, _TOOL, "", log)
    for key, checks in _PARTS.items():
        if key in tool:
            tool[key] = _checked(tool[key], checks, f"/{key}", log)
    if "icons" in tool:
        icons = []
        for index, icon in enumerate(tool["icons"]):
            if isinstance(icon, dict) and isinstance(icon.get("src"), str):
                icons.append(_checked(icon, _ICON, f"/icons/{index}", log))
            else:
                log.kept(f"/icons/{index}", "tool_field", "removed an icon that has no src")
        tool["icons"] = icons
    return tool


def ensure_description(tool: JsonObject, log: Log) -> None:
    if not tool.get("description", "").strip():
        name = tool["name"].encode(errors="replace").decode()
        tool["description"] = tool.get("title", "").strip() or name.strip() or "No description."
        log.kept("/description", "description", "filled in an empty description")


def _checked(fields: JsonObject, checks: _Checks, path: str, log: Log) -> JsonObject:
    kept = dict(fields)
    for key, check in checks.items():
        if key in kept and not check(kept[key]):
            log.kept(below(path, key), "tool_field", f"{key} cannot be {brief(kept.pop(key))}; removed")
    return kept
