"""The tools of all of a catalog's upstreams, under the names that one kind of client sees.

It knows which upstream serves whom, and how long a listing waits for a slow one. What each upstream lists is left to
`ServerTools`, and starting and stopping them to the pool.
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol, get_args

import anyio
from msgspec import Struct

from mcp_durable.catalog.model import Catalog, ServerEntry
from mcp_durable.catalog.settings import ControlTool
from mcp_durable.core import jsontext, patterns
from mcp_durable.core.errors import Refusal
from mcp_durable.core.hints import selector
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.journal import Journal
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.tools import apps, pins
from mcp_durable.tools.names import assign_names
from mcp_durable.tools.server_tools import LONGEST_WAIT, ServerTools
from mcp_durable.tools.tool import Tool
from mcp_durable.tools.waiting_line import WaitingLine
from mcp_durable.tools.wrapped import WrappedTools, under_own_names
from mcp_durable.upstream import sharing
from mcp_durable.upstream.contract import ClientIdentity, Listener, ServerListener
from mcp_durable.upstream.pool import Pool
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)

RESERVED = frozenset(f"durable_{name}" for name in get_args(ControlTool))
TOOLS_CHANGED = "notifications/tools/list_changed"

_WAIT_WITH_A_COPY = 4.0
_MOST_SURFACES = _MOST_VIEWS = 256


class Clients(Protocol):
    """Those who hear what upstreams say outside any request.

    `whose` is the path of the common ancestor of all who may have caused a message, or `None` if no caller has.
    """

    def notified(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> None: ...

    async def asked(self, upstream: Upstream, method: str, params: JsonObject, whose: str | None) -> JsonObject: ...

    async def lives(self, owner: str) -> bool:
        """Whether the token of the envelope at this path is still good."""
        ...

    def tools_changed(self, upstream: Upstream | None) -> None:
        """`None` stands for the whole catalog."""
        ...


class Viewpoint(Struct, frozen=True):
    """Whatever decides which upstream processes serve a request."""

    principal: str
    isolation: str
    client: ClientIdentity
    servers: tuple[str, ...] | None = None
    """Where roles bind its caller: the servers that they have anything of. No other is started for it."""

    @property
    def key(self) -> tuple[object, ...]:
        client = self.client
        roots = client.roots is not None and jsontext.canonical(client.roots)
        return self.principal, self.isolation, client.modern, client.kind, client.connection, roots, self.servers


@dataclass(eq=False)
class View:
    servers: list[ServerTools]
    tools: dict[str, Tool]
    """By listed name, the withheld included."""

    @cached_property
    def for_pages(self) -> dict[str, list[str]]:
        """The listed names that each name may mean which an MCP App's page calls."""
        return apps.own_names(self.tools)


@dataclass
class _UpstreamListener:
    directory: "ToolDirectory"
    clients: Clients
    upstream: Upstream
    whose: str | None = None

    def within(self, whose: str | None) -> Listener:
        return replace(self, whose=whose)

    def notified(self, method: str, params: JsonObject) -> None:
        if method == TOOLS_CHANGED:
            self.directory.relist(self.upstream)
        self.clients.notified(self.upstream, method, params, self.whose)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        return await self.clients.asked(self.upstream, method, params, self.whose)

    async def lives(self, owner: str) -> bool:
        return await self.clients.lives(owner)

    def forget(self) -> None:
        self.directory.forget(self.upstream)

    def changed(self) -> None:
        self.directory.tell_listeners()


