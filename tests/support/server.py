"""An MCP server of either era that uses no SDK: a thread for each request, and plain dicts.

A subclass lists what it offers and answers method `a/b` in `on_a_b(request)`. This module knows the
handshakes, paging, subscriptions, cancellation and questions; `transports.py` moves the bytes.
"""

import hashlib
import itertools
import json
import queue
import threading

from tests.support import protocol
from tests.support.protocol import LEGACY, MODERN, RpcError, notification

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
LEGACY_ONLY = {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
LEGACY_ONLY |= {"tasks/result", "tasks/list"}
MODERN_ONLY = {"server/discover", "subscriptions/listen", "tasks/update"}
CACHEABLE = {"server/discover", "tools/list", "prompts/list", "resources/list", "resources/read"}
CACHEABLE |= {"resources/templates/list"}
CHANGES = {f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")}


class Cancelled(Exception):
    """The request ends with no answer."""


class Answer(Exception):
    """Answer with exactly this `result` or `error`."""

    def __init__(self, **answer):
        self.answer = answer


class Connection:
    """One client: a pair of pipes, an HTTP session, or a single modern HTTP request."""

    def __init__(self, send):
        self.send = send
        self.initialized = False
        self.capabilities = {}
        self.log_level = "debug"
        self.subscribed = set()
        self.requests = {}
        self.questions = {}


class Request:
    _question_ids = itertools.count(1)

    def __init__(self, message, connection, send, headers):
        self.id, self.method = message["id"], message["method"]
        self.params = message.get("params") or {}
        self.arguments = self.params.get("arguments") or {}
        self.meta = self.params.get("_meta") or {}
        self.connection, self.send, self.headers = connection, send, headers
        self.modern = protocol.VERSION in self.meta or headers.get("mcp-protocol-version") == MODERN
        declared = self.meta.get(protocol.CAPABILITIES) if self.modern else connection.capabilities
        self.capabilities = declared or {}
        self.cancelled = threading.Event()
        self.answers_late = False
        self.keeps_state = True
        self.fault = None
        self._replies = {}

    def sleep(self, seconds):
        if self.cancelled.wait(seconds):
            raise Cancelled

    def progress(self, progress, total):
        if "progressToken" in self.meta:
            params = {"progressToken": self.meta["progressToken"], "progress": progress, "total": total}
            self.send(notification("notifications/progress", params))

    def log(self, params):
        level = self.meta.get(protocol.LOG_LEVEL) if self.modern else self.connection.log_level
        if level and LEVELS.index(params.get("level", "info")) >= LEVELS.index(level):
            self.send(notification("notifications/message", params))

    def ask(self, **questions):
        """Put `{"method", "params"}` questions to the client, and return its results by key.

        A modern request ends here with `input_required`. Its handler runs again from the top with the
        replies so far, which travel in `requestState`, so any process can continue it.
        """
        if not self.modern:
            return {key: self._ask_now(question) for key, question in questions.items()}
        known = _unseal(self.params["requestState"]) if "requestState" in self.params else {}
        given = self.params.get("inputResponses")
        known = {**(given if isinstance(given, dict) else {}), **known}
        self._replies |= {key: known[key] for key in questions if isinstance(known.get(key), dict)}
        if missing := {key: question for key, question in questions.items() if key not in self._replies}:
            state = {"requestState": _seal(self._replies)} if self.keeps_state else {}
            raise Answer(result={"resultType": "input_required", "inputRequests": missing, **state})
        return {key: self._replies[key] for key in questions}

    def _ask_now(self, question):
        question_id = f"q{next(self._question_ids)}"
        inbox = self.connection.questions[question_id] = queue.SimpleQueue()
        self.send({"jsonrpc": "2.0", "id": question_id, **question})
        while inbox.empty():
            self.sleep(0.005)
        reply = inbox.get()
        if "error" in reply:
            raise Answer(result=protocol.text(f"The client refused: {json.dumps(reply['error'])}", isError=True))
        return reply["result"]


def _seal(replies):
    body = json.dumps(replies).encode().hex()
    return f"{body}.{hashlib.sha256(body.encode()).hexdigest()[:16]}"


def _unseal(state):
    try:
        replies = json.loads(bytes.fromhex(state.partition(".")[0]))
        if _seal(replies) == state:
            return replies
    except (ValueError, AttributeError):
        pass
    raise RpcError(-32602, "This requestState was altered, or is not ours")


class Server:
    info = {"name": "test-server", "version": "1.0.0"}
    instructions = None
    tools = resources = templates = prompts = ()

    def __init__(self, era="legacy", page_size=None, tasks=False):
        self.era, self.page_size, self.has_tasks = era, page_size, tasks
        self.mute = False
        self.sessions = {}
        self.connections = set()
        self.listeners = set()

    def heard(self, message, headers):
        """Called with each request and notification, in order of arrival."""

    def heard_cancel(self, request, reason):
        """Called when a request in flight is cancelled."""

    def receive(self, message, connection, send=None, headers=None):
        """Take one message. A request is answered from a thread of its own, and returned."""
        if "method" not in message:
            if inbox := connection.questions.pop(message.get("id"), None):
                inbox.put(message)
            return None
        self.heard(message, headers or {})
        if "id" in message:
            request = Request(message, connection, send or connection.send, headers or {})
            connection.requests[request.id] = request
            if not self.mute:
                threading.Thread(target=self._answer, args=(request,), daemon=True).start()
            return request
        params = message.get("params") or {}
        request = connection.requests.get(params.get("requestId"))
        if request and message["method"] == "notifications/cancelled":
            self.cancel(request, params.get("reason"))
        return None

    def cancel(self, request, reason):
        self.heard_cancel(request, reason)
        request.cancelled.set()

    def announce(self, method, params=None):
        """Send a notification that belongs to no request to everyone who should have it."""
        params = params or {}
        updated = method == "notifications/resources/updated"
        for connection in list(self.connections):
            if not updated or params.get("uri") in connection.subscribed:
                connection.send(notification(method, params))
        for listener in list(self.listeners):
            wanted = listener.params["notifications"]
            if wanted.get(CHANGES.get(method)) or (
                updated and params.get("uri") in wanted.get("resourceSubscriptions", ())
            ):
                meta = {**params.get("_meta", {}), protocol.SUBSCRIPTION: listener.id}
                listener.send(notification(method, {**params, "_meta": meta}))

    def _answer(self, request):
        try:
            result = self._handler(request)(request)
            if request.modern:
                hints = {"ttlMs": 0, "cacheScope": "private"} if request.method in CACHEABLE else {}
                result = {"resultType": "complete", **hints, **result}
            answer = {"result": result}
        except Answer as early:
            answer = early.answer
        except RpcError as error:
            answer = {"error": error.error}
        except Cancelled:
            answer = None
        except Exception as error:
            answer = {"error": {"code": -32603, "message": f"The test server failed: {error!r}"}}
        request.connection.requests.pop(request.id, None)
        if answer is not None and (request.answers_late or not request.cancelled.is_set()):
            request.send({"jsonrpc": "2.0", "id": request.id, **answer})
        else:
            request.send(None)

    def _handler(self, request):
        if self.era == "legacy":
            request.modern = False
        elif request.modern or (self.era == "modern" and request.method != "initialize"):
            request.modern = True
            if protocol.VERSION not in request.meta or protocol.CAPABILITIES not in request.meta:
                raise RpcError(-32602, "_meta must carry the protocol version and the client's capabilities")
            if request.meta[protocol.VERSION] != MODERN:
                raise self._unsupported(request.meta[protocol.VERSION])
        elif self.era == "modern":
            raise self._unsupported(request.params.get("protocolVersion"))
        handler = getattr(self, "on_" + request.method.replace("/", "_").lower(), None)
        absent = request.method.startswith("tasks/") and not self.has_tasks
        if not handler or absent or request.method in (LEGACY_ONLY if request.modern else MODERN_ONLY):
            raise RpcError(-32601, f"Method not found: {request.method}")
        if not (request.modern or request.connection.initialized or request.method in ("initialize", "ping")):
            raise RpcError(-32600, "Send initialize first")
        return handler

    def _unsupported(self, version):
        return RpcError(-32022, "Unsupported protocol version", {"supported": [MODERN], "requested": version})

    def introduction(self, modern):
        capabilities = {
            "tools": {"listChanged": True},
            "prompts": {"listChanged": True},
            "resources": {"listChanged": True, "subscribe": True},
            "completions": {},
            "logging": {},
        }
        if self.has_tasks and modern:
            capabilities["extensions"] = {protocol.TASKS: {}}
        elif self.has_tasks:
            capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
        return {"capabilities": capabilities} | ({"instructions": self.instructions} if self.instructions else {})

    def _page(self, request, key, items):
        start = int(request.params.get("cursor") or 0)
        end = start + (self.page_size or len(items))
        return {key: list(items[start:end])} | ({"nextCursor": str(end)} if end < len(items) else {})

    def on_initialize(self, request):
        request.connection.initialized = True
        request.connection.capabilities = request.params.get("capabilities", {})
        self.connections.add(request.connection)
        asked = request.params.get("protocolVersion")
        version = asked if asked in LEGACY else LEGACY[0]
        return {"protocolVersion": version, "serverInfo": self.info, **self.introduction(modern=False)}

    def on_server_discover(self, request):
        meta = {protocol.SERVER_INFO: self.info}
        return {"supportedVersions": [MODERN], "_meta": meta, **self.introduction(modern=True)}

    def on_ping(self, request):
        return {}

    def on_logging_setlevel(self, request):
        request.connection.log_level = request.params["level"]
        return {}

    def on_tools_list(self, request):
        return self._page(request, "tools", self.tools)

    def on_prompts_list(self, request):
        return self._page(request, "prompts", self.prompts)

    def on_resources_list(self, request):
        return self._page(request, "resources", self.resources)

    def on_resources_templates_list(self, request):
        return self._page(request, "resourceTemplates", self.templates)

    def on_resources_subscribe(self, request):
        request.connection.subscribed.add(request.params["uri"])
        return {}

    def on_resources_unsubscribe(self, request):
        request.connection.subscribed.discard(request.params["uri"])
        return {}

    def on_subscriptions_listen(self, request):
        params = {
            "notifications": request.params["notifications"],
            "_meta": {protocol.SUBSCRIPTION: request.id},
        }
        self.listeners.add(request)
        request.send(notification("notifications/subscriptions/acknowledged", params))
        request.cancelled.wait()
        self.listeners.discard(request)
        raise Cancelled


def no_such_resource(request):
    uri = request.params.get("uri")
    return RpcError(-32602 if request.modern else -32002, f"Resource not found: {uri}", {"uri": uri})
