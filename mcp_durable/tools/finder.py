"""The tools of all the servers that a command knows of, under the names that `tools` lists and `call` takes."""

import math
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import anyio

from mcp_durable.catalog.install.inventory import Inventory, KnownServer
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.catalog.startups import Startup
from mcp_durable.core import patterns
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.hints import selector
from mcp_durable.journal import Journal
from mcp_durable.tools.directory import ToolDirectory, View, Viewpoint
from mcp_durable.tools.survey import surveying
from mcp_durable.tools.tool import Tool

PATIENCE = 30.0


@dataclass(frozen=True)
class FoundTool:
    server: KnownServer
    listed: str
    """The name under which its own `serve` lists it."""
    tool: Tool

    @property
    def name(self) -> str:
        """A wrapper's tools keep their own names, so among others they need their server's."""
        server = self.server
        if server.startup.wrapper:
            return f"{server.name}__{self.listed}"
        if server.name == server.entry.name:
            return self.listed
        return f"{server.name}__{self.listed.removeprefix(f'{server.entry.name}__')}"


@dataclass(frozen=True)
class Survey:
    """Of one `serve`."""

    startup: Startup
    servers: dict[str, KnownServer]
    """By their own names."""
    directory: ToolDirectory
    at: Viewpoint

    @property
    def view(self) -> View:
        return self.directory.view(self.at)

    def tools(self) -> list[FoundTool]:
        """The withheld included."""
        return [FoundTool(self.servers[tool.entry.name], name, tool) for name, tool in self.view.tools.items()]


@asynccontextmanager
async def surveys_of(
    inventory: Inventory, journal: Journal, home: Path, at: Viewpoint, *, start_within: float = math.inf
) -> AsyncIterator[list[Survey]]:
    """No server is started until it is asked for its tools. At the end they are all stopped at once."""
    async with AsyncExitStack() as stack:
        surveys = []
        for startup, known in inventory.startups().items():
            entries = {each.entry.name: _hurried(each.entry, start_within) for each in known}
            catalog = replace(startup.catalog, servers=entries)
            directory = await stack.enter_async_context(surveying(catalog, journal, home))
            surveys.append(Survey(startup, {each.entry.name: each for each in known}, directory, at))
        try:
            yield surveys
        finally:
            await _stop_all(surveys)


def _hurried(entry: ServerEntry, seconds: float) -> ServerEntry:
    return replace(entry, startup_timeout=min(entry.startup_timeout, seconds))


async def _stop_all(surveys: Sequence[Survey]) -> None:
    async with anyio.create_task_group() as stopping:
        for survey in surveys:
            stopping.start_soon(survey.directory.pool.close)


async def list_all(surveys: Sequence[Survey]) -> None:
    async def list_one(survey: Survey) -> None:
        await survey.directory.listing(survey.at, patience=PATIENCE)

    async with anyio.create_task_group() as listing:
        for survey in surveys:
            listing.start_soon(list_one, survey)


def idle_rules(inventory: Inventory, surveys: Sequence[Survey]) -> list[str]:
    """The patterns that match no tool of any server that they are for. One that is not up may have any tool."""
    idle: dict[str, bool] = {}
    for survey in surveys:
        unmatched, catalog = survey.directory.idle_rules(survey.view), survey.directory.catalog
        for pattern in catalog.settings.tools:
            if catalog.wrapping and not _names_one_of(pattern, catalog.servers):
                idle.setdefault(pattern, True)
            else:
                idle[pattern] = idle.get(pattern, True) and pattern in unmatched
    skipped = [each.name for each in inventory.skipped]
    return [pattern for pattern, is_idle in idle.items() if is_idle and not _names_one_of(pattern, skipped)]


def _names_one_of(pattern: str, servers: Collection[str]) -> bool:
    return any(patterns.matches(selector(pattern).names.partition("/")[0], name) for name in servers)


def servers_named_in(inventory: Inventory, name: str) -> list[KnownServer]:
    """Those that a tool of this name says that it comes from."""
    return [each for each in inventory.servers if name.startswith((f"{each.name}__", f"{each.name}/"))]


async def find_tool(inventory: Inventory, name: str, journal: Journal, home: Path, at: Viewpoint) -> FoundTool:
    """By the name that `tools` lists, by `server/tool`, or by its own name where one server has that.

    It starts the servers that may have it, and stops them again. Raises `ConfigError`.
    """
    named = servers_named_in(inventory, name)
    for each in [] if named else inventory.skipped:
        if name.startswith((f"{each.name}__", f"{each.name}/")):
            raise ConfigError(f"The server {each.name} is not in use: {each.reason.rstrip('.')}.")
    async with surveys_of(replace(inventory, servers=named or inventory.servers), journal, home, at) as surveys:
        await list_all(surveys)
        tools = [each for survey in surveys for each in survey.tools()]
        silent = [server for survey in surveys for server in survey.view.servers if not server.fresh]
        problems = " ".join(f"{each.name}: {each.problem or 'It has not answered.'}" for each in silent)
    found = [each for each in tools if name in (each.name, f"{each.server.name}/{each.tool.name}")]
    if not found and not silent:  # one that is down may have a tool of this name too
        found = [each for each in tools if name in _other_names(each)]
    if len(found) > 1:
        raise ConfigError(f"{name} could be {' or '.join(each.name for each in found)}. Name one of those.")
    if not found and silent:
        raise ConfigError(f"No tool is known to be {name}, and not every server has listed its own. {problems}")
    if not found:
        raise no_such_tool(name, [each.name for each in tools if not each.tool.withheld])
    if why := found[0].tool.withheld:
        raise ConfigError(f"The tool {name} is withheld: {why.rstrip('.')}.")
    return found[0]


def no_such_tool(name: str, names: Sequence[str]) -> ConfigError:
    meant = get_close_matches(name, names, 1, cutoff=0.5)
    advice = f"Did you mean {meant[0]}?" if meant else "`mcp-durable tools` lists them."
    return ConfigError(f"There is no tool {name}. {advice}")


def _other_names(found: FoundTool) -> tuple[str, ...]:
    tool = found.tool
    return found.listed, tool.name, tool.label, f"{tool.entry.name}__{tool.name}"
