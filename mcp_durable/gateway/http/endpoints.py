"""MCP over HTTP: Streamable HTTP with and without sessions, and the SSE transport of 2024-11-05.

These endpoints find the connection that a message belongs to, and hand it to the gateway with a way to reply. They
report a response that was closed too early. What a message or a closed response means is left to the gateway.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_durable.core.jsontext import object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway import eras
from mcp_durable.gateway.backlog import Frame, Unwritten
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.http.access import Access, Identity
from mcp_durable.gateway.http.bodies import BadMessage, Bodies
from mcp_durable.gateway.http.event_log import Cursor, cursor_of
from mcp_durable.gateway.http.leases import Lease, OnEnd, cut_off_reply
from mcp_durable.gateway.http.replies import HttpReply
from mcp_durable.gateway.http.responses import HttpError
from mcp_durable.gateway.http.sessions import Session, Sessions
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.gateway.http.streams import RequestStream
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
        raise HttpError(503, f"{why} Nothing was sent; try again when one has ended.", _RETRY)


class Endpoints:
    """Each public method serves one route, for a caller who has been identified."""

    def __init__(
        self, gateway: Gateway, sessions: Sessions, access: Access, limits: Limits, unwritten: Unwritten
    ) -> None:
        self._gateway = gateway
        self._sessions = sessions
        self._access = access
        self._limits = limits
        self._unwritten = unwritten
        self._room = Room(gateway, limits)
        self._bodies = Bodies(limits, self._room)

    async def post(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        socket, caller = ClientSocket.of(request.scope), identity.caller
        message, memory = await self._bodies.read(request, headers)
        if has_requests := self._admit_requests(message, caller):
            _require_share(socket, caller)
        connection, reply, session = self._route(message, headers, socket, caller)
        if session and has_requests:
            _free_ids(connection, message)
        if session and has_requests and reply.is_open:
            stream = session.stream_for(reply, memory or int(headers.get("content-length", SMALL)), headers)
            stream.is_batch = isinstance(message, list)
            stream.requests = self._room.receive(connection, message, memory, stream, headers) or []
            return self._carry(stream, reply, identity)
        requests = self._room.receive(connection, message, memory, reply, headers)
        if requests is None:
            return Response(status_code=202)

        def ended() -> None:
            if reply.cut_short:
                for each in requests:
                    each.stream_closed()

        return self._response(
            reply, identity, partial(cut_off_reply, reply, requests, isinstance(message, list)), ended
        )

    async def listen(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        """A session's stream, for what belongs to no request. Or the rest of any stream that its client lost."""
        if _SESSION not in headers:
            raise wrong_method()
        session = self._sessions.find(headers[_SESSION], identity.caller)
        cursor = cursor_of(headers[_LAST_EVENT]) if headers.get(_LAST_EVENT) else None
        reply = self._open_stream(request, identity.caller)
        if cursor and not (session.log and cursor.log == session.log.name):
            return self._resume(session, cursor, reply, identity)
        session.listen(reply, cursor.after if cursor else None)
        return self._response(reply, identity, lambda *_: reply.end(), partial(session.detach, reply))

    def _resume(self, session: Session, cursor: Cursor, reply: HttpReply, identity: Identity) -> ASGIApp:
        stream = session.resumable.get(cursor.log)
        if stream and stream.resume(reply, cursor.after):
            return self._carry(stream, reply, identity)
        # The SDKs come back after an error or a cancel too. An empty stream would bring them back for ever.
        return Response(status_code=204)

    def _carry(self, stream: RequestStream, reply: HttpReply, identity: Identity) -> ASGIApp:
        on_token_end = partial(cut_off_reply, stream, stream.requests, stream.is_batch)
        return self._response(reply, identity, on_token_end, partial(stream.detach, reply))

    async def end_session(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        if _SESSION not in headers:
            raise wrong_method()
        self._sessions.end(self._sessions.find(headers[_SESSION], identity.caller), "the client ended its session")
        return Response()

    async def open_sse(self, request: Request, headers: Mapping[str, str], identity: Identity) -> ASGIApp:
        """On the 2024-11-05 transport the stream is the session, and carries its responses too."""
        stream = self._open_stream(request, identity.caller)
        session = self._sessions.open(identity)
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
            if self._gateway.draining:
                raise HttpError(503, "This server is draining. Nothing was sent; try again.", _RETRY)
        return bool(requests)

    def _route(
        self, message: Any, headers: Mapping[str, str], socket: ClientSocket, caller: Caller
    ) -> tuple[Connection, HttpReply, Session | None]:
        """The session is given only if its client knows of it already, and so could resume a stream there."""
        streams = _takes_streams(headers)
        if opens := _opens_session(headers, message):
            # It outlasts an access token, since its client may come back with the next.
            session = self._sessions.open(Identity(caller), object_at(message, "params", "capabilities"))
        elif not _needs_session(headers, message):
            connection = self._stateless_connection(headers, message, caller)
            return connection, HttpReply(socket, self._unwritten, modern=True, streams=streams), None
        elif headers.get(_VERSION) in _LEGACY_OR_UNSAID:
            session = self._sessions.find(headers.get(_SESSION), caller)
        else:
            raise HttpError(400, f"The MCP-Protocol-Version must be one of {', '.join(revisions.LEGACY)}.")
        named = [(_SESSION.encode(), session.id.encode())]
        reply = HttpReply(socket, self._unwritten, headers=named, streams=streams)
        return session.connection, reply, None if opens else session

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
        self, reply: HttpReply, identity: Identity, on_token_end: OnEnd | None, ended: Callable[[], None]
    ) -> ASGIApp:
        """It counts against its caller's share of the sockets, and lasts no longer than its token."""

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            responses, chain = ClientSocket.of(scope).crowd.responses, identity.caller.chain
            lease = None
            if on_token_end and identity.has_token:
                lease = Lease(self._gateway.tokens, identity, on_token_end)
            responses.take(chain)
            try:
                await reply.write(send)
            finally:
                responses.give_back(chain)
                if lease:
                    lease.close()
                ended()

        return respond
