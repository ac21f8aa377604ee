"""From a client's message to its response, on any transport.

It checks that a message is well formed, finds out whose authority it has, and gives each request a task. Messages are
taken in the order of their arrival, and a fault in one request costs only that request.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.proxies import find_serve
from mcp_durable.core import meta
from mcp_durable.core.delivery import Ending, Report
from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.core.jsontext import OBJECT_OR_NULL, JsonObject, object_at
from mcp_durable.core.profiles import ClientFacts
from mcp_durable.engine.callers import BadToken, Caller, UnknownToken
from mcp_durable.engine.engine import BadRequest, ClientGone, Engine, UpstreamError
from mcp_durable.engine.sessions import StoredSessions
from mcp_durable.gateway import eras, logins, results, roots, screening
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.methods.table import Methods
from mcp_durable.gateway.ownership import Ownership
from mcp_durable.gateway.request import Outlet, Reply, Request
from mcp_durable.gateway.tokens import TokenWatch
from mcp_durable.gateway.uncollected import Uncollected
from mcp_durable.platform.tasks import TaskPool
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RpcError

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
    def __init__(
        self,
        owner: TaskGroup,
        engine: Engine,
        sessions: StoredSessions,
        audience: Audience,
        client_timeout: float | None,
    ) -> None:
        self.sessions = sessions
        self.tokens = TokenWatch(owner, engine)
        self.logins = engine.logins
        self._owner = owner
        self._engine = engine
        self._audience = audience
        self._unnamed = ClientFacts(declared_limit=client_timeout)
        self._uncollected = Uncollected()
        self._introduces_clients = _introduces_clients(engine.catalog)
        self._ownership = Ownership(engine)
        self._methods = Methods(owner, engine, audience, self._ownership)
        self._requests = TaskPool(owner, "Responding")

    def connect(
        self,
        caller: Caller,
        send: Callable[[JsonObject], bool],
        transport: str,
        *,
        stateless: bool = False,
        asked: int = 0,
        stored_as: str | None = None,
    ) -> Connection:
        """A stateless connection carries one request and ends with it: `disconnect` is not called for it.

        `asked` is the id of the last question that an earlier worker put to this client. `stored_as` is the id of a
        connection that the journal keeps, and that does not end with this worker.
        """
        return Connection(
            self._owner,
            self._engine,
            caller,
            send,
            transport,
            self._unnamed,
            self._uncollected,
            self.tokens,
            stateless=stateless,
            asked=asked,
            stored_as=stored_as,
        )

    def disconnect(self, connection: Connection, reason: str) -> None:
        self._audience.remove(self._audience.of(connection))
        connection.close(reason)

    async def caller_for(self, token: str) -> Caller:
        """The holder of an envelope token. Raises `BadToken`."""
        return await self._engine.tokens.caller_for(token)

    async def user(self, principal: str, roles: tuple[str, ...], issued_at: float | None) -> Caller:
        """Someone whom an OAuth issuer vouched for, with the roles in that token."""
        return await self._engine.tokens.user(principal, roles, issued_at)

    def present(self, connection: Connection, caller: Caller) -> None:
        """A connection outlasts its user's roles. From now on it has those of this, its latest request."""
        connection.caller = caller
        if subscriber := self._audience.of(connection):
            self._audience.present(subscriber, caller)

    @property
    def takes_requests(self) -> bool:
        """A replica that drains still does, since a balancer would not send a refused one to another."""
        return not self._engine.draining or self._engine.has_heirs

    async def not_ready(self) -> str | None:
        """Why a balancer should send no calls here."""
        return "draining" if self._engine.draining else self._engine.trouble

    def end_listening(self) -> None:
        """Every `subscriptions/listen` is answered, from now on."""
        self._methods.subscriptions.closing.set()

    async def settled(self) -> None:
        """Return once every request has been answered, or has left its call to go on."""
        self.end_listening()
        await self._requests.wait()

    def refuse(self, outlet: Outlet, request_id: Any, error: RpcError) -> None:
        known = request_id if messages.is_request_id(request_id) else None
        self._requests.start(outlet.finish, messages.response(known, {"error": error.error}))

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
        received = [self._receive_one(connection, each, batch, headers) for each in message]
        answered = [found for found in received if found is not None]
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
            self._screen(fields, method, object_at(params))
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
        connection.begin(request)
        self._requests.start(self._serve, request)
        return [request]

    def _screen(self, message: JsonObject, method: str, params: JsonObject) -> None:
        screening.check_label(method, "The method", INVALID_REQUEST)
        screening.check_label(message.get("id"), "The request's id", INVALID_REQUEST)
        if "_meta" in params:
            screening.check_label(object_at(params, "_meta").get("progressToken"), "The progress token")
        if meant := self._methods.spellings.meant_by(method):
            # One that we do not know would go to a wrapped server as it is, and pass no rule.
            why = f"A server may take the method {method!r} for {meant}"
            if "id" not in message and self._methods.knows(meant):
                raise RpcError(INVALID_REQUEST, f"{why}, which is a request and needs an id. Nothing was sent.")
            raise RpcError(METHOD_NOT_FOUND, f"{why}. Nothing was sent.")
        screening.check_keys(message, method, params)

    def _identify(self, request: Request) -> None:
        connection, given = request.connection, request.meta
        stateless = connection.id is None or (
            revisions.VERSION in given and given[revisions.VERSION] not in revisions.LEGACY
        )
        if request.method == "initialize" and not stateless:
            request.client = connection.client = eras.legacy_client(request.params, self._origin(request))
            self._audience.add_legacy(connection, partial(self._ownership.shown_link, request.viewpoint))
        if connection.client and not stateless:
            request.client = connection.client
        elif stateless or request.method != "ping":
            request.client = eras.modern_client(given, self._origin(request))
            roots.take_reply(request)
        connection.is_named(request.client.name)

    def _origin(self, request: Request) -> eras.Origin:
        agent = request.headers.get("user-agent", "") if request.headers else ""
        is_proxy = agent.startswith(f"{revisions.IDENTITY['name']}/")
        return eras.Origin(request.connection.id, is_proxy, self._introduces_clients)

    def _notified(self, connection: Connection, method: str, params: JsonObject) -> None:
        # Many servers run whatever method they are sent, with an id or without, and this one would pass no rule.
        if self._methods.knows(method):
            raise RpcError(INVALID_REQUEST, f"{method} is a request, and needs an id. Nothing was sent.")
        if method == "notifications/cancelled":
            connection.cancelled(params)
        elif method == "notifications/initialized":
            connection.finish_handshake()
        else:
            self._pass_on(connection, method, params)

    def _pass_on(self, connection: Connection, method: str, params: JsonObject) -> None:
        subscriber, is_of_roots = self._audience.of(connection), method == "notifications/roots/list_changed"
        if subscriber and (is_of_roots or self._engine.catalog.wrapping):
            for upstream in self._engine.directory.pool.all():
                if subscriber.owns(upstream) and (is_of_roots or subscriber.has_all_of(upstream)):
                    upstream.notify(method, params or None)

    async def _recognise(self, request: Request) -> None:
        """Settle whose authority the request has. A bad token never falls back to the connection's own."""
        own, token = request.caller, request.meta.get(meta.ENVELOPE)
        if outer := _outer_delegation(request):
            request.relayed = {meta.DELEGATION: outer}
        if token is None:
            if own.delegated:
                async with request.connection.recognising:
                    request.caller = await self._engine.tokens.require_living(own)
                self.present(request.connection, request.caller)
            return
        try:
            async with request.connection.recognising:
                caller = await self._engine.tokens.caller_for(str(token))
        except UnknownToken:
            if not outer:
                raise
            caller = None
        if outer and (caller is None or caller.envelope.tool_call_id == outer["tool_call_id"]):
            request.relayed[meta.ENVELOPE] = token  # it is for the agent behind us, and is not presented to us
        elif caller and caller.envelope.path.startswith(own.envelope.path):
            request.caller, request.relayed = caller, {}
        else:
            raise BadToken("The envelope token does not lie inside this connection's own envelope. Nothing was sent.")

    async def _answer(self, request: Request) -> Reply | None:
        try:
            if request.meta or request.caller.delegated:
                await self._recognise(request)
            if not request.caller.local:  # an edit to the roles holds from the very next request
                await self._engine.refresh_catalog()
            answer = await self._methods.handler(request)(request)
            reply = Reply(answer) if isinstance(answer, dict) else answer
            if reply and self._ownership.matters:
                await self._methods.show_links(request, reply)
            return reply
        except RpcError as error:
            return Reply({"error": error.error})
        except BadToken as error:
            if request.method == "tools/call" and request.headers is None:
                return Reply(results.notice(error.message))
            return Reply({"error": RpcError(INVALID_REQUEST, error.message).error}, status=401)
        except UpstreamError as error:
            last_words = error.quote.for_viewer(request.caller.envelope.path)
            return Reply({"error": RpcError(INTERNAL_ERROR, f"{error.message} {last_words}".rstrip()).error})
        except DurableError as error:
            code = INVALID_PARAMS if isinstance(error, Refusal | BadRequest) else INTERNAL_ERROR
            return Reply({"error": RpcError(code, error.message).error})
        except roots.RootsWanted:
            return Reply(roots.question())
        except ClientGone:
            return None
        except Exception:
            logger.exception("Answering %s failed unexpectedly", request.method)
            return Reply({"error": RpcError(INTERNAL_ERROR, "The proxy failed; see the worker's log.").error})

    async def _serve(self, request: Request) -> None:
        reply = None
        if request.method in _STAND_FOR_A_CALL:
            reply = await self._answer(request)
        elif not request.gone:
            with anyio.CancelScope() as request.scope:
                reply = await self._answer(request)
        try:
            if reply and logins.can_log_in(request):
                await logins.add_links(self._engine, request, reply)
            if reply is None or request.gone:
                await request.outlet.finish(None)
            elif await self._write(request, reply) and not request.gone:
                request.answered(reply)
                return
            request.abandon(Report(Ending.LEFT, time.time(), "the answer could not be written"))
            if request.gone and request.gone.ending is not Ending.CANCELLED:
                request.leave_uncollected()
        finally:
            if request.waiter:
                self._engine.detach(request.waiter)

    async def _write(self, request: Request, reply: Reply) -> bool:
        """Whether it was written whole. A response that cannot be encoded is not, and so is not delivered."""
        try:
            answer = eras.for_client(reply.answer, request.method, request.client)
            return await request.outlet.finish(messages.response(request.id, answer), reply.status)
        except Exception:
            logger.exception("The response to %s could not be written", request.method)
            return False


def _introduces_clients(catalog: Catalog) -> bool:
    """A wrapped server is told its client's name, unless it is another mcp-durable, which must know us for one."""
    return catalog.wrapping and not any(find_serve(entry.command) for entry in catalog.servers.values())


def _outer_delegation(request: Request) -> JsonObject | None:
    """What another mcp-durable in front of us says. It is taken only from a caller who could issue any envelope."""
    outer = object_at(request.meta, meta.DELEGATION)
    from_a_proxy = request.caller.local and request.client.name == revisions.IDENTITY["name"]
    if from_a_proxy and "tool_call_id" in outer and outer["tool_call_id"] == request.meta.get(meta.CALL_ID):
        return outer
    return None
