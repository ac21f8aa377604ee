"""Resources, prompts and completions of many upstreams as one: whose each is, and whether the caller may have it."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from mcp_durable.core import envelopes, patterns
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.directory import LONGEST_WAIT, Directory
from mcp_durable.gateway.audience import Hearer
from mcp_durable.gateway.connection import Request
from mcp_durable.gateway.forwarding import Forwarder
from mcp_durable.gateway.listing import list_fields
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, RpcError

_QUALIFIED = "mcp-durable://"
"""Put, with the server's name, before a URI that an earlier server lists too."""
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


class Relay:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._forwarder = Forwarder()
        self._routes: dict[tuple[object, ...], _Routes] = {}

    def _upstreams(self, request: Request) -> dict[str, Upstream]:
        return {shelf.upstream.entry.name: shelf.upstream for shelf in self._directory.view(request.viewpoint).shelves}

    async def _listings(self, request: Request, kind: str) -> dict[str, JsonObject]:
        """From those that answer in time. One that has never come up is not waited for twice."""
        shelves = self._directory.view(request.viewpoint).shelves
        asked = {
            shelf.upstream.entry.name: asyncio.create_task(shelf.upstream.list_all(kind, request.client))
            for shelf in shelves
            if shelf.upstream.up or not (shelf.overdue or shelf.problem)
        }
        try:
            if asked:
                await asyncio.wait(asked.values(), timeout=LONGEST_WAIT)
            return {name: task.result() for name, task in asked.items() if task.done() and not task.exception()}
        finally:
            for task in asked.values():
                task.cancel()

    async def list_all(self, request: Request, kind: str) -> JsonObject:
        key, label = _KINDS[kind]
        listings, items = await self._listings(request, kind), []
        owners: dict[str, str] = {}
        for server, listing in listings.items():
            for item in listing.pop(key):
                if not isinstance(name := object_at(item).get(label), str) or not isinstance(item.get("name"), str):
                    continue  # a client would refuse the whole listing for it
                if kind == "prompts":
                    scoped, shown = (
                        f"{server}/prompt:{name}",
                        name if self._directory.catalog.wrapping else f"{server}__{name}",
                    )
                else:
                    scoped, shown = (
                        f"{server}/resource:{name}",
                        name if owners.setdefault(name, server) == server else f"{_QUALIFIED}{server}/{name}",
                    )
                if envelopes.lists(request.caller.chain, scoped):
                    items.append({**item, label: shown})
        routes = self._routes.setdefault(request.viewpoint.key, _Routes())
        if kind != "prompts":
            setattr(routes, "resources" if kind == "resources" else "templates", owners)
        return {**list_fields(list(listings.values())), key: items}

    async def _holders(self, request: Request, shown: str) -> list[tuple[Upstream, str]]:
        """Where a resource may be, and its URI there. One that no listing names could be anywhere."""
        upstreams = self._upstreams(request)
        found = [
            (name, shown.removeprefix(prefix))
            for name in upstreams
            if shown.startswith(prefix := f"{_QUALIFIED}{name}/")
        ]
        if not found and len(upstreams) > 1:
            routes = self._routes.setdefault(request.viewpoint.key, _Routes())
            if not any(routes.servers_for(shown)):
                await asyncio.gather(self.list_all(request, "resources"), self.list_all(request, "resources/templates"))
            offering = [name for name, each in upstreams.items() if each.peer and "resources" in each.peer.capabilities]
            found = [
                (name, shown) for name in dict.fromkeys(routes.servers_for(shown)) or offering if name in upstreams
            ]
        elif not found:
            found = [(name, shown) for name in upstreams]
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

    async def subscribe(self, request: Request, hearer: Hearer, shown: str) -> JsonObject:
        answer: JsonObject = {"result": {}}
        for upstream, uri in [] if shown in hearer.resources else await self._holders(request, shown):
            if "result" in (answer := await upstream.subscribe(uri)):
                hearer.resources[shown] = upstream, uri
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
        if (
            not self._directory.catalog.wrapping
            or request.caller.delegated
            or not (upstreams := self._upstreams(request))
        ):
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method[:200]}")
        return await self._forwarder.forward(request, next(iter(upstreams.values())), request.params)
