"""The view of servers. Their health is found anew each time, and their tools are described when they change."""

from collections.abc import Mapping

import anyio.to_thread

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.overview import Overview
from mcp_durable.tools import inventory
from mcp_durable.tools.inventory import KnownServer


class Servers:
    def __init__(self) -> None:
        self._described: dict[str, tuple[object, JsonObject]] = {}
        """By id, with what each description was made from."""

    def _describe(self, known: list[KnownServer], settings: Settings) -> list[JsonObject]:
        earlier, described = self._described, {}
        for server in known:
            source = (server.listing, server.changes, settings)
            was = earlier.get(server.id)
            described[server.id] = was if was and was[0] == source else (source, inventory.described(server, settings))
        self._described = described
        return [{**inventory.standing(server), **described[server.id][1]} for server in known]

    async def view(self, overview: Overview, query: Mapping[str, str]) -> JsonObject:
        await overview.check_servers()
        settings = overview.settings
        servers = await anyio.to_thread.run_sync(self._describe, await overview.known_servers(), settings)
        return {"servers": servers, "workers": await overview.workers(), "profile": settings.schema_profile}
