"""The tools that an MCP App's page calls. It calls them by their own names, which a catalog has changed."""

from collections.abc import Mapping

from mcp_durable.core import uris
from mcp_durable.core.control import PREFIX
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.tools.tool import Tool

EXTENSION = "io.modelcontextprotocol/ui"


def own_names(tools: Mapping[str, Tool]) -> dict[str, list[str]]:
    """For each name that a page may call: the listed names of the tools that it could mean."""
    with_pages = {tool.entry.name for tool in tools.values() if uris.found_in({"_meta": tool.definition.get("_meta")})}
    meant: dict[str, list[str]] = {}
    for listed, tool in tools.items():
        is_free = tool.name not in tools and not tool.name.startswith(PREFIX)
        if is_free and tool.entry.name in with_pages and _is_for_pages(tool):
            meant.setdefault(tool.name, []).append(listed)
    return meant


def _is_for_pages(tool: Tool) -> bool:
    visibility = object_at(tool.definition, "_meta", "ui").get("visibility")
    return not isinstance(visibility, list) or "app" in visibility


def for_pages_alone(listed: JsonObject, name: str) -> JsonObject:
    """The same tool under that name. A host lets a page call only what is listed, and keeps this from its model."""
    ui = {**object_at(listed, "_meta", "ui"), "visibility": ["app"]}
    return {**listed, "name": name, "_meta": {**object_at(listed, "_meta"), "ui": ui}}
