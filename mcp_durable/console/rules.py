"""The view of the rules in force: for each tool, under the settings of the place where its server is served."""

from collections.abc import Mapping, Sequence
from functools import cache

import anyio.to_thread

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.overview import Overview
from mcp_durable.tools.explaining import rules_in_force
from mcp_durable.tools.inventory import KnownServer
from mcp_durable.tools.places import Place


def _tool(explained: JsonObject) -> JsonObject:
    keys = [
        {"key": key, "value": jsontext.dumps(value), "from": explained["sources"][key]["words"]}
        for key, value in explained["rule"].items()
    ]
    return {name: explained[name] for name in ("tool", "effect", "hints", "pack", "notes")} | {"keys": keys}


def _groups(operations: Operations, known: list[KnownServer]) -> list[JsonObject]:
    """A server has one for each set of workspaces in which its rules are the same."""
    settings_at, groups = cache(operations.settings_at), []
    for server in (each for each in known if each.listing):
        folders: dict[bytes, list[str]] = {}
        places: Sequence[Place | None] = server.places or (None,)  # only a command has listed it
        for place in places:
            settings = (place and settings_at(place)) or operations.settings
            tools = [*map(_tool, rules_in_force(settings, server.name, server.listing))]
            found = {
                "id": server.id,
                "name": server.name,
                "fault": settings.fault and settings.fault.message,
                "tools": tools,
            }
            if (same := jsontext.canonical(found)) not in folders:
                groups.append({**found, "workspaces": folders.setdefault(same, [])})
            folders[same] += [place.folder] if place else []
    return groups


async def view(overview: Overview, query: Mapping[str, str]) -> JsonObject:
    known = await overview.known_servers()
    return {"servers": await anyio.to_thread.run_sync(_groups, overview.operations, known)}
