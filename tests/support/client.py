"""Synchronous MCP clients that use no SDK, for any revision. Messages are plain dicts.

result = client.call("bank__charge", {"ref": "a", "amount": 5})
pending = client.start("bank__charge", {"ref": "b", "gate": gate.path})
pending.cancel("Request timed out")
client.handlers["elicitation/create"] = lambda params: {"action": "decline"}
"""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from urllib.parse import urljoin, urlsplit

import psutil

from tests.support import protocol
from tests.support.protocol import MODERN, RpcError, notification
from tests.support.waiting import TIMEOUT, eventually

__all__ = ["MODERN", "Client", "HttpClient", "Pending", "RpcError", "SseClient", "StdioClient", "stall"]


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


KILL = signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL
"""On Windows that is TerminateProcess."""


class Pending:
    """A request that was sent. On HTTP it also has the response's `status` and `headers`."""

    def __init__(self, client, request_id):
        self.client, self.id = client, request_id
        self.response = self.status = self.headers = self.socket = None
        self.ended = threading.Event()

    @property
    def done(self):
        """Whether it has been answered."""
        return self.response is not None

    def wait(self, timeout=TIMEOUT):
        """The whole response. Raises `TimeoutError`, or `ConnectionError` once none can come."""
        if not self.ended.wait(timeout):
            raise TimeoutError(f"No answer to request {self.id} in {timeout} s. {self.client.stderr[-3000:]}")
        if self.response is None:
            status = f" (HTTP {self.status})" if self.status else ""
            raise ConnectionError(f"Request {self.id} ended with no answer{status}. {self.client.stderr[-3000:]}")
        return self.response

    def result(self, timeout=TIMEOUT):
        """The response's result. Raises `RpcError` if it is an error."""
        response = self.wait(timeout)
        if "error" in response:
            raise RpcError(*(response["error"].get(key) for key in ("code", "message", "data")))
        return response["result"]

    def cancel(self, reason=None):
        """Cancel as this revision does: by a notification, or on modern HTTP by closing the stream."""
        if self.socket and self.client.modern:
            self.drop()
        else:
            said = {} if reason is None else {"reason": reason}
            self.client.notify("notifications/cancelled", {"requestId": self.id, **said})

    def drop(self):
        """Close this request's HTTP connection without a word."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Client:
    """What both transports share.

    `messages` holds all that arrived, `notifications` the notifications and `questions` the server's
    requests. `handlers` maps a method to a function from params to a result, which may block or raise
    `RpcError`. `introduction` is the result of `initialize` or `server/discover`; with
    `handshake=False` nothing is sent until you call `.handshake()`.
    """

    stderr = ""

    def __init__(self, revision="2025-11-25", name="test-client", capabilities=None, handlers=None):
        self.revision, self.modern = revision, revision >= MODERN
        self.info = {"name": name, "version": "1.0.0"}
        self.capabilities = capabilities or {}
        self.handlers = {"ping": lambda params: {}, **(handlers or {})}
        self.messages, self.notifications, self.questions = [], [], []
        self.introduction = None
        self._ids = itertools.count(1)
        self._pending = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def handshake(self):
        if self.modern:
            self.introduction = self.send("server/discover").result()
        else:
            params = {
                "protocolVersion": self.revision,
                "capabilities": self.capabilities,
                "clientInfo": self.info,
            }
            self.introduction = self.send("initialize", params).result()
            self.notify("notifications/initialized")
        return self.introduction

    def send(self, method, params=None, *, id=None, headers=None):
        """Send a request without waiting. A modern one gains the `_meta` keys that it lacks."""
        if self.modern:
            meta = {protocol.VERSION: self.revision, protocol.CLIENT_INFO: self.info}
            meta[protocol.CAPABILITIES] = self.capabilities
            params = {**(params or {}), "_meta": {**meta, **(params or {}).get("_meta", {})}}
        pending = Pending(self, next(self._ids) if id is None else id)
        self._pending[pending.id] = pending
        self._transmit({**notification(method, params), "id": pending.id}, pending, headers)
        return pending

    def request(self, method, params=None, timeout=TIMEOUT):
        """Send a request and return the whole response, be it a result or an error."""
        return self.send(method, params).wait(timeout)

    def notify(self, method, params=None):
        self._transmit(notification(method, params))

    def start(self, tool, arguments=None, meta=None, **params):
        """Send a `tools/call` without waiting."""
        params = {"name": tool, "arguments": arguments or {}, **params}
        return self.send("tools/call", params if meta is None else {**params, "_meta": meta})

    def call(self, tool, arguments=None, meta=None, timeout=TIMEOUT, **params):
        """Call a tool and return its result. Raises `RpcError` for a JSON-RPC error.

        An `input_required` result is answered and continued if `handlers` covers its questions.
        """
        result = self.start(tool, arguments, meta, **params).result(timeout)
        while result.get("resultType") == "input_required":
            questions = result.get("inputRequests", {})
            if any(question["method"] not in self.handlers for question in questions.values()):
                break
            self.questions += questions.values()
            replies = {key: self.handlers[q["method"]](q.get("params", {})) for key, q in questions.items()}
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            again = {**params, "inputResponses": replies, **state}
            result = self.start(tool, arguments, meta, **again).result(timeout)
        return result

    def listing(self, method, key):
        """Every page of a list, as in `listing("resources/list", "resources")`."""
        page = self.send(method).result()
        items = list(page[key])
        while page.get("nextCursor") is not None:
            page = self.send(method, {"cursor": page["nextCursor"]}).result()
            items += page[key]
        return items

    def tools(self):
        """The list of tool definitions."""
        return self.listing("tools/list", "tools")

    def wait_for_notification(self, method, count=1, timeout=TIMEOUT):
        """Wait for the `count`th notification with this method, and return the whole message."""

        def arrived():
            return [message for message in self.notifications if message["method"] == method][count - 1 :]

        return eventually(arrived, timeout, lambda: f"{method}; got {self.notifications[-10:]}")[0]

    def _receive(self, message):
        if isinstance(message, list):
            for each in message:
                self._receive(each)
            return
        self.messages.append(message)
        if "method" not in message:
            if pending := self._pending.get(message.get("id")):
                pending.response = message
                pending.ended.set()
        elif "id" in message:
            self.questions.append(message)
            _in_background(self._answer, message)
        else:
            self.notifications.append(message)

    def _answer(self, question):
        try:
            if question["method"] not in self.handlers:
                raise RpcError(-32601, f"Method not found: {question['method']}")
            answer = {"result": self.handlers[question["method"]](question.get("params", {}))}
        except RpcError as error:
            answer = {"error": error.error}
        with contextlib.suppress(OSError, ValueError):  # the test may have closed the client by now
            self._transmit({"jsonrpc": "2.0", "id": question["id"], **answer})


class StdioClient(Client):
    """Starts `command` in a process group of its own, as an editor does.

    `stderr` is what it has written there so far, `noise` the lines of its stdout that were not JSON,
    and `stdout_closed` an event that is set once every process has let go of that pipe.
    """

    def __init__(self, command, *, env=None, cwd=None, handshake=True, **options):
        super().__init__(**options)
        self.noise = []
        self.stdout_closed = threading.Event()
        self._lock = threading.Lock()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [str(word) for word in command]
        self.process = subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **pipes)
        self._stderr_reader = _in_background(self._read_stderr)
        _in_background(self._read_stdout)
        if handshake:
            self.handshake()

    def write(self, data):
        """Write raw bytes or text. No newline is added; look for the answer in `messages`."""
        with self._lock:
            self.process.stdin.write(data.encode() if isinstance(data, str) else data)
            self.process.stdin.flush()

    def close(self):
        """End the server's input. It does not wait: use `.process.wait(timeout)`."""
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def kill(self, how="pid", sig=KILL):
        """Signal the server by "pid", "group" or "tree". Its stdin stays open until `close()`."""
        if how == "group":
            os.killpg(self.process.pid, sig)
        else:
            root = psutil.Process(self.process.pid)
            for process in {"pid": [root], "tree": [*root.children(recursive=True), root]}[how]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(sig)
        if sig == KILL:
            self.process.wait(TIMEOUT)

    def _transmit(self, message, pending=None, headers=None):
        if pending and self.stdout_closed.is_set():
            pending.ended.set()
        try:
            self.write(json.dumps(message) + "\n")
        except BrokenPipeError:
            self._stderr_reader.join(1)
            raise BrokenPipeError(f"The server closed its input. {self.stderr[-3000:]}") from None

    def _read_stdout(self):
        with self.process.stdout as lines:
            for line in lines:
                try:
                    message = json.loads(line)
                except ValueError:
                    self.noise.append(line)
                else:
                    self._receive(message)
        self._stderr_reader.join(0.2)  # so that a failure can quote the server's last words
        self.stdout_closed.set()
        for pending in list(self._pending.values()):
            pending.ended.set()

    def _read_stderr(self):
        with self.process.stderr as lines:
            for line in lines:
                self.stderr += line.decode(errors="replace")


