"""MCP over HTTP: Streamable HTTP with and without sessions, and the SSE transport of 2024-11-05.

These endpoints find the connection that a message belongs to, and hand it to the gateway with a way to reply. They
report a response that was closed too early. What a message or a closed response means is left to the gateway.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_durable.core import notices
from mcp_durable.core.jsontext import object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway import eras
from mcp_durable.gateway.backlog import Frame, Unwritten
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.http import trails
from mcp_durable.gateway.http.access import Access, Identity
from mcp_durable.gateway.http.bodies import BadMessage, Bodies
from mcp_durable.gateway.http.event_log import Cursor, cursor_of
from mcp_durable.gateway.http.leases import Cut, Lease, OnEnd, cut_off_reply
from mcp_durable.gateway.http.readiness import Balancer
from mcp_durable.gateway.http.replies import HttpReply
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.sessions import Session, Sessions
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.gateway.http.streams import RequestStream
from mcp_durable.gateway.request import Request as McpRequest
from mcp_durable.gateway.room import SMALL, Room
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import headers as mirrored
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import HEADER_MISMATCH, INVALID_REQUEST, Limits, RpcError

_VERSION = "mcp-protocol-version"
_SESSION = "mcp-session-id"
_LAST_EVENT = "last-event-id"
_RETRY = {"retry-after": "1"}
_LEGACY_OR_UNSAID = (None, *revisions.LEGACY)


def wrong_method() -> HttpError:
    return HttpError(405, "Use POST, or for a session's stream GET with Mcp-Session-Id.", {"allow": "POST"})


def _stated_version(message: Any) -> Any:
    return object_at(message, "params", "_meta").get(revisions.VERSION)


def _opens_session(headers: Mapping[str, str], message: Any) -> bool:
    is_initialize = object_at(message).get("method") == "initialize"
    return is_initialize and _stated_version(message) is None and headers.get(_VERSION) != revisions.MODERN


def _needs_session(headers: Mapping[str, str], message: Any) -> bool:
    if _SESSION in headers:
        return _stated_version(message) in _LEGACY_OR_UNSAID and headers.get(_VERSION) != revisions.MODERN
    return _stated_version(message) is None and headers.get(_VERSION) in _LEGACY_OR_UNSAID


def _check_stateless(headers: Mapping[str, str], message: Any) -> None:
    """Raises `RpcError` unless it is one message, and its headers agree with it."""
    if not object_at(message):
        raise RpcError(INVALID_REQUEST, "The body must be one JSON-RPC message.")
    version, method = _stated_version(message), message.get("method")
    if "id" not in message or not isinstance(method, str) or not isinstance(version, str):
        return  # the gateway says what is missing
    if headers.get(_VERSION) != version:
        raise RpcError(HEADER_MISMATCH, "The MCP-Protocol-Version header is missing, or is not the version in _meta.")
    if version != revisions.MODERN:
        raise eras.unsupported(version)
    if why := mirrored.mismatch(headers, method, object_at(message, "params"), None):
        raise RpcError(HEADER_MISMATCH, why)


def _request_ids(message: Any) -> list[Any]:
    batch = message if isinstance(message, list) else [message]
    return [each["id"] for each in batch if isinstance(each, dict) and "id" in each and "method" in each]


def _free_ids(connection: Connection, message: Any) -> None:
    """A client that uses the id of a request whose stream it lost will not come back for that one."""
    for request_id in filter(messages.is_request_id, _request_ids(message)):
        if (earlier := connection.requests.get(request_id)) and earlier.away:
            earlier.stream_closed()


def _takes_streams(headers: Mapping[str, str]) -> bool:
    accepted = headers.get("accept", "*/*")
    return "text/event-stream" in accepted or "*/*" in accepted


def _require_share(socket: ClientSocket, caller: Caller) -> None:
    responses = socket.crowd.responses
    if responses.room(caller.chain) < 1:
        held = responses.held(caller.chain)
        why = f"This caller has {held} requests and streams open, which is its limit of the server's {responses.most}."
        raise HttpError(503, f"{why} {notices.NOT_TAKEN} Try again when one has ended.", _RETRY)


class Endpoints:
    """Each public coroutine serves one route, for a caller who has been identified."""

    def __init__(
        self,
        gateway: Gateway,
        sessions: Sessions,
        access: Access,
        limits: Limits,
        unwritten: Unwritten,
        balancer: Balancer,
    ) -> None:
        self._balancer = balancer
        self._gateway = gateway
        self._sessions = sessions
        self._access = access
        self._limits = limits
        self._unwritten = unwritten
        self._room = Room(gateway, limits)
        self._bodies = Bodies(limits, self._room)
        self._under_way: dict[HttpReply, OnEnd | None] = {}

    def cut_off(self, cut: Cut) -> None:
        """Answer every request that is still open."""
        for on_cut in filter(None, list(self._under_way.values())):
            on_cut(cut)

    async def post(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        socket, caller, waited = ClientSocket.of(request.scope), identity.caller, 0.0
        if _SESSION in headers and headers.get(_VERSION) != revisions.MODERN:
            waited = await self._sessions.catch_up(headers[_SESSION], caller)  # a body's room lasts for no `await`
        message, memory = await self._bodies.read(request, headers)
        if has_requests := self._admit_requests(message, caller):
            _require_share(socket, caller)
        connection, reply, session = self._route(message, headers, socket, caller)
        if session is None or session.copy is None:
            requests = self._room.receive(connection, message, memory, reply, headers)
            return Response(status_code=202) if requests is None else self._answer(reply, requests, message, identity)

        copy, arrived, stream = session.copy, time.monotonic() - waited, None
        if has_requests:
            _free_ids(connection, message)
        # A client can resume a stream only in a session that it knows of already.
        if has_requests and reply.is_open and headers.get(_SESSION) == session.id:
            stream = session.stream_for(reply, memory or int(headers.get("content-length", SMALL)), headers)
            stream.is_batch = isinstance(message, list)
        passing_on = copy.pass_on(message, arrived) if isinstance(message, list) or not has_requests else []
        outlet = copy.storing(message, headers, stream or reply)
        requests = self._room.receive(connection, message, memory, outlet, headers)
        if requests is None:
            await copy.passed_on(passing_on)
            return Response(status_code=202)
        if waited:
            copy.took(requests, arrived)
        if stream is None:
            return self._answer(reply, requests, message, identity)
        stream.requests = requests
        return self._carry(stream, reply, identity)

    def _answer(self, reply: HttpReply, requests: list[McpRequest], message: Any, identity: Identity) -> ASGIApp:
        """With a response that cannot be resumed."""

        def ended() -> None:
            if reply.cut_short:
                for each in requests:
                    each.stream_closed()

        on_cut = partial(cut_off_reply, reply, requests, isinstance(message, list))
        return self._response(reply, identity, on_cut, ended)

    async def listen(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        """A session's stream, for what belongs to no request. Or the rest of any stream that its client lost."""
        if _SESSION not in headers:
            raise wrong_method()
        await self._sessions.catch_up(headers[_SESSION], identity.caller)
        session = self._sessions.find(headers[_SESSION], identity.caller)
        cursor = cursor_of(headers[_LAST_EVENT]) if headers.get(_LAST_EVENT) else None
        reply = self._open_stream(request, identity.caller)
        if cursor and cursor.trail != trails.OWN_STREAM:
            return self._resume(session, cursor, reply, identity, headers)
        session.listen(reply, cursor.after if cursor and session.log and cursor.log == session.log.name else None)
        return self._response(reply, identity, lambda *_: reply.end(), partial(session.detach, reply))

    def _resume(
        self, session: Session, cursor: Cursor, reply: HttpReply, identity: Identity, headers: Mapping[str, str]
    ) -> ASGIApp:
        if stream := session.resumable.get(cursor.log):
            stream = stream if stream.resume(reply, cursor.after) else None
        elif trail := trails.read_trail(cursor.trail):
            stream = self._follow(session, cursor, trail, reply, headers)
        # The SDKs come back after an error or a cancel too. An empty stream would bring them back for ever.
        return self._carry(stream, reply, identity) if stream else Response(status_code=204)

    def _follow(
        self, session: Session, cursor: Cursor, trail: trails.Trail, reply: HttpReply, headers: Mapping[str, str]
    ) -> RequestStream | None:
        """For a stream that is not kept here. Its request waits for its call again, or is told that it was lost."""
        connection, copy, place = session.connection, session.copy, trail.place
        if not copy or trail.connection != trails.mark_of(connection.id) or copy.was_cancelled(trail.request_id):
            return None
        session.let_go(cursor.log, cursor.after)
        if trail.request_id in connection.requests:
            return None
        copy.resumed(cursor.log, cursor.after)
        stream = session.stream_for(reply, SMALL, headers)
        stream.continues = cursor.log
        if place is None:
            self._gateway.refuse(stream, trail.request_id, messages.cut_off(notices.replica_ended()))
        else:
            stream.requests = self._gateway.receive(connection, trail.request(place), stream, headers) or []
        for each in stream.requests:
            each.place = place
            each.arrived_earlier(each.arrived - max(time.time() - trail.arrived_at / 1000, 0))
        stream.open()
        return stream

    def _carry(self, stream: RequestStream, reply: HttpReply, identity: Identity) -> ASGIApp:
        on_cut = partial(cut_off_reply, stream, stream.requests, stream.is_batch)
        return self._response(reply, identity, on_cut, partial(stream.detach, reply))

    async def end_session(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        if _SESSION not in headers:
            raise wrong_method()
        await self._sessions.end_for_client(headers[_SESSION], identity.caller)
        return Response()

    async def open_sse(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        """On the 2024-11-05 transport the stream is the session, and carries its responses too."""
        stream = self._open_stream(request, identity.caller)
        session = self._sessions.open_sse(identity)
        # Relative, since a proxy in front of us may serve us under a prefix and say nothing of it.
        up = "../" * request.scope["state"]["trailing_slashes"]
        stream.push(Frame(f"event: endpoint\ndata: {up}messages?session={session.id}\n\n".encode()))
        session.attach(stream)
        return self._response(stream, identity, None, partial(self._sessions.end, session, "its stream was dropped"))

    async def post_sse(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        session = self._sessions.find(request.query_params.get("session"), identity.caller)
        session.lease.renew(identity.expires_at)
        try:
            message, memory = await self._bodies.read(request, headers)
        except BadMessage as bad:
            if bad.request_id is not None:  # these clients look for an answer on their stream alone
                self._gateway.refuse(session, bad.request_id, bad.error)
            raise
        self._sessions.find(session.id, identity.caller)  # it may have ended meanwhile
        if self._admit_requests(message, identity.caller):
            session.require_reading(self._limits.size)
        self._room.receive(session.connection, message, memory, session, headers)
        return Response(status_code=202)

    def _admit_requests(self, message: Any, caller: Caller) -> bool:
        """Whether it has any. Cancels and replies are always taken: they end work."""
        if requests := len(_request_ids(message)):
            self._access.spend(caller, requests)
            self._balancer.called()
            if not self._gateway.takes_requests:
                raise HttpError(
                    503, f"This server is stopping, and has no other replica. {notices.NOT_TAKEN} Try again.", _RETRY
                )
        return bool(requests)

    def _route(
        self, message: Any, headers: Mapping[str, str], socket: ClientSocket, caller: Caller
    ) -> tuple[Connection, HttpReply, Session | None]:
        streams = _takes_streams(headers)
        if _opens_session(headers, message):
            session = self._sessions.open(caller, object_at(message, "params", "capabilities"))
        elif not _needs_session(headers, message):
            connection = self._stateless_connection(headers, message, caller)
            return connection, HttpReply(socket, self._unwritten, modern=True, streams=streams), None
        elif headers.get(_VERSION) in _LEGACY_OR_UNSAID:
            session = self._sessions.find(headers.get(_SESSION), caller)
        else:
            raise HttpError(400, f"The MCP-Protocol-Version must be one of {', '.join(revisions.LEGACY)}.")
        named = [(_SESSION.encode(), session.id.encode())]
        reply = HttpReply(socket, self._unwritten, headers=named, streams=streams)
        return session.connection, reply, session

    def _open_stream(self, request: Request, caller: Caller) -> HttpReply:
        socket = ClientSocket.of(request.scope)
        _require_share(socket, caller)
        return HttpReply(socket, self._unwritten)

    def _stateless_connection(self, headers: Mapping[str, str], message: Any, caller: Caller) -> Connection:
        try:
            _check_stateless(headers, message)
        except RpcError as error:
            raise BadMessage(object_at(message).get("id"), error) from None
        return self._gateway.connect(caller, lambda message: False, "tcp", stateless=True)

    def _response(
        self, reply: HttpReply, identity: Identity, on_cut: OnEnd | None, ended: Callable[[], object]
    ) -> ASGIApp:
        """It counts against its caller's share of the sockets, and lasts no longer than its token."""

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            responses, chain = ClientSocket.of(scope).crowd.responses, identity.caller.chain
            lease = None
            if on_cut and identity.has_token:
                lease = Lease(self._gateway.tokens, identity, on_cut)
            responses.take(chain)
            self._under_way[reply] = on_cut
            try:
                await reply.write(send)
            finally:
                del self._under_way[reply]
                responses.give_back(chain)
                if lease:
                    lease.close()
                ended()

        return respond