class ToolDirectory:
    def __init__(
        self,
        tasks: Subtasks,
        catalog: Catalog,
        journal: Journal,
        clients: Clients,
        make_pool: Callable[[Callable[[Upstream], ServerListener]], Pool],
    ) -> None:
        """`make_pool` is given the function that makes each upstream's listener."""
        self.catalog = catalog
        self.pool = make_pool(partial(_UpstreamListener, self, clients))
        self._tasks = tasks
        self._journal = journal
        self._clients = clients
        self._servers: dict[Upstream, ServerTools] = {}
        self._wrapped: dict[Upstream, WrappedTools] = {}
        self._line = WaitingLine()
        self._views: dict[tuple[str, str], dict[tuple[object, ...], View]] = {}
        """By principal and isolation, and then by viewpoint."""
        self._warned_of: set[str] = set()
        self._surfaces: dict[tuple[str, str], JsonObject] = {}
        self._listeners: list[Callable[[], None]] = []

    def subscribe(self, listener: Callable[[], None]) -> None:
        """It is told when the catalog changes, when an upstream comes or goes, and when a pinned tool is withheld."""
        self._listeners.append(listener)

    def tell_listeners(self) -> None:
        for listener in self._listeners:
            listener()

    def upstream(self, entry: ServerEntry, at: Viewpoint) -> Upstream:
        upstream = self.pool.get(entry, principal=at.principal, client=at.client, isolation=at.isolation)
        settings = self.catalog.settings
        upstream.keeps_digests = "digests" in (settings.record, *(rule.record for rule in settings.tools.values()))
        return upstream

    def server(self, entry: ServerEntry, at: Viewpoint) -> ServerTools:
        upstream = self.upstream(entry, at)
        if upstream not in self._servers:
            changed, settings = partial(self._changed, upstream), self.catalog.settings
            self._servers[upstream] = ServerTools(
                self._tasks, upstream, self._journal, settings, changed, self._line.wake, wrapped=self.catalog.wrapping
            )
        return self._servers[upstream]

    def wrapped(self, at: Viewpoint) -> WrappedTools:
        """The one server of a catalog that is `wrapping`."""
        if not (servers := self._servers_for(at)):
            raise Refusal("Your roles no longer allow this server.")
        (server,) = servers
        if server.upstream not in self._wrapped:
            self._wrapped[server.upstream] = WrappedTools(server, self.catalog.settings)
        return self._wrapped[server.upstream]

    def view(self, at: Viewpoint) -> View:
        """As things stand, with no waiting."""
        if view := self._known_view(at):
            return view
        servers = self._servers_for(at)
        view = View(servers, self._named(servers, modern=at.client.modern))
        if servers:  # it is dropped with any of them
            views = self._views.setdefault((at.principal, at.isolation), {})
            if len(views) >= _MOST_VIEWS:  # clients choose their own capabilities
                views.clear()
            views[at.key] = view
        return view

    def _known_view(self, at: Viewpoint) -> View | None:
        view = self._views.get((at.principal, at.isolation), {}).get(at.key)
        # A server that has asked for roots since then may no longer be this client's.
        if view is None or "roots" not in at.client.capabilities:
            return view
        return view if all(sharing.serves(each.upstream, at.client) for each in view.servers) else None

    def _servers_for(self, at: Viewpoint) -> list[ServerTools]:
        if view := self._known_view(at):
            return view.servers
        entries = (entry for entry in self.catalog.servers.values() if at.servers is None or entry.name in at.servers)
        return [self.server(entry, at) for entry in entries]

    def _named(self, servers: list[ServerTools], *, modern: bool) -> dict[str, Tool]:
        if self.catalog.wrapping and servers:
            return under_own_names(servers[0].tools(modern=modern), self.catalog.settings)
        tools = {(server.name, tool.name): tool for server in servers for tool in server.tools(modern=modern)}
        names = assign_names(
            list(tools),
            prefixed=True,
            max_length=self.catalog.settings.max_name_length,
            renames={pair: tool.rule.rename for pair, tool in tools.items() if tool.rule.rename},
            reserved=RESERVED,
        )
        return {names[pair]: tool for pair, tool in tools.items()}

    async def listing(self, at: Viewpoint, *, patience: float | None = None) -> View:
        """Ask every upstream anew. A slow one is listed as it last was, and announced when it answers."""
        began = anyio.current_time()
        fetching = {server: server.refresh(at.client) for server in self.view(at).servers}
        await _wait_for_all(fetching.values(), began + (patience or _WAIT_WITH_A_COPY))
        late = [server for server, fetched in fetching.items() if not fetched.is_set()]
        # A server that has kept one listing waiting in vain does not get to delay the next.
        unheard = [fetching[server] for server in late if server.definitions is None and not server.overdue]
        await _wait_for_all(unheard, began + (patience or LONGEST_WAIT))
        for server in late:
            server.overdue = True
        return self.view(at)

    async def resolve(self, at: Viewpoint, name: str) -> Tool | None:
        """The tool of this listed name, from a fresh listing if one comes in time."""
        if self.catalog.wrapping:
            return await self._resolve_wrapped(at, name)
        view = self.view(at)
        tool = view.tools.get(name)
        if tool and tool.fresh and not self._line.places:
            return tool
        with self._line.place() as place:
            if tool and tool.fresh:  # those ahead may be about to go on
                await self._line.wait(place, 0)
                return tool
            return await self._wait_for_listing(at, name, place)

    async def _resolve_wrapped(self, at: Viewpoint, name: str) -> Tool | None:
        wrapped = self.wrapped(at)
        await wrapped.learn_of(name, at.client)
        if wrapped.server is not self._servers.get(wrapped.server.upstream):  # the rules were reloaded meanwhile
            return await self._resolve_wrapped(at, name)
        tool = wrapped.on_a_page(name, at.client) or self.view(at).tools.get(name)
        if tool and (tool.fresh or tool.withheld or not tool.upstream.up):
            return tool
        if wrapped.server.upstream.up or wrapped.server.fresh:
            return wrapped.unlisted(name, at.client, tool)
        return None

    async def _wait_for_listing(self, at: Viewpoint, name: str, place: asyncio.Event) -> Tool | None:
        view = self.view(at)
        tool = view.tools.get(name)
        named = [self._servers[tool.upstream]] if tool else self.servers_named(view, name)
        fetching = [server.refresh(at.client) for server in named or view.servers]
        began = anyio.current_time()
        while fetching := [fetched for fetched in fetching if not fetched.is_set()]:
            # With no copy of its server's tools, a call has nothing to go on but the server's start.
            patience = LONGEST_WAIT if tool or not named else named[0].upstream.entry.startup_timeout + 1
            if anyio.current_time() >= began + patience:
                break
            await self._line.wait(place, 0.1)
            tool = self.view(at).tools.get(name)
            if tool and tool.fresh:
                break
        return tool

    def taken_names(self, at: Viewpoint) -> Collection[str]:
        """The names that none of our own tools may have. In a catalog it is the other tools that give way."""
        return self.view(at).tools if self.catalog.wrapping else ()

    def servers_named(self, view: View, name: str) -> list[ServerTools]:
        """Those that a tool of this name would come from."""
        return [server for server in view.servers if self.catalog.wrapping or name.startswith(f"{server.name}__")]

    def relist(self, upstream: Upstream) -> None:
        if server := self._servers.get(upstream):
            server.mark_stale()
            if not self.catalog.wrapping:  # its own client will ask, or else the next call
                server.refresh(upstream.client)

    def forget(self, upstream: Upstream) -> None:
        self._servers.pop(upstream, None)
        self._wrapped.pop(upstream, None)
        self._drop_views(upstream)

    def _changed(self, upstream: Upstream) -> None:
        self._drop_views(upstream)
        if (server := self._servers.get(upstream)) and server.pending:
            self.tell_listeners()
        if not self.catalog.wrapping:  # a wrapped server announces its own changes, or does not
            self._clients.tools_changed(upstream)

    def _drop_views(self, upstream: Upstream) -> None:
        self._views.pop((upstream.principal, upstream.isolation), None)

    def note_seen(self, view: View, client: str) -> None:
        """Record how what this client is shown differs from what it was last shown."""
        shown: dict[Upstream, dict[str, str]] = {server.upstream: {} for server in view.servers}
        for name, tool in view.tools.items():
            if not tool.withheld:
                shown[tool.upstream][name] = tool.digest
        writable = "user" if self.catalog.trust == "user" else "none"  # `servers` writes no other catalog
        if len(self._surfaces) > _MOST_SURFACES:  # clients choose their own names, and the journal has them all
            self._surfaces.clear()
        for server in view.servers:
            entry, info = server.upstream.entry, server.peer.info if server.peer else {}
            software = {part: str(info[part])[:200] for part in ("name", "version") if part in info}
            seen = {"server": software, "tools": shown[server.upstream]}
            if server.fresh and self._surfaces.get((entry.identity, client)) != seen:
                self._surfaces[entry.identity, client] = seen
                note = partial(pins.note_surface, entry=entry, client=client, view=seen, catalog_scope=writable)
                self._journal.write(note, locking=pins.LOCK)

    async def recheck_pins(self) -> None:
        """Another process may have accepted a change."""
        for server in [each for each in self._servers.values() if each.pending and each.fresh]:
            pending = await self._journal.read(partial(pins.still_pending, entry=server.upstream.entry))
            if server.pending - pending:
                self.relist(server.upstream)
                if self.catalog.wrapping:
                    self._clients.tools_changed(server.upstream)

    def idle_rules(self, view: View) -> list[str]:
        """The rules' patterns that match no tool, but for those that may be for a server that is not up."""
        labels = [f"{server.name}/{name}" for server in view.servers for name in server.definitions or {}]
        heard = {server.name for server in view.servers if server.definitions is not None}
        unheard = [name for name in self.catalog.servers if name not in heard]
        unheard += [each.name for each in self.catalog.skipped]

        def is_idle(written: str) -> bool:
            pattern, by_hints = selector(written)
            if by_hints and not pattern.strip("*/"):  # it is for whatever servers there will be
                return False
            names_server = partial(patterns.matches, pattern.partition("/")[0])
            if self.catalog.wrapping and not any(map(names_server, self.catalog.servers)):
                return False  # one file of rules serves many wrapped servers
            return not any(map(names_server, unheard)) and not any(patterns.matches(pattern, each) for each in labels)

        return list(filter(is_idle, self.catalog.settings.tools))

    def warn_of_idle_rules(self, view: View) -> None:
        """A mistyped pattern silently drops a safeguard, such as an approval."""
        for pattern in set(self.idle_rules(view)) - self._warned_of:
            self._warned_of.add(pattern)
            logger.warning("The rule %r matches no tool. Rules are patterns over server/tool.", pattern)

    def reload(self, catalog: Catalog) -> None:
        self.catalog = catalog
        for server in self._servers.values():
            server.mark_stale()
        self._servers.clear()
        self._views.clear()
        self._wrapped.clear()
        self.pool.retire(list(catalog.servers.values()))
        self._clients.tools_changed(None)
        self.tell_listeners()

    def isolations(self) -> set[str]:
        return self.pool.isolations()

    def release(self, isolation: str) -> None:
        self.pool.release(isolation)


async def _wait_for_all(events: Iterable[anyio.Event], deadline: float) -> None:
    with anyio.CancelScope(deadline=deadline):
        for event in events:
            await event.wait()
