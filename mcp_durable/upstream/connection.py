"""One JSON-RPC conversation with an upstream, whatever carries it.

This layer matches answers to requests and routes everything else. A transport moves the bytes, and says
of each request whether any of it has `left`: that alone separates `NotTaken` from `AnswerLost`.
"""

import asyncio
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable, redacted
from mcp_durable.upstream.contract import AnswerLost, Listener, NotTaken, Peer
from mcp_durable.wire import lines, messages, revisions
from mcp_durable.wire.messages import Limits, RequestId, RpcError

logger = logging.getLogger(__name__)

LISTEN = "subscriptions/listen"
LIST_CHANGES = tuple(f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources"))
_CHANGES = frozenset({*LIST_CHANGES, "notifications/resources/updated"})


def failed(error: DurableError, future: asyncio.Future[JsonObject]) -> None:
    if not future.done():
        future.set_exception(error)
        future.exception()  # a caller that has stopped listening is no fault


def tell(listener: Listener, method: str, params: JsonObject) -> None:
    """A listener's fault must not cost the connection, nor the messages behind this one."""
    try:
        listener.notified(method, params)
    except Exception:
        logger.exception("A listener failed on %s", printable(method))


class Unsent:
    """The exchange of a request that had nowhere to go."""

    def __init__(self, error: NotTaken) -> None:
        self.answer: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        failed(error, self.answer)

    def cancel(self, reason: str) -> None:
        """There is nobody to tell."""

    def close(self) -> None:
        """It holds nothing."""


class UpstreamRequest:
    """The exchange of a request on a connection."""

    def __init__(
        self, connection: "UpstreamConnection", request_id: int, method: str, listener: Listener | None
    ) -> None:
        self.answer: asyncio.Future[JsonObject] = connection.loop.create_future()
        self.id = request_id
        self.method = method
        self.listener = listener
        self.left = False
        """Some of it may have reached the upstream."""
        self.cancelled = False
        self.progress_token: object = None
        self.task_id: object = None
        self.questions = 0
        self._connection = connection

    @property
    def open(self) -> bool:
        return self.id in self._connection.pending

    def cancel(self, reason: str) -> None:
        if self.open and not self.cancelled:
            self.cancelled = True
            if self.left:
                self._connection.withdraw(self, reason)
            else:
                self._connection.lose(self, "was not sent the request, which was cancelled first")

    def close(self) -> None:
        if self.open:
            self._connection.lose(self, "had not answered when the request was given up")


class UpstreamConnection(ABC):
    def __init__(self, entry: ServerEntry, limits: Limits) -> None:
        self.entry = entry
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.listener: Listener | None = None
        """Hears what belongs to no request."""
        self.peer: Peer | None = None
        self.pending: dict[int, UpstreamRequest] = {}
        self.usable = True
        self.ended: asyncio.Future[str] = self.loop.create_future()
        """Says why, once every request has its outcome."""
        self._ids = itertools.count(1)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._questions: dict[RequestId, asyncio.Task[None]] = {}
        self._suspects: set[int] = set()
        self._unclaimed = 0

    # What a transport provides

    @abstractmethod
    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        """Put a request on its way, and set `request.left` before its first byte goes."""

    @abstractmethod
    def post(self, message: JsonObject) -> None:
        """Send a notification or a response, as far as that is possible."""

    @abstractmethod
    async def close(self) -> None:
        """End the connection and free all that it holds. Safe to call twice."""

    async def open(self) -> None:  # noqa: B027
        """Whatever must happen before the handshake."""

    async def established(self, peer: Peer) -> None:
        """Finish the handshake."""
        self.peer = peer
        if not peer.modern:
            self.post(messages.notification("notifications/initialized"))

    def withdraw(self, request: UpstreamRequest, reason: str) -> None:
        self.post(messages.notification("notifications/cancelled", {"requestId": request.id, "reason": reason}))

    def released(self, request: UpstreamRequest) -> None:  # noqa: B027
        """The request has its outcome."""

    def noise(self, frame: bytes) -> None:
        logger.debug("%s", self.sentence(f"sent {len(frame)} bytes that are not JSON-RPC"))

    def clues(self) -> str:
        """What else may help a user to see why the upstream failed."""
        return ""

    # Requests

    def send(
        self,
        method: str,
        params: JsonObject,
        listener: Listener | None = None,
        input_schema: JsonObject | None = None,
    ) -> UpstreamRequest:
        request = UpstreamRequest(self, next(self._ids), method, listener)
        self.pending[request.id] = request
        meta = params.get("_meta")
        if isinstance(meta, dict) and meta.get("progressToken") is not None:
            request.progress_token = meta["progressToken"]
            params = {**params, "_meta": {**meta, "progressToken": request.id}}
        request.task_id = _task_of(params)
        if not self.usable:
            self.fail(request, NotTaken(self.ended.result() if self.ended.done() else self.sentence("ended")))
            return request
        try:
            frame = jsontext.encode(messages.request(request.id, method, params))
        except (TypeError, ValueError, RecursionError) as error:
            self.lose(request, f"was not sent the request, which cannot be written as JSON: {error}")
        else:
            self.transmit(request, frame, params, input_schema)
        return request

    @property
    def busy(self) -> bool:
        return any(request.method != LISTEN for request in self.pending.values())

    def sentence(self, predicate: str) -> str:
        return f"Server {printable(self.entry.name)} {printable(redacted(predicate, self.entry.secrets))}."

    def lose(self, request: UpstreamRequest, predicate: str) -> None:
        why = self.sentence(predicate)
        self.fail(request, AnswerLost(why) if request.left else NotTaken(why))

    def fail(self, request: UpstreamRequest, error: DurableError) -> None:
        if self.pending.pop(request.id, None):
            failed(error, request.answer)
            if request.id in self._suspects:
                self._unclaimed -= 1  # the unreadable answer may have been this one's
            self._release(request)

    def _release(self, request: UpstreamRequest) -> None:
        self.released(request)
        if self._suspects:
            self._suspects.discard(request.id)
            self._convict()

    def end(self, why: str, *, stopped: bool = False) -> None:
        """No answer will come any more."""
        self.usable = False
        self._suspects.clear()
        for request in list(self.pending.values()):
            self.fail(request, AnswerLost(why, stopped=stopped) if request.left else NotTaken(why))
        self._questions.clear()
        for task in self._tasks:
            task.cancel()
        if not self.ended.done():
            self.ended.set_result(why)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """A task that ends with the connection."""
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def join(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.2)

    # What the upstream says

    def receive(self, frame: bytes, origin: UpstreamRequest | None = None) -> None:
        """`origin` is the request on whose own stream the frame arrived."""
        try:
            value = messages.parse(frame, self.limits)
        except RpcError as error:
            self._unreadable(error, lines.salvage(frame), frame, origin)
            return
        for message in value if isinstance(value, list) else (value,):
            if not isinstance(message, dict):
                self.noise(frame)
                return
            method = message.get("method")
            if not isinstance(method, str):
                self._answered(message, frame, origin)
            elif messages.is_request_id(message.get("id")):
                self._asked(message["id"], method, object_at(message, "params"), origin)
            else:
                self._notified(method, object_at(message, "params"), origin)

    def oversized(self, size: int, head: bytes, tail: bytes, origin: UpstreamRequest | None = None) -> None:
        error = messages.too_large(size, self.limits)
        logger.warning("%s", self.sentence(f"sent a message that was dropped. {error}".rstrip(".")))
        self._unreadable(error, lines.salvage(head, tail), b"", origin)

    def find(self, request_id: object) -> UpstreamRequest | None:
        if type(request_id) is int:
            return self.pending.get(request_id)
        # Some servers give a number back as text.
        if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) < 19:
            return self.pending.get(int(request_id))
        return None

    def _answered(self, message: JsonObject, frame: bytes, origin: UpstreamRequest | None) -> None:
        request, error = self.find(message.get("id")), message.get("error")
        if request is None or not request.left:
            if message.get("id") is None and object_at(error).get("code") == messages.PARSE_ERROR:
                self._suspect(origin)
            if message.get("id") is None or "jsonrpc" not in message:
                self.noise(frame)
        elif isinstance(error, dict) or (error is None and "result" in message):
            del self.pending[request.id]
            if not request.answer.done():
                request.answer.set_result({"result": message["result"]} if error is None else {"error": error})
            self._release(request)
        elif "jsonrpc" in message:
            self.lose(request, "answered with neither a result nor a JSON-RPC error")
        else:
            self.noise(frame)

    def _unreadable(self, error: RpcError, seen: JsonObject, frame: bytes, origin: UpstreamRequest | None) -> None:
        answers = "result" in seen or "error" in seen
        predicate = f"sent an answer that cannot be read. {error}".rstrip(".")
        if "method" in seen:
            if messages.is_request_id(seen.get("id")):
                self.post(messages.response(seen["id"], {"error": error.error}))
        elif (request := self.find(seen.get("id"))) and request.left and (answers or "jsonrpc" in seen):
            self.lose(request, predicate)
        elif seen.get("id") is None and ("result" in seen or (answers and "jsonrpc" in seen)):
            self._suspect(origin)
        elif frame:
            self.noise(frame)

    def _suspect(self, origin: UpstreamRequest | None) -> None:
        """An answer came that names no request. It belongs to whichever is left when the rest have theirs."""
        if origin is not None:
            self.lose(origin, "sent an answer that cannot be read")
            return
        self._unclaimed += 1
        self._suspects.update(key for key, each in self.pending.items() if each.left and each.method != LISTEN)
        self._convict()

    def _convict(self) -> None:
        if 0 < self._unclaimed < len(self._suspects):
            return
        guilty = [self.pending[key] for key in self._suspects] if self._unclaimed > 0 else []
        self._suspects, self._unclaimed = set(), 0
        for request in guilty:
            self.lose(request, "sent an answer that cannot be read")

    def _owner(self, params: JsonObject, origin: UpstreamRequest | None) -> UpstreamRequest | None:
        """The request that a message with no request id most plausibly belongs to."""
        if origin is not None:
            return origin if origin.listener and origin.open and origin.method != LISTEN else None
        task_id = _task_of(params)
        heard = [each for each in self.pending.values() if each.listener and each.left and each.method != LISTEN]
        heard = [each for each in heard if task_id is not None and each.task_id == task_id] or heard
        if len(heard) == 1:
            return heard[0]
        return next((each for each in reversed(heard) if not each.questions and not each.cancelled), None)

    def _notified(self, method: str, params: JsonObject, origin: UpstreamRequest | None) -> None:
        listener = None
        if method == "notifications/progress":
            request = self.find(params.get("progressToken"))
            if request and request.progress_token is not None:
                listener, params = request.listener, {**params, "progressToken": request.progress_token}
        elif method in _CHANGES:
            listener, params = self.listener, _without_subscription(params)
        elif method == "notifications/subscriptions/acknowledged":
            request = self.find(object_at(params, "_meta").get(revisions.SUBSCRIPTION_ID)) or origin
            listener = request.listener if request else None
        elif method == "notifications/cancelled":
            self._withdrawn(params.get("requestId"))
        else:
            request = self._owner(params, origin)
            listener = request.listener if request else self.listener
        if listener is not None:
            tell(listener, method, params)

    def _withdrawn(self, request_id: Any) -> None:
        if messages.is_request_id(request_id) and request_id in self._questions:
            self._questions.pop(request_id).cancel()
        elif (request := self.find(request_id)) and request.method == LISTEN:
            self.lose(request, "ended the subscription")

    def _asked(self, question_id: RequestId, method: str, params: JsonObject, origin: UpstreamRequest | None) -> None:
        if method == "ping":
            self.post(messages.response(question_id, {"result": {}}))
            return
        request = self._owner(params, origin)
        listener = request.listener if request else self.listener
        task = self._questions[question_id] = self.spawn(_put(listener, method, params))
        if request:
            request.questions += 1

        def reply(done: asyncio.Task[Any]) -> None:
            if request:
                request.questions -= 1
            if self._questions.get(question_id) is done:
                del self._questions[question_id]
                gone = {"error": RpcError(messages.INTERNAL_ERROR, "The client went away.").error}
                self.post(messages.response(question_id, gone if done.cancelled() else done.result()))

        task.add_done_callback(reply)

    def forget_questions(self) -> None:
        questions, self._questions = self._questions, {}
        for task in questions.values():
            task.cancel()


async def _put(listener: Listener | None, method: str, params: JsonObject) -> JsonObject:
    try:
        if listener is None:
            raise RpcError(messages.METHOD_NOT_FOUND, "No client is connected yet.")
        return await listener.asked(method, params)
    except RpcError as error:
        return {"error": error.error}
    except Exception:
        logger.exception("A listener failed on %s", printable(method))
        return {"error": RpcError(messages.INTERNAL_ERROR, "The client could not be asked.").error}


def _task_of(params: JsonObject) -> object:
    return params.get("taskId") or object_at(params, "_meta", revisions.RELATED_TASK).get("taskId")


def _without_subscription(params: JsonObject) -> JsonObject:
    meta = object_at(params, "_meta")
    if revisions.SUBSCRIPTION_ID not in meta:
        return params
    meta = {key: value for key, value in meta.items() if key != revisions.SUBSCRIPTION_ID}
    return {key: value for key, value in {**params, "_meta": meta}.items() if meta or key != "_meta"}
