"""What each method does."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import OBJECT_OR_NULL, JsonObject, object_at
from mcp_durable.engine.engine import Engine
from mcp_durable.gateway import calling, control, tasks
from mcp_durable.gateway.audience import LIST_CHANGES, Audience, Hearer
from mcp_durable.gateway.connection import Reply, Request
from mcp_durable.gateway.introduction import introduce
from mcp_durable.gateway.listing import control_tools, list_fields, tools_for
from mcp_durable.gateway.relay import Relay
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

Handler = Callable[[Request], Awaitable[Reply | JsonObject | None]]
"""Returns the reply, or just its answer, or `None` when the request is gone."""


class Methods:
    def __init__(self, engine: Engine, audience: Audience) -> None:
        self._engine = engine
        self._audience = audience
        self._relay = relay = Relay(engine.directory)
        self.closing = asyncio.Event()
        both: dict[str, Handler] = {
            "tools/call": self._call_tool,
            "tools/list": self._list,
            "prompts/list": self._list,
            "resources/list": self._list,
            "resources/templates/list": self._list,
            "prompts/get": relay.get_prompt,
            "resources/read": relay.read,
            "completion/complete": relay.complete,
            "tasks/get": partial(tasks.get, engine),
            "tasks/cancel": partial(tasks.cancel, engine),
        }
        self._legacy: dict[str, Handler] = both | {
            "initialize": self._introduce,
            "ping": self._ping,
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "tasks/result": partial(tasks.result, engine),
            "tasks/list": partial(tasks.list_all, engine),
        }
        self._modern: dict[str, Handler] = both | {
            "server/discover": self._introduce,
            "subscriptions/listen": self._listen,
            "tasks/update": partial(tasks.update, engine),
        }

    def handler(self, request: Request) -> Handler:
        own, other = (self._modern, self._legacy) if request.client.modern else (self._legacy, self._modern)
        if request.method in other and request.method not in own:
            raise RpcError(METHOD_NOT_FOUND, f"Revision {request.client.revision} has no method {request.method}.")
        return own.get(request.method, self._relay.other)

    async def _introduce(self, request: Request) -> JsonObject:
        return {"result": await introduce(self._engine.directory, request)}

    async def _ping(self, request: Request) -> JsonObject:
        return {"result": {}}

    async def _call_tool(self, request: Request) -> Reply | None:
        engine, params = self._engine, request.params
        if not isinstance(name := params.get("name"), str) or not isinstance(params.get("arguments"), OBJECT_OR_NULL):
            raise RpcError(INVALID_PARAMS, "tools/call needs a name, and its arguments must be an object.")
        if request.client.modern and params.get("requestState") is not None:
            return await calling.continue_call(engine, request)
        if name.startswith("durable_") and name.removeprefix("durable_") in control_tools(engine.runtime.catalog):
            return await control.call(engine, request, name.removeprefix("durable_"))
        return await calling.call_tool(engine, request, params)

    async def _list(self, request: Request) -> JsonObject:
        """Every upstream's pages come as one, so no cursor is ours."""
        if request.params.get("cursor"):
            raise RpcError(INVALID_PARAMS, "That cursor was not issued here. List again without one.")
        if request.method == "tools/list":
            directory = self._engine.directory
            with self._audience.listing():
                view = await directory.listing(request.viewpoint)
            directory.note_seen(view, request.client.name)
            directory.warn_of_idle_rules(view)
            result = list_fields([shelf.extras for shelf in view.shelves])
            result["tools"] = tools_for(view, directory.catalog, request.caller.chain, request.client)
        else:
            result = await self._relay.list_all(request, request.method.removesuffix("/list"))
        if request.client.modern:
            result["_meta"] = {**object_at(result, "_meta"), revisions.SERVER_INFO: revisions.IDENTITY}
        elif result.get("_meta") == {}:
            del result["_meta"]
        return {"result": result}

    async def _set_level(self, request: Request) -> JsonObject:
        if (level := request.params.get("level")) not in revisions.LOG_LEVELS:
            raise RpcError(INVALID_PARAMS, f"level must be one of {', '.join(revisions.LOG_LEVELS)}.")
        request.connection.log_level = str(level)
        setting = []
        for shelf in self._engine.directory.view(request.viewpoint).shelves:
            # An upstream that clients share logs for the most curious; each connection filters for itself.
            sharing = (each.connection for each in self._audience.hearers if each.shares(shelf.upstream))
            levels = [str(level), *(each.log_level for each in sharing if each)]
            setting.append(
                asyncio.wait_for(shelf.upstream.set_log_level(min(levels, key=revisions.LOG_LEVELS.index)), 2)
            )
        await asyncio.gather(*setting, return_exceptions=True)
        return {"result": {}}

    def _subscriber(self, request: Request) -> tuple[Hearer, str]:
        hearer, uri = self._audience.of(request.connection), request.params.get("uri")
        if hearer is None or not isinstance(uri, str):
            raise RpcError(INVALID_PARAMS, "uri must be a string.")
        return hearer, uri

    async def _subscribe(self, request: Request) -> JsonObject:
        return await self._relay.subscribe(request, *self._subscriber(request))

    async def _unsubscribe(self, request: Request) -> JsonObject:
        hearer, shown = self._subscriber(request)
        if shown not in hearer.resources:
            return {"result": {}}
        upstream, uri = hearer.resources.pop(shown)
        return await upstream.unsubscribe(uri)

    async def _listen(self, request: Request) -> JsonObject:
        wanted, tag = object_at(request.params, "notifications"), {revisions.SUBSCRIPTION_ID: request.id}
        if wanted.get("taskIds"):
            tasks.require_extension(request)
        early: list[JsonObject] | None = []  # nothing may come before the acknowledgement

        def tell(method: str, params: JsonObject) -> None:
            message = messages.notification(method, {**params, "_meta": {**object_at(params, "_meta"), **tag}})
            (request.outlet.emit if early is None else early.append)(message)

        granted: JsonObject = {name: True for name in LIST_CHANGES if wanted.get(name) is True}
        hearer = Hearer(request.caller, tell, {LIST_CHANGES[name] for name in granted})
        self._audience.hearers.append(hearer)
        try:
            await introduce(self._engine.directory, request)  # upstreams must be running to be heard
            uris = wanted.get("resourceSubscriptions")
            for uri in uris if isinstance(uris, list) else []:
                with suppress(RpcError, DurableError):
                    await self._relay.subscribe(request, hearer, str(uri))
            if hearer.resources:
                granted["resourceSubscriptions"] = list(hearer.resources)
            held, early = early or [], None
            tell("notifications/subscriptions/acknowledged", {"notifications": granted})
            for message in held:
                request.outlet.emit(message)
            await self.closing.wait()
            return {"result": {"_meta": tag}}
        finally:
            self._audience.remove(hearer)
