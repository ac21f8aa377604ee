"""The HTTP side of a test server, on loopback only."""

import contextlib
import json
import queue
import select
import socket
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import protocol
from tests.support.protocol import RpcError
from tests.support.server import Connection

MODERN_STATUS = {-32601: 404, -32602: 400, -32020: 400, -32021: 400, -32022: 400}


def serve_http(server, port_file, port, old_sse):
    class Listener(ThreadingHTTPServer):
        request_queue_size = 256

    listener = Listener(("127.0.0.1", port), _Handler)
    listener.mcp, listener.old_sse = server, old_sse
    draft = Path(f"{port_file}.draft")
    draft.write_text(str(listener.server_port))
    draft.replace(port_file)
    listener.serve_forever()


def _session():
    outbox = queue.SimpleQueue()
    connection = Connection(outbox.put)
    connection.outbox = outbox
    return connection


def _check_headers(server, message, headers):
    params = message.get("params") or {}
    wanted = {"mcp-method": message["method"]}
    if protocol.VERSION in (params.get("_meta") or {}):
        wanted["mcp-protocol-version"] = params["_meta"][protocol.VERSION]
    if protocol.NAMED_BY.get(message["method"]) in params:
        wanted["mcp-name"] = params[protocol.NAMED_BY[message["method"]]]
    if message["method"] == "tools/call":
        for tool in server.tools:
            if isinstance(tool, dict) and tool.get("name") == params.get("name"):
                wanted.update(protocol.mirrored(tool.get("inputSchema"), params.get("arguments")))
    for name, value in wanted.items():
        with contextlib.suppress(KeyError, ValueError):
            if protocol.decode_header(headers[name]) == (value if isinstance(value, str) else json.dumps(value)):
                continue
        raise RpcError(-32020, f"The {name} header is missing, or differs from the body")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server = self.server.mcp
        if self.server.old_sse and self.path == "/sse":
            session_id = uuid.uuid4().hex
            connection = server.sessions[session_id] = _session()
            self._open_stream()
            self._chunk(f"event: endpoint\ndata: /messages?session={session_id}\n\n")
        elif self.path != "/mcp":
            return self._reply(404)
        elif "mcp-session-id" not in self.headers:
            return self._reply(405)
        elif connection := server.sessions.get(self.headers["mcp-session-id"]):
            self._open_stream()
        else:
            return self._reply(404)
        self.close_connection = True
        while True:
            if message := self._next(connection.outbox):
                self._event(message)

    def do_DELETE(self):
        if "mcp-session-id" not in self.headers:
            return self._reply(405)
        connection = self.server.mcp.sessions.pop(self.headers["mcp-session-id"], None)
        self.server.mcp.connections.discard(connection)
        return self._reply(200 if connection else 404)

    def do_POST(self):
        server = self.server.mcp
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        origins = (f"//{headers.get('host')}", headers.get("origin", "//localhost"))
        if any(urlsplit(origin).hostname not in ("localhost", "127.0.0.1") for origin in origins):
            return self._reply(403)
        if self.path == "/forget-sessions":
            server.sessions.clear()
            return self._reply(200)
        if self.server.old_sse:
            if connection := server.sessions.get(self.path.partition("?session=")[2]):
                server.receive(json.loads(body), connection, headers=headers)
                return self._reply(202)
            return self._reply(405 if self.path == "/sse" else 404)
        if self.path != "/mcp":
            return self._reply(404)
        return self._streamable(server, json.loads(body), headers)

    def _streamable(self, server, message, headers):
        meta = (message.get("params") or {}).get("_meta") or {}
        asks_modern = protocol.VERSION in meta or headers.get("mcp-protocol-version") == protocol.MODERN
        modern = server.era == "modern" or (server.era == "both" and asks_modern)
        extra = {}
        if modern:
            connection = _session()
            try:
                if "id" in message and (asks_modern or message.get("method") != "initialize"):
                    _check_headers(server, message, headers)
            except RpcError as error:
                return self._reply(400, {"jsonrpc": "2.0", "id": message["id"], "error": error.error})
        elif message.get("method") == "initialize":
            extra["Mcp-Session-Id"] = uuid.uuid4().hex
            connection = server.sessions[extra["Mcp-Session-Id"]] = _session()
        elif not (connection := server.sessions.get(headers.get("mcp-session-id"))):
            error = {"code": -32000, "message": "No such session"}
            status = 404 if "mcp-session-id" in headers else 400
            return self._reply(status, {"jsonrpc": "2.0", "id": None, "error": error})
        outbox = queue.SimpleQueue()
        if not (request := server.receive(message, connection, outbox.put, headers)):
            return self._reply(202)
        try:
            return self._respond(request, outbox, modern, extra)
        except ConnectionError:
            if modern and request.id in connection.requests:
                server.cancel(request, "stream closed")
            raise

    def _respond(self, request, outbox, modern, extra):
        """Answer in plain JSON, unless something must be said before the answer."""
        message = self._next(outbox)
        if message and "method" not in message and request.fault != "cut":
            if request.fault == "504":
                return self._reply(504)
            code = message.get("error", {}).get("code")
            return self._reply(MODERN_STATUS.get(code, 200) if modern else 200, message, extra)
        self._open_stream(extra)
        while message and "method" in message:
            self._event(message)
            message = self._next(outbox)
        if request.fault:
            self._chunk('event: message\ndata: {"jsonrpc": "2.0", ')
            self.close_connection = True
            return None
        if message:
            self._event(message)
        return self._chunk("")

    def _next(self, outbox):
        """The next message to send. Raises `ConnectionError` if the client hangs up first."""
        while True:
            with contextlib.suppress(queue.Empty):
                return outbox.get(timeout=0.05)
            if select.select([self.connection], [], [], 0)[0] and not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionResetError

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _reply(self, status, message=None, extra=None):
        body = json.dumps(message).encode() if message else b""
        kind = {"Content-Type": "application/json"} if message else {}
        self._start(status, {"Content-Length": len(body), **kind, **(extra or {})})
        self.wfile.write(body)

    def _open_stream(self, extra=None):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **(extra or {})})

    def _event(self, message):
        self._chunk(f"event: message\ndata: {json.dumps(message)}\n\n")

    def _chunk(self, words):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(words), words.encode()))
