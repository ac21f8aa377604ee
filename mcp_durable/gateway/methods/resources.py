"""Resources, prompts and completions of many upstreams as one: whose each is, and whether the caller may have it.

It knows which server listed each URI, and leaves the asking to `forwarding`. Nothing outside a caller's scope is
listed, read or subscribed to.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import anyio

from mcp_durable.core import envelopes, patterns
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import LONGEST_WAIT, Engine, Upstream, View
from mcp_durable.gateway.audience import Subscriber
from mcp_durable.gateway.methods.forwarding import Forwarder
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, RpcError

_QUALIFIED = "mcp-durable://"
"""Put, with the server's name, before a URI that an earlier server lists too."""
_LONGEST_SUBSCRIBED = 8192
_MOST_SUBSCRIBED = 5000


def check_subscriptions(count: int) -> None:
    """Of one connection, or one `subscriptions/listen`."""
    if count > _MOST_SUBSCRIBED:
        raise RpcError(INVALID_PARAMS, f"That makes {count} subscriptions; the limit is {_MOST_SUBSCRIBED}.")


_KINDS = {
    "prompts": ("prompts", "name"),
    "resources": ("resources", "uri"),
    "resources/templates": ("resourceTemplates", "uriTemplate"),
}


@dataclass
class _Routes:
    """The server of each listed URI and template."""

    resources: dict[str, str] = field(default_factory=dict)
    templates: dict[str, str] = field(default_factory=dict)

    def servers_for(self, uri: str) -> Iterator[str]:
        yield from filter(None, (self.resources.get(uri), self.templates.get(uri)))
        for template, server in self.templates.items():
            if patterns.matches(re.sub(r"\{[^}]*\}", "*", template), uri):
                yield server


def _text(params: JsonObject, name: str) -> str:
    if not isinstance(value := params.get(name), str):
        raise RpcError(INVALID_PARAMS, f"{name} must be a string.")
    return value


def _may_read(request: Request, server: str, uri: str) -> bool:
    """A URI that climbs may leave any pattern's folder, so it needs all of the server's resources."""
    name = "*" if patterns.climbs(uri) else uri
    return not envelopes.out_of_scope(request.caller.chain, f"{server}/resource:{name}", {"uri": uri})


def list_fields(listings: Sequence[JsonObject]) -> JsonObject:
    """What several listings say besides their items. The whole is fresh for as long as every part is."""
    merged = {name: value for listing in listings for name, value in listing.items()}
    if "_meta" in merged:
        merged["_meta"] = {name: each for listing in listings for name, each in object_at(listing, "_meta").items()}
        merged["_meta"].pop(revisions.SERVER_INFO, None)
    if "ttlMs" in merged:
        lives = [listing.get("ttlMs") for listing in listings]
        merged["ttlMs"] = min(life if isinstance(life, int) and life > 0 else 0 for life in lives)
    if "cacheScope" in merged:
        merged["cacheScope"] = "private"  # what a caller is shown depends on its scope
    return merged


