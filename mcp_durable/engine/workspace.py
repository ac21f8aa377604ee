"""One workspace: a catalog, its upstreams, and the tasks that serve them.

It knows where a call would go if it were sent now, and reloads its catalog when a file changes. Whether the call may
go there is for `steps.authorize` to say. A worker may have several workspaces, and they share nothing but the journal.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import anyio.to_thread
from msgspec import Struct

from mcp_durable.catalog import restarts
from mcp_durable.catalog.model import Catalog, ServerEntry, stamp_of
from mcp_durable.catalog.settings import Fault, Settings
from mcp_durable.core import jsontext
from mcp_durable.core.calls import UNLISTED, Call, destination
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.gate import WITHHELD, Outage, ToolState
from mcp_durable.core.hints import Hints
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import effect_class
from mcp_durable.core.states import PauseReason
from mcp_durable.core.targets import Target
from mcp_durable.core.workers import WorkspaceRecord
from mcp_durable.evidence.notify import notifiers
from mcp_durable.platform import files
from mcp_durable.platform.path_watch import PathWatch
from mcp_durable.platform.tasks import TaskPool
from mcp_durable.tools.directory import ToolDirectory, Viewpoint
from mcp_durable.tools.server_tools import ServerTools
from mcp_durable.tools.tool import rule_of
from mcp_durable.upstream.contract import ClientIdentity, LoginRequired, NotTaken
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)

_TIME_TO_SAVE = 0.1


class Route(Struct):
    """Where a call would go now. What is not known yet, or not to be had, is `None`."""

    tool: ToolState
    entry: ServerEntry | None = None
    upstream: Upstream | None = None
    definition: JsonObject = {}
    hints: Hints | None = None


def viewpoint_of(call: Call) -> Viewpoint:
    client = call.checkpoint.client
    identity = ClientIdentity(
        client.revision,
        client.capabilities,
        client.name,
        introduction=client.introduction,
        connection=client.connection,
        roots=client.roots,
        restored=True,
    )
    return Viewpoint(call.principal, call.checkpoint.isolation, identity)


def outage_of(error: NotTaken) -> Outage:
    if isinstance(error, LoginRequired):
        return Outage(PauseReason.REAUTH_REQUIRED, error.message)
    return Outage(PauseReason.UPSTREAM_UNAVAILABLE, error.message)


def state_of(server: ServerTools, name: str, definition: JsonObject) -> ToolState:
    """A tool as its server lists it and the rules treat it."""
    entry, (_, rule) = server.upstream.entry, server.rulebook.judge(name, definition)
    tool = ToolState(rule, effect_class=effect_class(definition, rule, trust_annotations=entry.trust_annotations))
    if name in server.pending or not entry.offers(name):
        tool.digest = WITHHELD
    return tool


async def _until_ready(server: ServerTools, client: ClientIdentity, *, needs_listing: bool) -> None:
    """It is up, has listed its tools, and has the client's roots if it asks for them. Raises `NotTaken`."""
    upstream = server.upstream
    await upstream.ready()
    if needs_listing and not server.fresh:
        await server.refresh(client).wait()
    await upstream.roots.settle()
    if needs_listing and not server.fresh:
        raise NotTaken(server.outage or f"Server {server.name} did not list its tools.")
    if not upstream.up:
        raise upstream.why_down()
    if upstream.roots.refused and client.records_roots and not upstream.roots.has_client:
        raise NotTaken(f"Server {server.name} asks for roots, and the call's client gave none. Make the call anew.")


