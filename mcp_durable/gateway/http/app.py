"""The HTTP endpoints, as an ASGI application: Streamable HTTP of both eras, and the 2024-11-05 SSE transport."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway import eras
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.http.access import Access
from mcp_durable.gateway.http.responses import App, HttpError, HttpOutlet, Receive, Scope, Send, hung_up, respond
from mcp_durable.gateway.http.sessions import Sessions
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import headers as mirrored
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.lines import salvage_id
from mcp_durable.wire.messages import HEADER_MISMATCH, INTERNAL_ERROR, Limits, RpcError

_VERSION = "mcp-protocol-version"
_SESSION = "mcp-session-id"


def _check_modern_headers(headers: Mapping[str, str], message: JsonObject) -> None:
    params = object_at(message, "params")
    version, method = object_at(params, "_meta").get(revisions.VERSION), message.get("method")
    if "id" not in message or not isinstance(method, str) or not isinstance(version, str):
        return  # the gateway says what is missing
    if headers.get(_VERSION) != version:
        raise RpcError(HEADER_MISMATCH, "The MCP-Protocol-Version header is missing, or is not the version in _meta.")
    if version != revisions.MODERN:
        raise eras.unsupported(version)
    if why := mirrored.mismatch(headers, method, params, None):
        raise RpcError(HEADER_MISMATCH, why)


class HttpApp:
    def __init__(self, gateway: Gateway, access: Access, limits: Limits, console: App | None = None) -> None:
        self._gateway = gateway
        self._access = access
        self._limits = limits
        self._console = console
        self.sessions = Sessions(gateway)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1").strip(" \t")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        try:
            await self._route(scope, headers, receive, send)
        except HttpError as refusal:
            await respond(send, refusal.status, messages.response(None, {"error": refusal.error}), refusal.headers)
        except DurableError as error:
            body = messages.response(None, {"error": RpcError(INTERNAL_ERROR, error.message).error})
            await respond(send, 503, body, [(b"retry-after", b"1")])

    async def _route(self, scope: Scope, headers: dict[str, str], receive: Receive, send: Send) -> None:
        path, method = scope["path"].rstrip("/"), scope["method"]
        if path in ("/healthz", "/readyz"):  # a balancer's probes come by any name, and learn nothing else
            why = await self._gateway.not_ready() if path == "/readyz" else None
            return await respond(send, 503 if why else 200, {"status": why or "ok"})
        self._access.check_site(headers)
        if (issuer := self._access.issuer) and path.startswith("/.well-known/oauth-protected-resource"):
            return await respond(send, 200, issuer.metadata())
        if self._console and (path == "/console" or path.startswith("/console/")):
            return await self._console(scope, receive, send)
        if path not in ("/mcp", "/sse", "/messages"):
            raise HttpError(404, "There is nothing here. The MCP endpoint is /mcp.")
        caller = (await self._access.identify(headers)).caller
        if (path, method) == ("/mcp", "POST"):
            return await self._post(caller, headers, receive, send)
        if (path, method) == ("/sse", "GET") or ((path, method) == ("/mcp", "GET") and _SESSION in headers):
            return await self._stream(caller, headers.get(_SESSION) if path == "/mcp" else None, receive, send)
        if (path, method) == ("/mcp", "DELETE") and _SESSION in headers:
            await self.sessions.end(self.sessions.find(headers[_SESSION], caller), "the client ended its session")
            return await respond(send, 200)
        if (path, method) == ("/messages", "POST"):
            session = self.sessions.find(
                parse_qs(scope["query_string"].decode("latin-1")).get("session", [""])[0], caller
            )
            if (message := await self._message(caller, headers, receive, send)) is not None:
                self._gateway.receive(session.connection, message, session, headers)
                await respond(send, 202)
            return None
        raise HttpError(405, "Use POST, or for a session's stream GET with Mcp-Session-Id.", [(b"allow", b"POST")])

    async def _message(self, caller: Caller, headers: Mapping[str, str], receive: Receive, send: Send) -> Any:
        """The body's JSON; `None` when the request is already dealt with."""
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "The Content-Type must be application/json.")
        declared, body, more = headers.get("content-length", ""), bytearray(), True
        size = int(declared) if declared.isdigit() else 0
        while more and size <= self._limits.size:
            part = await receive()
            if part["type"] == "http.disconnect":
                return None
            body += part.get("body", b"")
            size, more = max(size, len(body)), part.get("more_body", False)
        if size > self._limits.size:
            raise HttpError(413, str(messages.too_large(size, self._limits)))
        try:
            message = messages.parse(body, self._limits, strict=True)
        except RpcError as error:
            await respond(send, 400, messages.response(salvage_id(bytes(body)), {"error": error.error}))
            return None
        # Cancels and replies are always taken: they end work.
        each = message if isinstance(message, list) else [message]
        if requests := sum(isinstance(one, dict) and "id" in one and "method" in one for one in each):
            self._access.spend(caller.principal, requests)
            if self._gateway.draining:
                raise HttpError(503, "This server is draining. Nothing was sent; try again.", [(b"retry-after", b"1")])
        return {} if message is None else message

    async def _post(self, caller: Caller, headers: Mapping[str, str], receive: Receive, send: Send) -> None:
        if (message := await self._message(caller, headers, receive, send)) is None:
            return
        fields, version = object_at(message), headers.get(_VERSION)
        stated = object_at(fields, "params", "_meta").get(revisions.VERSION)
        in_session = _SESSION in headers and stated in (None, *revisions.LEGACY)
        opens = fields.get("method") == "initialize" and stated is None and version != revisions.MODERN
        streams = any(kind in headers.get("accept", "*/*") for kind in ("text/event-stream", "*/*"))
        if (
            opens
            or (in_session and version != revisions.MODERN)
            or (stated is None and version in (None, *revisions.LEGACY))
        ):
            if not opens and version not in (None, *revisions.LEGACY):
                raise HttpError(400, f"The MCP-Protocol-Version must be one of {', '.join(revisions.LEGACY)}.")
            session = await self.sessions.open(caller) if opens else self.sessions.find(headers.get(_SESSION), caller)
            outlet = HttpOutlet(send, headers=[(_SESSION.encode(), session.id.encode())], streams=streams)
            await self._exchange(session.connection, message, headers, outlet, receive, send)
            return
        try:
            if not fields:
                raise RpcError(messages.INVALID_REQUEST, "The body must be one JSON-RPC message.")
            _check_modern_headers(headers, fields)
        except RpcError as error:
            request_id = fields.get("id") if messages.is_request_id(fields.get("id")) else None
            await respond(send, 400, messages.response(request_id, {"error": error.error}))
            return
        connection = self._gateway.connect(caller, lambda message: False, "tcp", stateless=True)
        await self._exchange(
            connection, message, headers, HttpOutlet(send, modern=True, streams=streams), receive, send
        )

    async def _exchange(
        self,
        connection: Connection,
        message: Any,
        headers: Mapping[str, str],
        outlet: HttpOutlet,
        receive: Receive,
        send: Send,
    ) -> None:
        requests = self._gateway.receive(connection, message, outlet, headers)
        try:
            await (respond(send, 202) if requests is None else hung_up(receive))
        finally:
            outlet.close()
            for request in requests or [] if outlet.lost else []:
                request.stream_closed()

    async def _stream(self, caller: Caller, session_id: str | None, receive: Receive, send: Send) -> None:
        """A session's own stream. With no id this is the 2024-11-05 transport, whose stream is the session."""
        session = self.sessions.find(session_id, caller) if session_id else await self.sessions.open(caller)
        earlier, stream = session.stream, HttpOutlet(send)
        stream.push(b":\n\n" if session_id else f"event: endpoint\ndata: /messages?session={session.id}\n\n".encode())
        session.attach(stream)
        try:
            if earlier:
                await earlier.finish(None)
            await hung_up(receive)
        finally:
            stream.close()
            if session.stream is stream:
                session.stream = None
            if not session_id:
                await self.sessions.end(session, "its stream was dropped")
