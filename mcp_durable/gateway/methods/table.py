"""Which handler answers which method, in each era."""

from collections.abc import Awaitable, Callable
from functools import partial

from anyio.abc import TaskGroup

from mcp_durable.core.jsontext import OBJECT_OR_NULL, JsonObject, object_at
from mcp_durable.engine.engine import Engine
from mcp_durable.gateway import outcomes
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.methods import calls, control, handshake, listing, shut_out, tasks
from mcp_durable.gateway.methods.forwarding import Forwarder
from mcp_durable.gateway.methods.lists import CatalogLists
from mcp_durable.gateway.methods.resources import Resources
from mcp_durable.gateway.methods.subscriptions import SubscriptionMethods
from mcp_durable.gateway.methods.wrapped import WrappedMethods
from mcp_durable.gateway.ownership import Ownership
from mcp_durable.gateway.request import Reply, Request
from mcp_durable.gateway.screening import Spellings
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

Handler = Callable[[Request], Awaitable[Reply | JsonObject | None]]
"""Returns the reply, or just its answer, or `None` when the request is gone."""

_FOR_ANYONE = ("initialize", "server/discover", "ping", "subscriptions/listen", "logging/setLevel")
"""They reach no server for a caller who has none."""
_NOTIFICATIONS = ("cancelled", "initialized", "progress", "roots/list_changed")


class Methods:
    def __init__(self, owner: TaskGroup, engine: Engine, audience: Audience, ownership: Ownership) -> None:
        forwarder = Forwarder(owner)
        self._lists = lists = CatalogLists(engine, ownership)
        self._resources = resources = Resources(engine, forwarder, ownership, lists)
        self.subscriptions = subscriptions = SubscriptionMethods(engine, audience, resources)
        both: dict[str, Handler] = {
            "tools/call": partial(_call_tool, engine),
            "tools/list": partial(listing.list_tools, engine, audience, ownership),
            "prompts/list": partial(listing.list_others, lists),
            "resources/list": partial(listing.list_others, lists),
            "resources/templates/list": partial(listing.list_others, lists),
            "prompts/get": resources.get_prompt,
            "resources/read": resources.read,
            "completion/complete": resources.complete,
            "tasks/get": partial(tasks.get, engine),
            "tasks/cancel": partial(tasks.cancel, engine),
        }
        self._legacy: dict[str, Handler] = both | {
            "initialize": partial(handshake.introduce, engine),
            "ping": handshake.ping,
            "logging/setLevel": subscriptions.set_level,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "tasks/result": partial(tasks.result, engine),
            "tasks/list": partial(tasks.list_all, engine),
        }
        self._modern: dict[str, Handler] = both | {
            "server/discover": partial(handshake.introduce, engine),
            "subscriptions/listen": subscriptions.listen,
            "tasks/update": partial(tasks.update, engine),
        }
        self._engine = engine
        self._unwrapped = self._legacy | self._modern
        if engine.catalog.wrapping:
            self._pass_through(WrappedMethods(engine, audience, forwarder, subscriptions))
        self.spellings = Spellings(*self._legacy, *self._modern, *(f"notifications/{each}" for each in _NOTIFICATIONS))

    def _pass_through(self, wrapped: WrappedMethods) -> None:
        listings: dict[str, Handler] = {
            "tools/list": wrapped.list_tools,
            "prompts/list": wrapped.list_others,
            "resources/list": wrapped.list_others,
            "resources/templates/list": wrapped.list_others,
        }
        self._legacy |= listings | {
            "initialize": wrapped.introduce,
            "ping": wrapped.ping,
            "logging/setLevel": wrapped.set_level,
        }
        self._modern |= listings | {"server/discover": wrapped.discover}

    async def show_links(self, request: Request, reply: Reply) -> None:
        """In a call's answer, whichever method brings it."""
        holder = object_at(reply.answer, "result") if request.method == "tasks/get" else reply.answer
        if request.answered_by and isinstance(result := holder.get("result"), dict):
            holder["result"] = await self._lists.with_links_shown(request, request.answered_by, result)

    def knows(self, method: str) -> bool:
        return method in self._legacy or method in self._modern

    def handler(self, request: Request) -> Handler:
        own = self._modern if request.client.modern else self._legacy
        if self._engine.servers_for(request.caller) == () and (request.method in own or not self.knows(request.method)):
            return self._unwrapped[request.method] if request.method in _FOR_ANYONE else shut_out.answer
        if request.method in own:
            return own[request.method]
        if self.knows(request.method):
            raise RpcError(METHOD_NOT_FOUND, f"Revision {request.client.revision} has no method {request.method}.")
        return self._resources.other


async def _call_tool(engine: Engine, request: Request) -> Reply | None:
    reply = await _dispatch_call(engine, request)
    if reply and not request.gone and request.connection.uncollected.has(request.asker):
        await outcomes.mention_uncollected(engine, request, reply)
    return reply


async def _dispatch_call(engine: Engine, request: Request) -> Reply | None:
    params = request.params
    if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), OBJECT_OR_NULL):
        raise RpcError(INVALID_PARAMS, "tools/call needs a name, and its arguments must be an object.")
    if request.place:
        return await calls.resume(engine, request, request.place)
    is_ours = control.is_ours(engine, request)
    if request.client.modern and params.get("requestState") is not None:
        return await calls.continue_call(engine, request, of_control_tool=is_ours)
    if is_ours:
        return await control.call(engine, request)
    return await calls.call_tool(engine, request, params)
