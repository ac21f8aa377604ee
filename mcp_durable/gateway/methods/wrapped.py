"""The methods that differ where one server is wrapped, so that it and its client can hardly tell that we are there.

The handshake and the listings are the server's own. They take as long as it takes, and fail as it fails. What is
changed in them is here and in `listing.as_listed`, and docs/wrapping.md has the whole list.
"""

from contextlib import suppress
from dataclasses import replace

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import Engine, Upstream, UpstreamError
from mcp_durable.gateway import control_tools
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.methods import handshake, listing
from mcp_durable.gateway.methods.forwarding import Forwarder
from mcp_durable.gateway.methods.lists import KINDS
from mcp_durable.gateway.methods.subscriptions import SubscriptionMethods, asked_level
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import METHOD_NOT_FOUND, RpcError


class WrappedMethods:
    def __init__(
        self, engine: Engine, audience: Audience, forwarder: Forwarder, subscriptions: SubscriptionMethods
    ) -> None:
        self._engine = engine
        self._audience = audience
        self._forwarder = forwarder
        self._subscriptions = subscriptions

    def _upstream(self, request: Request) -> Upstream:
        return self._engine.directory.wrapped(request.viewpoint).server.upstream

    # The handshake

    async def discover(self, request: Request) -> JsonObject:
        """A legacy server's refusal is passed on, so that a client which can speak its revision does."""
        (entry,) = self._engine.catalog.servers.values()
        pool = self._engine.directory.pool
        try:
            refusal = await pool.probe(entry, principal=request.caller.principal, client=request.client)
        except UpstreamError as error:  # legacy servers also refuse by an HTTP status, or by exiting
            raise RpcError(METHOD_NOT_FOUND, f"{error.message} Send initialize.") from None
        return refusal or await self.introduce(request)

    async def introduce(self, request: Request) -> JsonObject:
        upstream = self._upstream(request)
        try:
            peer = await upstream.ready()
        except UpstreamError:
            if upstream.refusal and not request.caller.delegated:
                return {"error": upstream.refusal}
            raise
        if request.client.modern and not peer.modern:
            raise RpcError(METHOD_NOT_FOUND, f"Server {upstream.entry.name} speaks {peer.revision}. Send initialize.")
        if peer.modern == request.client.modern:
            result = dict(peer.said)
        else:
            result = {"protocolVersion": request.client.revision, "serverInfo": peer.info or revisions.IDENTITY}
            result |= {"instructions": peer.instructions} if peer.instructions else {}
        if not peer.modern:
            result["protocolVersion"] = _agree_on(request, peer.revision)
        if not request.rights.reaches(upstream.entry.name):
            result.pop("instructions", None)
        result["capabilities"] = self._capabilities(request, peer.capabilities)
        return {"result": result}

    def _capabilities(self, request: Request, offered: JsonObject) -> JsonObject:
        if "tools" not in offered:
            return offered
        capabilities, settings = handshake.with_our_tasks(offered, request.client), self._engine.settings
        if (
            settings.tools or settings.pin or settings.roles
        ):  # an edited rule or role, or an accepted pin, changes the listing
            capabilities["tools"] = {**object_at(offered, "tools"), "listChanged": True}
        return capabilities

    async def ping(self, request: Request) -> JsonObject:
        """While the server is restarted, its client must not take us for dead."""
        if request.connection.client is None:
            return {"result": {}}
        upstream = self._upstream(request)
        if upstream.up and upstream.peer and not upstream.peer.modern:
            with suppress(UpstreamError):
                return await self._forwarder.forward(request, upstream, request.params)
        return {"result": {}}

    async def set_level(self, request: Request) -> JsonObject:
        upstream = self._upstream(request)
        if (await upstream.ready()).modern:
            return await self._subscriptions.set_level(request)
        level = asked_level(request)
        lowest = self._subscriptions.lowest_level(upstream, request.connection, level)
        answer = await self._forwarder.forward(request, upstream, {**request.params, "level": lowest})
        if "result" in answer:
            request.connection.log_level = level
            upstream.keep_log_level(lowest)
        return answer

    # Listings

    async def list_tools(self, request: Request) -> JsonObject:
        await self._engine.refresh_catalog()
        directory, cursor = self._engine.directory, request.params.get("cursor")
        asked = directory.wrapped(request.viewpoint)
        await asked.server.upstream.ready()  # a restart counts as a notice
        notices = asked.server.notices
        with self._audience.listing():
            answer = await self._forwarder.forward(request, asked.server.upstream, request.params)
        page = object_at(answer, "result")
        if not isinstance(page.get("tools"), list):
            return answer
        wrapped = directory.wrapped(request.viewpoint)  # the rules may have been reloaded meanwhile
        tools = await wrapped.take_page(cursor, page, request.client, notices)
        listed = listing.as_listed(tools, request.rights, request.client)
        if cursor is None:  # some clients read no other page
            listed += control_tools.listed(self._engine.catalog, taken=tools)
        if wrapped.server.fresh and page.get("nextCursor") is None:
            view = directory.view(request.viewpoint)
            directory.note_seen(view, request.client.name)
            directory.warn_of_idle_rules(view)
        return _page_for(request, {**page, "tools": listed})

    async def list_others(self, request: Request) -> JsonObject:
        upstream, (key, label, kind) = self._upstream(request), KINDS[request.method.removesuffix("/list")]
        answer = await self._forwarder.forward(request, upstream, request.params)
        page = object_at(answer, "result")
        if not isinstance(page.get(key), list):
            return answer
        rights, scope = request.rights, f"{upstream.entry.name}/{kind}"
        items = [each for each in page[key] if rights.lists(f"{scope}:{object_at(each).get(label)}")]
        return _page_for(request, {**page, key: items})


def _agree_on(request: Request, revision: str) -> str:
    """The server's revision becomes the connection's. Over HTTP a later request could name no unknown one."""
    if revision in revisions.LEGACY or request.headers is None:
        request.client = request.connection.client = replace(request.client, revision=revision)
    return request.client.revision


def _page_for(request: Request, page: JsonObject) -> JsonObject:
    if request.rights.narrowed and "cacheScope" in page:
        page["cacheScope"] = "private"  # what it is shown depends on its scope
    return {"result": page}
