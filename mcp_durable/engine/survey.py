"""A look at a catalog's upstreams from outside any worker: started, listed, and stopped again."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.directory import Directory, View
from mcp_durable.journal import Journal
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.upstream.pool import Pool
from mcp_durable.wire.messages import METHOD_NOT_FOUND, Limits


class _Nobody:
    def notified(self, method: str, params: JsonObject) -> None:
        """There is no client to tell."""

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        return {"error": {"code": METHOD_NOT_FOUND, "message": "There is no client to ask."}}


@asynccontextmanager
async def surveying(catalog: Catalog, journal: Journal, home: Path) -> AsyncIterator[Directory]:
    limits = Limits.of(catalog.settings)
    async with owned_tasks() as tasks:
        pool = Pool(
            tasks,
            home=home,
            workspace=catalog.workspace,
            limits=limits,
            listener_for=lambda _: _Nobody(),
            ancestry=catalog.ancestry,
        )
        directory = Directory(catalog, journal, pool)
        try:
            yield directory
        finally:
            directory.close()
            await pool.close()


def findings(directory: Directory, view: View) -> JsonObject:
    """What was repaired, what is withheld and why, and what is wrong with servers and rules."""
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
            "server": shelf.upstream.entry.name,
            "name": None,
            "reason": f"{shelf.nameless} listed with no name",
        }
        for shelf in view.shelves
        if shelf.nameless
    ]
    problems = [
        {"server": shelf.upstream.entry.name, "reason": shelf.problem or "It has not answered yet."}
        for shelf in view.shelves
        if not shelf.fresh
    ]
    problems += [{"server": each.name, "reason": each.reason} for each in directory.catalog.skipped if each.fault]
    return {
        "repairs": repairs,
        "withheld": withheld,
        "bytes_saved": sum(tool.sanitized.bytes_saved for _, tool in tools if not tool.withheld),
        "problems": problems,
        "unmatched_rules": directory.idle_rules(view),
    }