class HttpClient(Client):
    """Streamable HTTP, with a connection for each request. `headers` go on all of them.

    A legacy client keeps its `session_id`, and opens the GET stream unless `listen=False`. A modern
    one mirrors `x-mcp-header` arguments of the tools that `tools()` has seen.
    """

    def __init__(self, url, *, headers=None, handshake=True, listen=True, **options):
        super().__init__(**options)
        self.url, self.headers, self.session_id = url, dict(headers or {}), None
        self._schemas = {}
        self._listening = Pending(self, "GET")
        if handshake:
            self.handshake()
            if listen and not self.modern:
                self.listen()

    def listen(self):
        """Open the session's own stream, and return its HTTP status."""
        self._listening = Pending(self, "GET")
        self._read_later(self._open("GET", None, {}), self._listening)
        eventually(lambda: self._listening.status or self._listening.ended.is_set(), interval=0.002)
        return self._listening.status

    def wait_for_stream_end(self, timeout=TIMEOUT):
        """Until the server has ended the session's own stream."""
        assert self._listening.ended.wait(timeout), f"The stream is still open after {timeout} s."

    def tools(self):
        tools = super().tools()
        self._schemas = {tool["name"]: tool.get("inputSchema") for tool in tools}
        return tools

    def write(self, body, headers=None, method="POST"):
        """Send raw bytes or text, and return the response, with `.status`, `.headers` and `.body`.

        A header whose value is None is left out.
        """
        body = body.encode() if isinstance(body, str) else body
        with contextlib.closing(self._open(method, body, headers or {})) as connection:
            connection.sock.settimeout(TIMEOUT)
            response = connection.getresponse()
            response.body = response.read()
        return response

    def drop(self):
        """Close every connection without a word, as a client that dies does."""
        for pending in (self._listening, *self._pending.values()):
            if pending.socket:
                pending.drop()

    def close(self):
        """Close every connection, and end the session."""
        self.drop()
        if self.session_id:
            with contextlib.suppress(OSError, http.client.HTTPException):
                self.write(None, method="DELETE")
            self.session_id = None

    def _open(self, method, body, extra):
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        if self.modern or (self.introduction and self.revision >= "2025-06-18"):
            headers["mcp-protocol-version"] = self.revision
        headers["mcp-session-id"] = self.session_id
        headers |= {name.lower(): value for name, value in (*self.headers.items(), *extra.items())}
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.request(
            method,
            url._replace(scheme="", netloc="").geturl(),
            body,
            {k: v for k, v in headers.items() if v is not None},
        )
        return connection

    def _transmit(self, message, pending=None, headers=None):
        routing = {}
        if self.modern and "method" in message:
            params = message.get("params", {})
            routing["mcp-method"] = message["method"]
            if (key := protocol.NAMED_BY.get(message["method"])) in params:
                routing["mcp-name"] = params[key]
            if message["method"] == "tools/call":
                schema = self._schemas.get(str(params.get("name")))
                routing.update(protocol.mirrored(schema, params.get("arguments")))
        headers = {name: protocol.encode_header(value) for name, value in routing.items()} | (headers or {})
        if pending:
            self._read_later(self._open("POST", json.dumps(message).encode(), headers), pending)
        else:
            self.write(json.dumps(message), headers)

    def _read_later(self, connection, pending):
        pending.socket = connection.sock
        _in_background(self._read, connection, pending)

    def _read(self, connection, pending):
        with (
            contextlib.closing(connection),
            contextlib.suppress(OSError, ValueError, http.client.HTTPException),
        ):
            response = connection.getresponse()
            pending.status, pending.headers = response.status, response.headers
            self.session_id = self.session_id or response.headers.get("mcp-session-id")
            if response.headers.get_content_type() == "text/event-stream":
                data = []
                for line in response:
                    if line.startswith(b"data:"):
                        data.append(line[5:].strip())
                    elif not line.strip() and any(data):
                        self._receive(json.loads(b"\n".join(data)))
                        data = []
            elif isinstance(message := json.loads(response.read()), dict):
                self.messages.append(message)
                pending.response = message
        pending.ended.set()


class SseClient(HttpClient):
    """The transport of 2024-11-05, where one stream carries every response."""

    def __init__(self, base, **options):
        super().__init__(f"{base}/sse", revision="2024-11-05", handshake=False, **options)
        stream = self._open("GET", None, {})
        self._listening.socket = stream.sock
        lines = (line[5:].strip() for line in stream.getresponse() if line.startswith(b"data:"))
        self.url = urljoin(self.url, next(lines).decode())
        _in_background(self._read_events, lines)
        self.handshake()

    def _read_events(self, lines):
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            for line in lines:
                self._receive(json.loads(line))
        self._listening.ended.set()

    def _transmit(self, message, pending=None, headers=None):
        assert self.write(json.dumps(message)).status == 202


def answer_in(response):
    """The last message in what `HttpClient.write` returned, be that a JSON body or a stream."""
    if response.headers.get_content_type() == "text/event-stream":
        return json.loads(response.body.rpartition(b"\ndata: ")[2])
    return json.loads(response.body)


def stall(client):
    """The client stops reading at its next message, until the event that this returns is set."""
    resumed, receive = threading.Event(), client._receive
    client._receive = lambda message: (resumed.wait(), receive(message))
    return resumed
