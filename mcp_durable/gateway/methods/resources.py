"""Resources, prompts and completions of many upstreams as one: whose each is, and whether the caller may have it.

It leaves whose a URI is to `ownership`, and the asking to `forwarding`. Nothing outside a caller's scope is read or
subscribed to.
"""

from contextlib import suppress

import anyio

from mcp_durable.core import jsontext, uris
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.engine import LONGEST_WAIT, Engine, Upstream
from mcp_durable.gateway.audience import Subscriber
from mcp_durable.gateway.methods.forwarding import Forwarder
from mcp_durable.gateway.methods.lists import CatalogLists
from mcp_durable.gateway.ownership import Ownership
from mcp_durable.gateway.request import Request
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND, RpcError

_LONGEST_SUBSCRIBED = 8192
_MOST_SUBSCRIBED = 5000


def check_subscriptions(count: int) -> None:
    """Of one connection, or one `subscriptions/listen`."""
    if count > _MOST_SUBSCRIBED:
        raise RpcError(INVALID_PARAMS, f"That makes {count} subscriptions; the limit is {_MOST_SUBSCRIBED}.")


def _text(params: JsonObject, name: str) -> str:
    if not isinstance(value := params.get(name), str):
        raise RpcError(INVALID_PARAMS, f"{name} must be a string.")
    return value


class Resources:
    def __init__(self, engine: Engine, forwarder: Forwarder, ownership: Ownership, lists: CatalogLists) -> None:
        self._directory = engine.directory
        self._forwarder = forwarder
        self._ownership = ownership
        self._lists = lists

    def _upstreams(self, request: Request) -> dict[str, Upstream]:
        return {server.name: server.upstream for server in self._directory.view(request.viewpoint).servers}

    async def _holders(self, request: Request, shown: str) -> list[tuple[Upstream, str]]:
        """Where a resource may be, and its URI there."""
        named, uri = uris.unqualified(shown), shown
        if named and named[0] in self._upstreams(request) and not self._directory.catalog.wrapping:
            servers, uri = [named[0]], named[1]
        else:
            servers = await self._servers_with(request, uri)
        upstreams = self._upstreams(request)
        if not (allowed := [(upstreams[name], uri) for name in servers if request.rights.reads(name, uri)]):
            why = "is outside your scope, or does not exist" if request.rights.narrowed else "was not found"
            raise RpcError(RESOURCE_NOT_FOUND, f"The resource {why}.", {"uri": shown})
        return allowed

    async def _servers_with(self, request: Request, uri: str) -> list[str]:
        if not self._ownership.matters:
            return list(self._upstreams(request))
        if not self._ownership.owners(request.viewpoint, uri):
            await self._lists.learn_owners(request)
        return self._ownership.owners(request.viewpoint, uri) or await self._search(request, uri)

    async def _search(self, request: Request, uri: str) -> list[str]:
        """For a link that an earlier worker passed on. With no server's word for it, it could be at any."""
        offering = {
            name: upstream
            for name, upstream in self._upstreams(request).items()
            if upstream.peer and "resources" in upstream.peer.capabilities and request.rights.reads(name, uri)
        }
        found: dict[str, str] = {}

        async def try_at(name: str) -> None:
            with suppress(DurableError):
                owner, params = request.caller.envelope.path, {"uri": uri}
                ask = offering[name].ask(
                    "resources/read", params, client=request.client, timeout=LONGEST_WAIT, owner=owner
                )
                if contents := object_at(await ask, "result").get("contents"):
                    found[name] = jsontext.digest(contents)

        async with anyio.create_task_group() as trying:
            for name in offering if len(offering) > 1 else ():
                trying.start_soon(try_at, name)
        if len(set(found.values())) > 1:
            choices = " or ".join(uris.qualified(name, uri) for name in offering if name in found)
            raise RpcError(INVALID_PARAMS, f"Several servers have a resource of this URI. Ask for {choices}.")
        return [name for name in offering if name in found or not found]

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

        def as_asked(each: str) -> str:
            return shown if each == uri else self._ownership.shown_link(request.viewpoint, upstream.entry.name, each)

        if self._directory.catalog.wrapping or not isinstance(result := answer.get("result"), dict):
            return answer
        return {"result": uris.in_result(result, as_asked)}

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
        upstreams, rights = self._upstreams(request), request.rights
        for server in sorted(upstreams, key=len, reverse=True):
            prefix = "" if self._directory.catalog.wrapping else f"{server}__"
            if shown.startswith(prefix):
                scoped = f"{server}/prompt:{shown.removeprefix(prefix)}"
                if not rights.lists(scoped):
                    break
                if arguments is not None and (why := rights.refusal(scoped, arguments)):
                    raise RpcError(INVALID_PARAMS, f"Refused: {why}.")
                return upstreams[server], shown.removeprefix(prefix)
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {shown[:200]}")

    async def get_prompt(self, request: Request) -> JsonObject:
        upstream, name = self._prompt(request, _text(request.params, "name"), object_at(request.params, "arguments"))
        answer = await self._forwarder.forward(request, upstream, {**request.params, "name": name})
        if not isinstance(result := answer.get("result"), dict):
            return answer
        return {"result": await self._lists.with_links_shown(request, upstream.entry.name, result)}

    async def complete(self, request: Request) -> JsonObject:
        ref = object_at(request.params, "ref")
        if ref.get("type") == "ref/prompt":
            label, (upstream, name) = "name", self._prompt(request, _text(ref, "name"), None)
        else:
            label, (upstream, name) = "uri", (await self._holders(request, _text(ref, "uri")))[0]
        return await self._forwarder.forward(request, upstream, {**request.params, "ref": {**ref, label: name}})

    async def other(self, request: Request) -> JsonObject:
        """A method that we do not know goes to a wrapped server as it is.

        No scope covers it. So a delegate's does not, and a user's only if a role has the whole server.
        """
        upstreams = self._upstreams(request) if self._directory.catalog.wrapping else {}
        if request.caller.delegated or not upstreams or request.rights.refusal(f"{next(iter(upstreams))}/*", {}):
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method[:200]}")
        if request.line and request.line.line.was_begun:  # it may have an effect, and has no record
            raise RpcError(
                INTERNAL_ERROR, "The proxy's worker ended. This request may have been sent, and was not again."
            )
        return await self._forwarder.forward(request, next(iter(upstreams.values())), request.params)
