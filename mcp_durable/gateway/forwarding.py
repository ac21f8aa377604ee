"""Passing a request that is no tool call to one upstream, unjournaled, and bridging the eras' ways of asking."""

import asyncio
import secrets
from functools import partial

from mcp_durable.core import tracing
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.units import MINUTE
from mcp_durable.engine.intake import forwarded_meta
from mcp_durable.engine.live import Signal
from mcp_durable.gateway.connection import Request
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.prompts import ask_each
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError

_MAY_ASK = ("prompts/get", "resources/read")
_MOST_ROUNDS = 32
_PARKED_FOR = 15 * MINUTE


class _Parked(Signal):
    """A legacy upstream's open request, whose questions a modern client answers in requests of its own."""

    def __init__(self, request: Request, upstream: Upstream, params: JsonObject) -> None:
        super().__init__()
        self.request = request
        self.questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._asked = 0
        self.task = asyncio.create_task(upstream.ask(request.method, params, client=request.client, listener=self))
        self.task.add_done_callback(self.poke)

    def notified(self, method: str, params: JsonObject) -> None:
        self.request.notified(method, params)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        if (
            self.request.method not in _MAY_ASK
            or revisions.QUESTIONS.get(method) not in self.request.client.capabilities
        ):
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"The client cannot be asked {method} here."}}
        self._asked += 1
        key, reply = f"{method.partition('/')[0]}-{self._asked}", asyncio.get_running_loop().create_future()
        self.questions[key] = {"method": method, "params": params}, reply
        self.poke()
        try:
            return {"result": await reply}
        finally:
            self.questions.pop(key, None)


class Forwarder:
    def __init__(self) -> None:
        self._parked: dict[str, tuple[tuple[object, ...], _Parked, asyncio.TimerHandle]] = {}

    async def forward(self, request: Request, upstream: Upstream, params: JsonObject) -> JsonObject:
        peer = await upstream.ready()
        given = forwarded_meta(request.meta)
        if context := tracing.parse(request.meta.get("traceparent"), request.meta.get("tracestate")):
            given |= {
                "traceparent": context.traceparent,
                **({"tracestate": context.tracestate} if context.tracestate else {}),
            }
        if peer.modern and not request.client.modern:
            given[revisions.LOG_LEVEL] = request.log_level
        params = {name: value for name, value in params.items() if name != "_meta"} | (
            {"_meta": given} if given else {}
        )
        if request.client.modern and not peer.modern:
            return await self._for_modern_client(request, upstream, params)
        ask = partial(upstream.ask, request.method, client=request.client, listener=request)
        answer = await ask(params)
        for _ in range(_MOST_ROUNDS):
            result = object_at(answer, "result")
            if request.client.modern or result.get("resultType") != "input_required":
                return answer
            replies = await ask_each(request, object_at(result, "inputRequests"))
            if refusal := next((reply["error"] for reply in replies.values() if "error" in reply), None):
                return {"error": refusal}
            again = {"inputResponses": {key: reply["result"] for key, reply in replies.items()}}
            answer = await ask(
                {**params, **again, **{name: result[name] for name in ("requestState",) if name in result}}
            )
        raise RpcError(INTERNAL_ERROR, f"Server {upstream.entry.name} asked for input more than {_MOST_ROUNDS} times.")

    async def _for_modern_client(self, request: Request, upstream: Upstream, params: JsonObject) -> JsonObject:
        bound = (request.caller.envelope.id, upstream, request.method, params.get("name"), params.get("uri"))
        if "requestState" in params:
            state = str(params["requestState"])
            if state not in self._parked or self._parked[state][0] != bound:
                raise RpcError(INVALID_PARAMS, "The requestState was not issued for this request, or is spent.")
            _, parked, timer = self._parked.pop(state)
            timer.cancel()
            parked.request = request
            for key, reply in object_at(params, "inputResponses").items():
                if key in parked.questions:
                    parked.questions.pop(key)[1].set_result(reply)
        else:
            if request.log_level:
                await upstream.set_log_level(request.log_level)
            parked = _Parked(request, upstream, params)
        try:
            while not parked.task.done() and not parked.questions:
                await parked.wait()
        except asyncio.CancelledError:
            parked.task.cancel()
            raise
        if parked.task.done():
            return parked.task.result()
        state = secrets.token_urlsafe(24)
        self._parked[state] = bound, parked, asyncio.get_running_loop().call_later(_PARKED_FOR, self._expire, state)
        asked = modern_questions({key: question for key, (question, _) in parked.questions.items()})
        return {"result": {"resultType": "input_required", "inputRequests": asked, "requestState": state}}

    def _expire(self, state: str) -> None:
        self._parked.pop(state)[1].task.cancel()
