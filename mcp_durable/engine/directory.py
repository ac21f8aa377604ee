"""The tools of all upstreams, under the names that one kind of client sees."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

from msgspec import Struct

from mcp_durable.catalog.model import Catalog, ServerEntry
from mcp_durable.catalog.names import assign_names
from mcp_durable.catalog.settings import ControlTool
from mcp_durable.core import patterns
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine import pins
from mcp_durable.engine.shelf import Shelf, Tool
from mcp_durable.journal import Journal
from mcp_durable.upstream.contract import ClientProfile
from mcp_durable.upstream.pool import Pool
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)

RESERVED = frozenset(f"durable_{name}" for name in get_args(ControlTool))

LONGEST_WAIT = 9.5
_WAIT_WITH_A_COPY = 4.0


class Viewpoint(Struct, frozen=True):
    """Whatever decides which upstream processes serve a request."""

    principal: str
    isolation: str
    client: ClientProfile

    @property
    def key(self) -> tuple[object, ...]:
        return self.principal, self.isolation, self.client.modern, self.client.askable


@dataclass
class View:
    version: int
    shelves: list[Shelf]
    tools: dict[str, Tool] = field(default_factory=dict)
    """By listed name, the withheld included."""


class Directory:
    def __init__(self, catalog: Catalog, journal: Journal, pool: Pool) -> None:
        self.catalog = catalog
        self.on_change: Callable[[Upstream | None], None] = lambda upstream: None
        """Told when an upstream's tools change; `None` stands for the whole catalog."""
        self._journal = journal
        self._pool = pool
        self._shelves: dict[Upstream, Shelf] = {}
        self._views: dict[tuple[object, ...], View] = {}
        self._version = 0
        self._warned_of: set[str] = set()
        self._surfaces: dict[tuple[str, str], JsonObject] = {}

    def upstream(self, entry: ServerEntry, at: Viewpoint) -> Upstream:
        return self._pool.get(entry, principal=at.principal, client=at.client, isolation=at.isolation)

    def shelf(self, entry: ServerEntry, at: Viewpoint) -> Shelf:
        upstream = self.upstream(entry, at)
        if upstream not in self._shelves:
            changed = partial(self._changed, upstream)
            self._shelves[upstream] = Shelf(upstream, self._journal, self.catalog.settings, changed)
        return self._shelves[upstream]

    def _changed(self, upstream: Upstream | None) -> None:
        self._version += 1
        self.on_change(upstream)

    def view(self, at: Viewpoint) -> View:
        """As things stand, with no waiting."""
        view = self._views.get(at.key)
        if view is None or view.version != self._version:
            view = self._views[at.key] = View(
                self._version, [self.shelf(each, at) for each in self.catalog.servers.values()]
            )
            tools = {
                (each.entry.name, each.name): each
                for shelf in view.shelves
                for each in shelf.tools(modern=at.client.modern)
            }
            names = assign_names(
                list(tools),
                prefixed=not self.catalog.wrapping,
                max_length=self.catalog.settings.max_name_length,
                renames={pair: tool.rule.rename for pair, tool in tools.items() if tool.rule.rename},
                reserved=RESERVED,
            )
            view.tools = {names[pair]: tool for pair, tool in tools.items()}
        return view

    async def listing(self, at: Viewpoint, *, patience: float = LONGEST_WAIT) -> View:
        """Ask every upstream anew. A slow one is listed as it last was, and announced when it answers."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        fetching = {shelf.refresh(at.client): shelf for shelf in self.view(at).shelves}
        first_wait = _WAIT_WITH_A_COPY if patience == LONGEST_WAIT else patience
        late = (await asyncio.wait(fetching, timeout=first_wait))[1] if fetching else set()
        # A server that has kept one listing waiting in vain does not get to delay the next.
        if unheard := [task for task in late if fetching[task].definitions is None and not fetching[task].overdue]:
            await asyncio.wait(unheard, timeout=max(began + patience - loop.time(), 0))
        for task in late:
            fetching[task].overdue = True
        return self.view(at)

    def warn_of_idle_rules(self, view: View) -> None:
        """A mistyped pattern silently drops a safeguard, such as an approval."""
        for pattern in set(self.idle_rules(view)) - self._warned_of:
            self._warned_of.add(pattern)
            logger.warning("The rule %r matches no tool. Rules are patterns over server/tool.", pattern)

    async def resolve(self, at: Viewpoint, name: str) -> Tool | None:
        view = self.view(at)
        tool = view.tools.get(name)
        if tool and tool.shelf.fresh:
            return tool
        named = [tool.shelf] if tool else self.shelves_named(view, name)
        fetching = {shelf.refresh(at.client) for shelf in named or view.shelves}
        loop = asyncio.get_running_loop()
        began = loop.time()
        while fetching:
            # With no copy of its server's tools, a call has nothing to go on but the server's start.
            most = LONGEST_WAIT if tool or not named else named[0].upstream.entry.startup_timeout + 1
            if (left := began + most - loop.time()) <= 0:
                break
            _, fetching = await asyncio.wait(fetching, timeout=min(left, 0.25), return_when=asyncio.FIRST_COMPLETED)
            if (tool := self.view(at).tools.get(name)) and tool.shelf.fresh:
                break
        return tool

    def shelves_named(self, view: View, name: str) -> list[Shelf]:
        """Those that a tool of this name would come from."""
        return [
            each for each in view.shelves if self.catalog.wrapping or name.startswith(f"{each.upstream.entry.name}__")
        ]

    async def fresh_shelf(self, entry: ServerEntry, at: Viewpoint) -> Shelf:
        shelf = self.shelf(entry, at)
        if not shelf.fresh:
            await asyncio.shield(shelf.refresh(at.client))
        return shelf

    def tools_changed(self, upstream: Upstream) -> None:
        if shelf := self._shelves.get(upstream):
            shelf.mark_stale()
            shelf.refresh(upstream.client)

    def note_seen(self, view: View, client: str) -> None:
        """Record how what this client is shown differs from what it was last shown."""
        digests: dict[Shelf, dict[str, str]] = {shelf: {} for shelf in view.shelves if shelf.fresh}
        for name, tool in view.tools.items():
            if tool.shelf in digests and not tool.withheld:
                digests[tool.shelf][name] = tool.digest
        scope = (
            "user" if self.catalog.trust == "user" else "none"
        )  # `servers` writes the user's own catalog, and no other
        for shelf, tools in digests.items():
            entry, info = shelf.upstream.entry, shelf.peer.info if shelf.peer else {}
            seen = {
                "server": {part: str(info.get(part))[:200] for part in ("name", "version") if part in info},
                "tools": tools,
            }
            if self._surfaces.get((entry.identity, client)) != seen:
                self._surfaces[entry.identity, client] = seen
                self._journal.write(
                    partial(pins.note_surface, entry=entry, client=client, view=seen, catalog_scope=scope)
                )

    async def recheck_pins(self) -> None:
        """Another process may have accepted a change."""
        for shelf in [each for each in self._shelves.values() if each.pending and each.fresh]:
            pending = await self._journal.read(partial(pins.still_pending, identity=shelf.upstream.entry.identity))
            if shelf.pending - pending:
                self.tools_changed(shelf.upstream)

    def idle_rules(self, view: View) -> list[str]:
        """The rules' patterns that match no tool, but for those that may be for a server that is not up."""
        labels = [f"{shelf.upstream.entry.name}/{name}" for shelf in view.shelves for name in shelf.definitions or {}]
        unheard = [shelf.upstream.entry.name for shelf in view.shelves if shelf.definitions is None]
        unheard += [each.name for each in self.catalog.skipped]

        def doubtful(pattern: str) -> bool:
            server = pattern.partition("/")[0]
            if self.catalog.wrapping and not any(patterns.matches(server, name) for name in self.catalog.servers):
                return True  # one file of rules serves many wrapped servers
            return any(patterns.matches(server, name) for name in unheard)

        rules = self.catalog.settings.tools
        return [
            each for each in rules if not doubtful(each) and not any(patterns.matches(each, label) for label in labels)
        ]

    def reload(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._drop(list(self._shelves))
        self._pool.retire(list(catalog.servers.values()))
        self._changed(None)

    def isolations(self) -> set[str]:
        return {each.isolation for each in self._shelves if each.isolation}

    def release(self, isolation: str) -> None:
        self._drop([each for each in self._shelves if each.isolation == isolation])
        self._pool.release(isolation)

    def _drop(self, upstreams: Iterable[Upstream]) -> None:
        for upstream in upstreams:
            del self._shelves[upstream]
        self._views.clear()

    def close(self) -> None:
        for shelf in self._shelves.values():
            shelf.close()
