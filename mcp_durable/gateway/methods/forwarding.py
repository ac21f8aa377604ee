"""Passing a request that is no tool call to one upstream, unjournaled, and bridging the eras' ways of asking.

Whose request it is, and whether the caller may make it, is settled before it comes here. It is kept only in memory.
"""

import asyncio
import math
import secrets
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_durable.core import tracing
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.units import MINUTE
from mcp_durable.engine.engine import Signal, Upstream, forwarded_meta
from mcp_durable.gateway import roots
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.questions import ask_each
from mcp_durable.gateway.request import Request
from mcp_durable.platform.tasks import logged
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

_MAY_ASK = ("prompts/get", "resources/read")
_MOST_ROUNDS = 32
_PARKED_FOR = 15 * MINUTE


class _Parked(Signal):
    """A legacy upstream's open request, whose questions a modern client answers in requests of its own."""

    def __init__(self, request: Request, bound_to: tuple[object, ...]) -> None:
        super().__init__()
        self.request = request
        self.bound_to = bound_to
        """What a request must share with the first, to continue it."""
        self.questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self.outcome: JsonObject | Exception | None = None
        self.scope = anyio.CancelScope()
        self._asked = 0

    def notified(self, method: str, params: JsonObject) -> None:
        self.request.notified(method, params)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        declared = revisions.QUESTIONS.get(method) in self.request.client.capabilities
        if self.request.method not in _MAY_ASK or not declared:
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"The client cannot be asked {method} here."}}
        self._asked += 1
        key, reply = f"{method.partition('/')[0]}-{self._asked}", asyncio.get_running_loop().create_future()
        self.questions[key] = {"method": method, "params": params}, reply
        self.wake()
        try:
            return {"result": await reply}
        finally:
            self.questions.pop(key, None)


def _with_our_meta(request: Request, params: JsonObject, *, modern_upstream: bool) -> JsonObject:
    given = forwarded_meta(request.meta)
    if context := tracing.parse(request.meta.get("traceparent"), request.meta.get("tracestate")):
        given |= context.as_meta()
    if modern_upstream and not request.client.modern:
        given[revisions.LOG_LEVEL] = request.log_level
    params = {name: value for name, value in params.items() if name != "_meta"}
    return {**params, "_meta": given} if given else params


class Forwarder:
    def __init__(self, owner: TaskGroup) -> None:
        self._tasks = logged(owner, "Forwarding")
        self._parked: dict[str, _Parked] = {}
        """By the `requestState` that continues each."""

    async def forward(self, request: Request, upstream: Upstream, params: JsonObject) -> JsonObject:
        peer = await upstream.ready()
        if request.method in _MAY_ASK and "requestState" not in params:
            await roots.provide(request, upstream)
        params = _with_our_meta(request, params, modern_upstream=peer.modern)
        if request.client.modern and not peer.modern:
            return await self._for_modern_client(request, upstream, params)
        owner = request.caller.envelope.path
        ask = partial(upstream.ask, request.method, client=request.client, listener=request, owner=owner)
        answer = await ask(params)
        for _ in range(_MOST_ROUNDS):
            result = object_at(answer, "result")
            if request.client.modern or result.get("resultType") != "input_required":
                return answer
            replies = await ask_each(request, object_at(result, "inputRequests"))
            if refusal := next((reply["error"] for reply in replies.values() if "error" in reply), None):
                return {"error": refusal}
            again = {"inputResponses": {key: reply["result"] for key, reply in replies.items()}}
            if "requestState" in result:
                again["requestState"] = result["requestState"]
            answer = await ask({**params, **again})
        raise RpcError(INTERNAL_ERROR, f"Server {upstream.entry.name} asked for input more than {_MOST_ROUNDS} times.")

    async def _for_modern_client(self, request: Request, upstream: Upstream, params: JsonObject) -> JsonObject:
        asked_for = (upstream.entry.name, request.method, params.get("name"), params.get("uri"))
        bound_to = (request.caller.envelope.id, *asked_for)
        if "requestState" in params:
            parked = self._continued(request, bound_to, params)
        else:
            if request.log_level:
                await upstream.set_log_level(request.log_level)
            parked = _Parked(request, bound_to)
            self._tasks.start(self._ask, parked, upstream, params)
        try:
            while parked.outcome is None and not parked.questions:
                await parked.wait()
        except anyio.get_cancelled_exc_class():
            parked.scope.cancel()
            raise
        if isinstance(parked.outcome, Exception):
            raise parked.outcome
        if parked.outcome is not None:
            return parked.outcome
        self._parked[state := secrets.token_urlsafe(24)] = parked
        parked.scope.deadline = anyio.current_time() + _PARKED_FOR
        asked = modern_questions({key: question for key, (question, _) in parked.questions.items()})
        return {"result": {"resultType": "input_required", "inputRequests": asked, "requestState": state}}

    def _continued(self, request: Request, bound_to: tuple[object, ...], params: JsonObject) -> _Parked:
        state = str(params["requestState"])
        if state not in self._parked or self._parked[state].bound_to != bound_to:
            raise RpcError(INVALID_PARAMS, "The requestState was not issued for this request, or is spent.")
        parked = self._parked.pop(state)
        parked.request, parked.scope.deadline = request, math.inf
        for key, reply in object_at(params, "inputResponses").items():
            if key in parked.questions:
                parked.questions.pop(key)[1].set_result(reply)
        return parked

    async def _ask(self, parked: _Parked, upstream: Upstream, params: JsonObject) -> None:
        request = parked.request
        with parked.scope:
            try:
                parked.outcome = await upstream.ask(
                    request.method, params, client=request.client, listener=parked, owner=request.caller.envelope.path
                )
            except Exception as error:  # it is raised in the request that waits
                parked.outcome = error
            parked.wake()
            while parked in self._parked.values():  # it has ended, and its client has yet to come back for that
                await parked.wait(1)
        self._parked = {state: each for state, each in self._parked.items() if each is not parked}
