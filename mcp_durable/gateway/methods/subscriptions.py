"""The methods by which a client asks to hear things: logs, changes of resources, and `subscriptions/listen`."""

from contextlib import suppress

import anyio

from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.callers import BadToken
from mcp_durable.engine.engine import Engine, Upstream
from mcp_durable.gateway.audience import LIST_CHANGES, Audience, Subscriber
from mcp_durable.gateway.backlog import Backlog, frame_of
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.methods import handshake, tasks
from mcp_durable.gateway.methods.resources import Resources, check_subscriptions
from mcp_durable.gateway.request import Request
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import INVALID_PARAMS, RpcError

_LEVEL_WAIT = 2.0


def asked_level(request: Request) -> str:
    if (level := request.params.get("level")) not in revisions.LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"level must be one of {', '.join(revisions.LOG_LEVELS)}.")
    return str(level)


class SubscriptionMethods:
    def __init__(self, engine: Engine, audience: Audience, resources: Resources) -> None:
        self.closing = anyio.Event()
        """Ends every `subscriptions/listen`."""
        self._engine = engine
        self._audience = audience
        self._resources = resources

    async def set_level(self, request: Request) -> JsonObject:
        level = request.connection.log_level = asked_level(request)
        with anyio.move_on_after(_LEVEL_WAIT):
            async with anyio.create_task_group() as setting:
                for server in self._engine.directory.view(request.viewpoint).servers:
                    setting.start_soon(self._pass_level_on, server.upstream, request.connection, level)
        return {"result": {}}

    async def _pass_level_on(self, upstream: Upstream, asker: Connection, level: str) -> None:
        with suppress(DurableError):
            await upstream.set_log_level(self.lowest_level(upstream, asker, level))

    def lowest_level(self, upstream: Upstream, asker: Connection, level: str) -> str:
        """An upstream that clients share logs for the most curious; each connection filters for itself."""
        sharing = [each.connection for each in self._audience.subscribers.sharing(upstream)]
        levels = [level, *(each.log_level for each in sharing if each and each is not asker)]
        return min(levels, key=revisions.LOG_LEVELS.index)

    async def subscribe(self, request: Request) -> JsonObject:
        return await self._resources.subscribe(request, *self._subscriber_and_uri(request))

    async def unsubscribe(self, request: Request) -> JsonObject:
        subscriber, shown = self._subscriber_and_uri(request)
        if shown not in subscriber.resources:
            return {"result": {}}
        upstream, uri = subscriber.resources.pop(shown)
        return await upstream.unsubscribe(uri)

    def _subscriber_and_uri(self, request: Request) -> tuple[Subscriber, str]:
        subscriber, uri = self._audience.of(request.connection), request.params.get("uri")
        if subscriber is None or not isinstance(uri, str):
            raise RpcError(INVALID_PARAMS, "uri must be a string.")
        return subscriber, uri

    async def listen(self, request: Request) -> JsonObject:
        """It lasts until the worker stops, or its token dies."""
        last_words = ""

        def token_died(words: str) -> None:
            nonlocal last_words
            last_words = words
            listening.cancel()

        with anyio.CancelScope() as listening:
            request.connection.tokens.add(request.caller, token_died)
            try:
                return await self._listen(request)
            finally:
                request.connection.tokens.remove(token_died)
        raise BadToken(last_words)

    async def _listen(self, request: Request) -> JsonObject:
        wanted, tag = object_at(request.params, "notifications"), {revisions.SUBSCRIPTION_ID: request.id}
        if wanted.get("taskIds"):
            tasks.require_extension(request)
        early = Backlog()  # nothing may come before the acknowledgement
        acknowledged = False

        def tell(method: str, params: JsonObject) -> None:
            message = messages.notification(method, {**params, "_meta": {**object_at(params, "_meta"), **tag}})
            if acknowledged:
                request.outlet.emit(message)
            else:
                early.add(frame_of(message, jsontext.encode(message)))

        uris = given if isinstance(given := wanted.get("resourceSubscriptions"), list) else []
        check_subscriptions(len(uris))
        granted: JsonObject = {name: True for name in LIST_CHANGES if wanted.get(name) is True}
        subscriber = Subscriber(request.caller, self._engine, tell, {LIST_CHANGES[name] for name in granted})
        self._audience.subscribers.append(subscriber)
        try:
            await handshake.meet_upstreams(self._engine, request)  # they must be running to be heard
            for uri in uris:
                with suppress(RpcError, DurableError):
                    await self._resources.subscribe(request, subscriber, str(uri))
            if subscriber.resources:
                granted["resourceSubscriptions"] = list(subscriber.resources)
            acknowledged = True
            tell("notifications/subscriptions/acknowledged", {"notifications": granted})
            while early:
                request.outlet.emit(jsontext.loads(early.take().data))
            await self.closing.wait()
            return {"result": {"_meta": tag}}
        finally:
            self._audience.remove(subscriber)
