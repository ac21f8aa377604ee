"""A look at a catalog's upstreams from outside any worker: started, listed, and stopped again."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal import Journal
from mcp_durable.platform.tasks import logged, owned_tasks
from mcp_durable.tools.directory import ToolDirectory, View
from mcp_durable.upstream.contract import ServerListener
from mcp_durable.upstream.pool import Pool
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire.messages import METHOD_NOT_FOUND, Limits


class _Nobody:
    def notified(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> None:
        """There is no client to tell."""

    def tools_changed(self, upstream: Upstream | None) -> None:
        """Nor of this."""

    async def asked(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> JsonObject:
        return {"error": {"code": METHOD_NOT_FOUND, "message": "There is no client to ask."}}

    async def lives(self, owner: str) -> bool:
        return False


@asynccontextmanager
async def surveying(catalog: Catalog, journal: Journal, home: Path) -> AsyncIterator[ToolDirectory]:
    def make_pool(listener_for: Callable[[Upstream], ServerListener]) -> Pool:
        limits, workspace = Limits.of(catalog.settings), catalog.workspace
        return Pool(
            tasks, home=home, workspace=workspace, limits=limits, listener_for=listener_for, ancestry=catalog.ancestry
        )

    async with owned_tasks() as tasks:
        directory = ToolDirectory(logged(tasks, "Listing tools"), catalog, journal, _Nobody(), make_pool)
        try:
            yield directory
        finally:
            await directory.pool.close()


def findings(view: View) -> JsonObject:
    """What was repaired, what is withheld and why, and what is wrong with servers."""
    tools = view.tools.items()
    repairs = [
        {"tool": name, "server": tool.entry.name, **asdict(repair)}
        for name, tool in tools
        for repair in tool.sanitized.repairs
    ]
    repairs += [
        {
            "tool": name,
            "server": tool.entry.name,
            "path": "/name",
            "kind": "tool_name",
            "detail": f"{tool.name!r} is listed as {name}",
            "lossless": True,
        }
        for name, tool in tools
        if not tool.rule.rename and name not in (tool.name, f"{tool.entry.name}__{tool.name}")
    ]
    withheld: list[JsonObject] = [
        {"tool": name, "server": tool.entry.name, "name": tool.name, "reason": tool.withheld}
        for name, tool in tools
        if tool.withheld
    ]
    withheld += [
        {
            "tool": None,
            "server": server.name,
            "name": None,
            "reason": f"{server.nameless} listed with no name",
        }
        for server in view.servers
        if server.nameless
    ]
    problems = [
        {"server": server.name, "reason": server.problem or "It has not answered yet."}
        for server in view.servers
        if not server.fresh
    ]
    return {
        "repairs": repairs,
        "withheld": withheld,
        "bytes_saved": sum(tool.sanitized.bytes_saved for _, tool in tools if not tool.withheld),
        "problems": problems,
    }