class Workspace:
    def __init__(
        self, tasks: TaskPool, directory: ToolDirectory, load: Callable[[], Catalog], key: bytes, *, any_folder: bool
    ) -> None:
        """`load` reads the catalog again. `key` is the journal's, for digests."""
        self.tasks = tasks
        self.directory = directory
        self.roots: dict[str, Envelope] = {}
        """Its callers' root envelopes as last read, so that their limits hold while the journal cannot be read."""
        self._load = load
        self._key = key
        self._any_folder = any_folder
        self.targets: dict[str, Target] = {}
        """By the servers' names."""
        self._stamps = self.catalog.stamps
        self._reloading = asyncio.Lock()
        self._waiting_for_reload = 0
        self._watch: PathWatch | None = None
        self.notifiers = notifiers.of(self.settings, self.catalog.environ, key)
        self.record = self._take_stock()

    @property
    def catalog(self) -> Catalog:
        return self.directory.catalog

    @property
    def settings(self) -> Settings:
        return self.directory.catalog.settings

    def route(self, call: Call) -> Route:
        """By the catalog alone. No upstream is started or asked."""
        rule = rule_of(self.settings, call.server, call.tool, call.checkpoint.hints)
        tool = ToolState(rule, roles=self.settings.roles)
        entry = self.catalog.servers.get(call.server)
        if entry is None or not self.record.serves(call):
            tool.outage = outage_of(NotTaken(f"the server {call.server} is no longer in the catalog"))
            return Route(tool)
        tool.target = self.targets[entry.name]
        return Route(tool, entry)

    async def look_up(self, call: Call) -> Route:
        """The route, with the tool as its upstream lists it now. An edit made while the upstream starts counts."""
        while True:
            catalog = self.catalog
            route = await self._ask_upstream(call)
            await self.refresh()
            if self.catalog is catalog:
                return route

    async def _ask_upstream(self, call: Call) -> Route:
        route, at = self.route(call), viewpoint_of(call)
        if route.entry is None:
            return route
        server = self.directory.server(route.entry, at)
        needs_no_listing = call.checkpoint.tool == UNLISTED and not server.is_pinned(call.tool)
        try:
            await _until_ready(server, at.client, needs_listing=not needs_no_listing)
        except NotTaken as error:
            route.tool.outage = outage_of(error)
            return route
        route.upstream = server.upstream
        route.definition, digest = ({}, UNLISTED) if needs_no_listing else server.definition(call.tool)
        listed = state_of(server, call.tool, route.definition)
        route.tool.rule, route.tool.effect_class = listed.rule, listed.effect_class
        route.hints, _ = server.rulebook.judge(call.tool, route.definition)
        withheld = call.tool in server.pending or not (route.entry.offers(call.tool) or call.compensates)
        route.tool.digest = WITHHELD if withheld else digest
        return route

    def watch_catalog(self) -> None:
        """From now on an edit is noticed without a call."""
        earlier, self._watch = self._watch, PathWatch(self._stamps, self._refresh_soon)
        if earlier:
            earlier.close()
        self._refresh_soon()

    def stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
            self._watch = None

    def _refresh_soon(self) -> None:
        if self._edited():
            self.tasks.start(self.refresh)

    async def refresh(self) -> None:
        """Reload the catalog if one of its files has changed. Those who wait for that go on in the order they came."""
        if not self._waiting_for_reload and not self._edited():
            return
        self._waiting_for_reload += 1
        try:
            async with self._reloading:
                if self._edited():
                    await self._reload()
        finally:
            self._waiting_for_reload -= 1

    def _edited(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self._stamps.items())

    async def _reload(self) -> None:
        catalog = await anyio.to_thread.run_sync(self._read_catalog)
        if self._may_be_half_saved(catalog):
            await anyio.sleep(_TIME_TO_SAVE)
            catalog = await anyio.to_thread.run_sync(self._read_catalog)
        self._stamps = catalog.stamps
        if self._watch and self._watch.paths != self._stamps.keys():
            self.watch_catalog()
        # Editors keep their own state in the same file.
        if catalog != self.catalog or _rules_digest(catalog) != _rules_digest(self.catalog):
            self.notifiers = notifiers.of(catalog.settings, catalog.environ, self._key)
            self.directory.reload(catalog)
            self.record = self._take_stock()
            self.report_catalog()

    def _may_be_half_saved(self, catalog: Catalog) -> bool:
        """Many editors empty a file, or move it away, before they write it."""
        gone = any(self._stamps.get(path) and not stamp for path, stamp in catalog.stamps.items())
        return gone or (catalog.settings.fault is not None and self.settings.fault is None)

    def _read_catalog(self) -> Catalog:
        stamps = {path: stamp_of(path) for path in self._stamps}
        try:
            return self._load()
        except ConfigError as error:
            settings = self.settings.with_fault(Fault(error.message, doubted=("*",)))
            return replace(self.catalog, settings=settings, stamps=stamps)

    def report_catalog(self) -> None:
        if fault := self.settings.fault:
            logger.warning("%s The catalog stays as it was, and no write is sent until it loads.", fault.message)
        if names := self.catalog.awaiting_restart:
            logger.warning("%s", restarts.words(names, http=self._any_folder))
        for skipped in self.catalog.skipped:
            if skipped.fault:
                logger.warning("%s is not in use: %s", skipped.name, skipped.reason)
        if not self.catalog.servers:
            logger.warning("The catalog has no servers. Name one with --config, or run `mcp-durable servers add`.")

    def _take_stock(self) -> WorkspaceRecord:
        catalog, earlier = self.catalog, self.targets
        self.targets = {}
        for name, entry in catalog.servers.items():
            from_environment = any(not origin.startswith("catalog:") for origin in entry.credential_origin)
            since = time.time() if earlier or from_environment else _last_edit(catalog)
            target = self._target_of(entry, since)
            if name in earlier and earlier[name].credential == target.credential:
                target = self._target_of(entry, earlier[name].credential_since)
            self.targets[name] = target
        identities = [each for entry in catalog.servers.values() for each in (entry.identity, entry.resolved_identity)]
        return WorkspaceRecord(
            cwd=str(catalog.workspace),
            catalog=[str(path) for path in catalog.named_files],
            upstreams=[each for each in dict.fromkeys(identities) if each],
            destinations=[destination(name, each.digest, each.credential) for name, each in self.targets.items()],
            any_folder=self._any_folder,
            awaiting_restart=list(catalog.awaiting_restart),
        )

    def _target_of(self, entry: ServerEntry, since: float) -> Target:
        key = self._key
        in_repository = entry.target_in_repository(key)
        return Target(entry.target(key), entry.format_2_digest(key), entry.credential(key), since, in_repository)


def _rules_digest(catalog: Catalog) -> str:
    """Python's equality overlooks the order of rules and roles, and takes `true` for `1`."""
    rules = [[pattern, rule.written()] for pattern, rule in catalog.settings.tools.items()]
    roles = [[name, role.model_dump(exclude_unset=True)] for name, role in (catalog.settings.roles or {}).items()]
    return jsontext.digest([rules, roles])


def _last_edit(catalog: Catalog) -> float:
    """When one of its files, or a link to one, was last written, moved or replaced."""
    moments = []
    for path in catalog.watched_files:
        with suppress(OSError):
            moments += [files.changed_at(path, follow_symlinks=False), files.changed_at(path)]
    return time.time() if catalog.wrapping or not moments else max(moments)
