"""MCP over HTTP: Streamable HTTP with and without sessions, and the SSE transport of 2024-11-05.

These endpoints find the connection that a message belongs to, and hand it to the gateway with a way to reply. They
report a response that was closed too early. What a message or a closed response means is left to the gateway.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_durable.core.jsontext import object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway import eras
from mcp_durable.gateway.backlog import Frame
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.http.access import Access
from mcp_durable.gateway.http.replies import KEEP_ALIVE, HttpReply
from mcp_durable.gateway.http.responses import HttpError, json_response, read_body
from mcp_durable.gateway.http.sessions import Sessions
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import headers as mirrored
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.lines import salvage_id
from mcp_durable.wire.messages import HEADER_MISMATCH, INVALID_REQUEST, Limits, RpcError

_VERSION = "mcp-protocol-version"
_SESSION = "mcp-session-id"
_LEGACY_OR_UNSAID = (None, *revisions.LEGACY)


class BadMessage(Exception):
    """A body that the gateway cannot be given."""

    def __init__(self, request_id: Any, error: RpcError) -> None:
        known = request_id if messages.is_request_id(request_id) else None
        self.response = json_response(messages.response(known, {"error": error.error}), 400)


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


def _count_requests(message: Any) -> int:
    batch = message if isinstance(message, list) else [message]
    return sum(isinstance(each, dict) and "id" in each and "method" in each for each in batch)


def _takes_streams(headers: Mapping[str, str]) -> bool:
    accepted = headers.get("accept", "*/*")
    return "text/event-stream" in accepted or "*/*" in accepted


class Endpoints:
    """Each public method serves one route, for a caller who has been identified."""

    def __init__(self, gateway: Gateway, sessions: Sessions, access: Access, limits: Limits) -> None:
        self._gateway = gateway
        self._sessions = sessions
        self._access = access
        self._limits = limits
        self._too_large = partial(messages.too_large, limits=limits)

    async def post(self, request: Request, headers: Mapping[str, str], caller: Caller) -> ASGIApp:
        message = await self._read_message(request, headers, caller)
        socket, streams = ClientSocket.of(request.scope), _takes_streams(headers)
        if _opens_session(headers, message):
            session = self._sessions.open(caller)
        elif not _needs_session(headers, message):
            connection = self._stateless_connection(headers, message, caller)
            return self._exchange(connection, message, headers, HttpReply(socket, modern=True, streams=streams))
        elif headers.get(_VERSION) in _LEGACY_OR_UNSAID:
            session = self._sessions.find(headers.get(_SESSION), caller)
        else:
            raise HttpError(400, f"The MCP-Protocol-Version must be one of {', '.join(revisions.LEGACY)}.")
        reply = HttpReply(socket, headers=[(_SESSION.encode(), session.id.encode())], streams=streams)
        return self._exchange(session.connection, message, headers, reply)

    async def listen(self, request: Request, headers: Mapping[str, str], caller: Caller) -> ASGIApp:
        """A session's stream, for what belongs to no request."""
        if _SESSION not in headers:
            raise wrong_method()
        session = self._sessions.find(headers[_SESSION], caller)
        stream = HttpReply(ClientSocket.of(request.scope))
        stream.push(KEEP_ALIVE)
        session.attach(stream)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await stream.write(send)
            finally:
                session.detach(stream)

        return respond

    async def end_session(self, request: Request, headers: Mapping[str, str], caller: Caller) -> ASGIApp:
        if _SESSION not in headers:
            raise wrong_method()
        self._sessions.end(self._sessions.find(headers[_SESSION], caller), "the client ended its session")
        return Response()

    async def open_sse(self, request: Request, headers: Mapping[str, str], caller: Caller) -> ASGIApp:
        """On the 2024-11-05 transport the stream is the session, and carries its responses too."""
        session = self._sessions.open(caller)
        stream = HttpReply(ClientSocket.of(request.scope))
        stream.push(Frame(f"event: endpoint\ndata: /messages?session={session.id}\n\n".encode()))
        session.attach(stream)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await stream.write(send)
            finally:
                self._sessions.end(session, "its stream was dropped")

        return respond

    async def post_sse(self, request: Request, headers: Mapping[str, str], caller: Caller) -> ASGIApp:
        message = await self._read_message(request, headers, caller)
        session = self._sessions.find(request.query_params.get("session"), caller)
        self._gateway.receive(session.connection, message, session, headers)
        return Response(status_code=202)

    async def _read_message(self, request: Request, headers: Mapping[str, str], caller: Caller) -> Any:
        body = await read_body(request, headers, self._limits.size, self._too_large)
        try:
            message = messages.parse(body, self._limits, strict=True)
        except RpcError as error:
            raise BadMessage(salvage_id(bytes(body)), error) from None
        # Cancels and replies are always taken: they end work.
        if requests := _count_requests(message):
            self._access.spend(caller.principal, requests)
            if self._gateway.draining:
                raise HttpError(503, "This server is draining. Nothing was sent; try again.", {"retry-after": "1"})
        return message

    def _stateless_connection(self, headers: Mapping[str, str], message: Any, caller: Caller) -> Connection:
        try:
            _check_stateless(headers, message)
        except RpcError as error:
            raise BadMessage(object_at(message).get("id"), error) from None
        return self._gateway.connect(caller, lambda message: False, "tcp", stateless=True)

    def _exchange(self, connection: Connection, message: Any, headers: Mapping[str, str], reply: HttpReply) -> ASGIApp:
        requests = self._gateway.receive(connection, message, reply, headers)
        if requests is None:
            return Response(status_code=202)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                await reply.write(send)
            finally:
                if reply.cut_short:
                    for request in requests:
                        request.stream_closed()

        return respond