class Resources:
    def __init__(self, engine: Engine, forwarder: Forwarder) -> None:
        self._directory = engine.directory
        self._forwarder = forwarder
        self._routes: WeakKeyDictionary[View, _Routes] = WeakKeyDictionary()

    def _routes_for(self, request: Request) -> _Routes:
        return self._routes.setdefault(self._directory.view(request.viewpoint), _Routes())

    def _upstreams(self, request: Request) -> dict[str, Upstream]:
        return {server.name: server.upstream for server in self._directory.view(request.viewpoint).servers}

    async def _listings(self, request: Request, kind: str) -> dict[str, JsonObject]:
        """From those that answer in time, in the catalog's order. One that never came up is not waited for twice."""
        servers, listings = self._directory.view(request.viewpoint).servers, {}

        async def ask(upstream: Upstream) -> None:
            with anyio.move_on_after(LONGEST_WAIT), suppress(DurableError):
                listings[upstream.entry.name] = await upstream.list_all(kind, request.client)

        async with anyio.create_task_group() as asking:
            for server in servers:
                if server.upstream.up or not (server.overdue or server.problem):
                    asking.start_soon(ask, server.upstream)
        return {server.name: listings[server.name] for server in servers if server.name in listings}

    async def list_all(self, request: Request, kind: str) -> JsonObject:
        key, label = _KINDS[kind]
        listings, items = await self._listings(request, kind), []
        owners: dict[str, str] = {}
        for server, listing in listings.items():
            for item in listing.pop(key):
                name = object_at(item).get(label)
                if not isinstance(name, str) or not isinstance(item.get("name"), str):
                    continue  # a client would refuse the whole listing for it
                if kind == "prompts":
                    scoped, shown = f"{server}/prompt:{name}", f"{server}__{name}"
                elif owners.setdefault(name, server) == server:
                    scoped, shown = f"{server}/resource:{name}", name
                else:
                    scoped, shown = f"{server}/resource:{name}", f"{_QUALIFIED}{server}/{name}"
                if envelopes.lists(request.caller.chain, scoped):
                    items.append({**item, label: shown})
        routes = self._routes_for(request)
        if kind == "resources":
            routes.resources = owners
        elif kind == "resources/templates":
            routes.templates = owners
        return {**list_fields(list(listings.values())), key: items}

    async def _servers_with(self, request: Request, uri: str) -> list[str]:
        """Those whose listings name it. One that no listing names could be at any that has resources."""
        upstreams = self._upstreams(request)
        if len(upstreams) <= 1:
            return list(upstreams)
        routes = self._routes_for(request)
        if not any(routes.servers_for(uri)):
            async with anyio.create_task_group() as listing:
                listing.start_soon(self.list_all, request, "resources")
                listing.start_soon(self.list_all, request, "resources/templates")
            routes = self._routes_for(request)  # the view may be a new one
        offering = [name for name, each in upstreams.items() if each.peer and "resources" in each.peer.capabilities]
        return [name for name in dict.fromkeys(routes.servers_for(uri)) or offering if name in upstreams]

    async def _holders(self, request: Request, shown: str) -> list[tuple[Upstream, str]]:
        """Where a resource may be, and its URI there."""
        upstreams = self._upstreams(request)
        prefixes = {name: f"{_QUALIFIED}{name}/" for name in upstreams}
        found = [(name, shown.removeprefix(prefix)) for name, prefix in prefixes.items() if shown.startswith(prefix)]
        found = found or [(name, shown) for name in await self._servers_with(request, shown)]
        if not (allowed := [(upstreams[name], uri) for name, uri in found if _may_read(request, name, uri)]):
            why = "is outside your scope, or does not exist" if request.caller.delegated else "was not found"
            raise RpcError(RESOURCE_NOT_FOUND, f"The resource {why}.", {"uri": shown})
        return allowed

    async def read(self, request: Request) -> JsonObject:
        shown = _text(request.params, "uri")
        *others, last = await self._holders(request, shown)
        answer: JsonObject = {}
        for upstream, uri in others:
            with suppress(DurableError):
                answer = await self._forwarder.forward(request, upstream, {**request.params, "uri": uri})
            if "result" in answer:
                break
        else:
            upstream, uri = last
            answer = await self._forwarder.forward(request, upstream, {**request.params, "uri": uri})
        if uri != shown and isinstance(contents := object_at(answer, "result").get("contents"), list):
            for each in contents:
                if object_at(each).get("uri") == uri:
                    each["uri"] = shown
        return answer

    async def subscribe(self, request: Request, subscriber: Subscriber, shown: str) -> JsonObject:
        if len(shown) > _LONGEST_SUBSCRIBED:  # it is kept for as long as the subscription lasts
            raise RpcError(INVALID_PARAMS, f"The URI is {len(shown)} characters; the limit is {_LONGEST_SUBSCRIBED}.")
        if shown not in subscriber.resources:
            check_subscriptions(len(subscriber.resources) + 1)
        answer: JsonObject = {"result": {}}
        for upstream, uri in [] if shown in subscriber.resources else await self._holders(request, shown):
            if "result" in (answer := await upstream.subscribe(uri, request.caller.envelope.path)):
                subscriber.resources[shown] = upstream, uri
                break
        return answer

    def _prompt(self, request: Request, shown: str, arguments: JsonObject | None) -> tuple[Upstream, str]:
        """With no `arguments`, as for a completion, the prompt need only be listed."""
        upstreams, chain = self._upstreams(request), request.caller.chain
        for server in sorted(upstreams, key=len, reverse=True):
            prefix = "" if self._directory.catalog.wrapping else f"{server}__"
            if shown.startswith(prefix):
                scoped = f"{server}/prompt:{shown.removeprefix(prefix)}"
                if not envelopes.lists(chain, scoped):
                    break
                if arguments is not None and (why := envelopes.out_of_scope(chain, scoped, arguments)):
                    raise RpcError(INVALID_PARAMS, f"Refused: {why}.")
                return upstreams[server], shown.removeprefix(prefix)
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {shown[:200]}")

    async def get_prompt(self, request: Request) -> JsonObject:
        upstream, name = self._prompt(request, _text(request.params, "name"), object_at(request.params, "arguments"))
        return await self._forwarder.forward(request, upstream, {**request.params, "name": name})

    async def complete(self, request: Request) -> JsonObject:
        ref = object_at(request.params, "ref")
        if ref.get("type") == "ref/prompt":
            label, (upstream, name) = "name", self._prompt(request, _text(ref, "name"), None)
        else:
            label, (upstream, name) = "uri", (await self._holders(request, _text(ref, "uri")))[0]
        return await self._forwarder.forward(request, upstream, {**request.params, "ref": {**ref, label: name}})

    async def other(self, request: Request) -> JsonObject:
        """A method that we do not know goes to a wrapped server as it is. No scope covers it, so no delegate's does."""
        upstreams = self._upstreams(request) if self._directory.catalog.wrapping else {}
        if request.caller.delegated or not upstreams:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method[:200]}")
        return await self._forwarder.forward(request, next(iter(upstreams.values())), request.params)
