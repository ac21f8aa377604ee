"""From a client's message to its response, on any transport."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from mcp_durable.core import meta
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.jsontext import OBJECT_OR_NULL, JsonObject, object_at
from mcp_durable.engine import ids
from mcp_durable.engine.callers import BadToken, Caller, UnknownToken, living_chain, root_caller, token_caller
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.intake import BadRequest
from mcp_durable.engine.live import ClientGone, Departure
from mcp_durable.gateway import eras, results
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.connection import Connection, Outlet, Reply, Request
from mcp_durable.gateway.methods import Methods
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, RpcError

logger = logging.getLogger(__name__)

_STAND_FOR_A_CALL = ("tools/call", "tasks/result")
_MOST_IN_A_BATCH = 1000


class _Batch:
    """The outlet of each request in a batch: their responses leave together."""

    def __init__(self, outlet: Outlet) -> None:
        self.emit = outlet.emit
        self.waiting = 1  # for the batch itself, until all of it has been read
        self._outlet = outlet
        self._responses: list[JsonObject] = []
        self._written: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    async def finish(self, response: Any, status: int | None = None) -> bool:
        self._responses += [response] if response else []
        self.waiting -= 1
        if not self.waiting:
            self._written.set_result(await self._outlet.finish(self._responses or None))
        return await asyncio.shield(self._written)


class Gateway:
    def __init__(self, engine: Engine, audience: Audience) -> None:
        self.engine = engine
        self._audience = audience
        self._methods = Methods(engine, audience)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()
        audience.on_tools_changed = engine.directory.tools_changed
        engine.directory.on_change = audience.tools_arrived

    def connect(
        self, caller: Caller, send: Callable[[JsonObject], bool], transport: str, *, stateless: bool = False
    ) -> Connection:
        """A stateless connection carries one request and ends with it: `disconnect` is not called for it."""
        return Connection(self.engine, caller, send, None if stateless else ids.new_id("n"), transport)

    async def caller_for(self, *, token: str = "", principal: str | None = None) -> Caller:
        """The holder of an envelope token, or a principal that an OAuth issuer vouched for. Raises `BadToken`."""
        if principal is not None:
            return root_caller(principal)
        return await self.engine.journal.read(partial(token_caller, token=token))

    @property
    def draining(self) -> bool:
        return self.engine.runtime.draining

    async def not_ready(self) -> str | None:
        """Why a balancer should send no calls here."""
        return "draining" if self.draining else self.engine.housekeeping.trouble

    def disconnect(self, connection: Connection, reason: str) -> None:
        self._audience.remove(self._audience.of(connection))
        connection.close(reason)

    async def settled(self) -> None:
        """Return once every request has been answered, or has left its call to go on."""
        self._methods.closing.set()
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def refuse(self, outlet: Outlet, request_id: Any, error: RpcError) -> None:
        known = request_id if messages.is_request_id(request_id) else None
        self._spawn(outlet.finish(messages.response(known, {"error": error.error})))

    def receive(
        self, connection: Connection, message: Any, outlet: Outlet, headers: Mapping[str, str] | None = None
    ) -> list[Request] | None:
        """Act on one frame's JSON, in the order of arrival. Returns its requests; `None` if no response follows."""
        if not isinstance(message, list):
            return self._receive_one(connection, message, outlet, headers)
        if not 0 < len(message) <= _MOST_IN_A_BATCH:
            why = f"The batch has {len(message)} messages; it must have from 1 to {_MOST_IN_A_BATCH}."
            self.refuse(outlet, None, RpcError(INVALID_REQUEST, why))
            return []
        batch = _Batch(outlet)
        answered = [
            found for each in message if (found := self._receive_one(connection, each, batch, headers)) is not None
        ]
        batch.waiting = len(answered)
        return [request for found in answered for request in found] if answered else None

    def _receive_one(
        self, connection: Connection, message: Any, outlet: Outlet, headers: Mapping[str, str] | None
    ) -> list[Request] | None:
        fields = object_at(message)
        method, params = fields.get("method"), {} if fields.get("params") is None else fields["params"]
        try:
            if method is None and ("result" in fields or "error" in fields):
                connection.replied(fields)
                return None
            if fields.get("jsonrpc") != "2.0" or not isinstance(method, str):
                raise RpcError(INVALID_REQUEST, 'A message must be an object with "jsonrpc": "2.0" and a method.')
            if "id" not in fields:
                self._notified(connection, method, object_at(params))
                return None
            if not messages.is_request_id(fields["id"]) or fields["id"] in connection.requests:
                raise RpcError(INVALID_REQUEST, "A request's id must be a string or an integer that is not in use.")
            if not isinstance(params, dict) or not isinstance(given := params.get("_meta"), OBJECT_OR_NULL):
                raise RpcError(INVALID_PARAMS, "params and params._meta must be objects.")
            request = Request(connection, fields["id"], method, params, given or {}, outlet, headers, connection.caller)
            self._identify(request)
        except RpcError as error:
            self.refuse(outlet, fields.get("id"), error)
            return []
        connection.requests[request.id] = request
        self._spawn(self._serve(request))
        return [request]

    def _identify(self, request: Request) -> None:
        connection, given = request.connection, request.meta
        stateless = connection.id is None or (
            revisions.VERSION in given and given[revisions.VERSION] not in revisions.LEGACY
        )
        if request.method == "initialize" and not stateless:
            connection.profile = eras.legacy_profile(request.params)
            self._audience.add_legacy(connection)
        if connection.profile and not stateless:
            request.client = connection.profile
        elif stateless or request.method != "ping":
            request.client = eras.modern_profile(given)
        connection.client_name = request.client.name

    def _notified(self, connection: Connection, method: str, params: JsonObject) -> None:
        if method == "notifications/cancelled":
            connection.cancelled(params)
        elif method == "notifications/initialized":
            connection.initialized.set()
        elif method != "notifications/progress" and (hearer := self._audience.of(connection)):
            for upstream in self.engine.runtime.pool.all():
                if hearer.owns(upstream) and (
                    method == "notifications/roots/list_changed" or self.engine.runtime.catalog.wrapping
                ):
                    upstream.notify(method, params or None)

    async def _recognise(self, request: Request) -> None:
        """Settle whose authority the request has. A bad token never falls back to the connection's own."""
        given, own, journal = request.meta, request.caller, self.engine.journal
        token, outer = given.get(meta.ENVELOPE), object_at(given, meta.DELEGATION)
        # An outer proxy's word is passed on only for a caller who could issue any envelope here anyway.
        chained = own.local and request.client.name == revisions.IDENTITY["name"]
        chained = chained and "tool_call_id" in outer and outer["tool_call_id"] == given.get(meta.CALL_ID)
        if chained:
            request.relayed = {meta.DELEGATION: outer}
        if token is None:
            if own.delegated:
                await journal.read(partial(living_chain, envelope=own.envelope))
            return
        try:
            caller = await journal.read(partial(token_caller, token=str(token)))
        except UnknownToken:
            if not chained:
                raise
            caller = None
        if chained and (caller is None or caller.envelope.tool_call_id == outer["tool_call_id"]):
            request.relayed[meta.ENVELOPE] = (
                token  # it was handed out for the agent behind us, and is not presented to us
            )
        elif caller and caller.envelope.path.startswith(own.envelope.path):
            request.caller, request.relayed = caller, {}
        else:
            raise BadToken("The envelope token does not lie inside this connection's own envelope. Nothing was sent.")

    async def _answer(self, request: Request) -> Reply | None:
        try:
            if request.method not in _STAND_FOR_A_CALL:
                if request.gone:
                    return None
                request.interruptible = asyncio.current_task()
            handler = self._methods.handler(request)
            if request.meta or request.caller.delegated:
                await self._recognise(request)
            reply = await handler(request)
            return Reply(reply) if isinstance(reply, dict) else reply
        except RpcError as error:
            return Reply({"error": error.error})
        except BadToken as error:
            if request.method == "tools/call" and request.headers is None:
                return Reply(results.notice(error.message))
            return Reply({"error": RpcError(INVALID_REQUEST, error.message).error}, status=401)
        except DurableError as error:
            code = INVALID_PARAMS if isinstance(error, Refusal | BadRequest) else INTERNAL_ERROR
            return Reply({"error": RpcError(code, error.message).error})
        except (ClientGone, asyncio.CancelledError):  # the client left, or cancelled it
            return None
        except Exception:
            logger.exception("Answering %s failed unexpectedly", request.method)
            return Reply({"error": RpcError(INTERNAL_ERROR, "The proxy failed; see the worker's log.").error})

    async def _serve(self, request: Request) -> None:
        reply = await self._answer(request)
        request.interruptible = None
        if reply and reply.handed_off and request.ticket and not request.gone:
            await self.engine.hand_off(request.ticket)
        if reply is None or request.gone:
            await request.outlet.finish(None)
            written = False
        else:
            answer = eras.for_client(reply.answer, request.method, request.client)
            written = await request.outlet.finish(messages.response(request.id, answer), reply.status)
        if reply and written and not request.gone:
            del request.connection.requests[request.id]
            self._note_response(request, reply)
        else:
            request.abandon(Departure("the answer could not be written"))
        if request.ticket:
            self.engine.detach(request.ticket)

    def _note_response(self, request: Request, reply: Reply) -> None:
        if request.ticket:
            how: JsonObject = {"delivered": True} if reply.delivers else {}
            if "error" in reply.answer and isinstance(code := object_at(reply.answer, "error").get("code"), int):
                how |= {"error_code": code, "error_type": str(code)}
            elif object_at(reply.answer, "result").get("isError") is True and not reply.handed_off:
                how["error_type"] = "tool_error"
            self.engine.responded(request.ticket, **how)
        elif reply.delivers:
            self.engine.set_delivered(reply.delivers, True)
        if reply.delivers:
            request.connection.remember_delivery(request.id, reply.delivers)
