"""One JSON-RPC conversation with an upstream, whatever carries it.

It writes requests, and reads each frame that comes back as an answer, a notification or a question. A transport
moves the bytes, and says of each request whether it was `maybe_taken`: that alone separates `NotTaken` from
`AnswerLost`. When the connection ends, every request has its outcome and every task of the connection is cancelled.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.footprint import footprint
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.upstream.contract import (
    AnswerLost,
    AnswerUnusable,
    Listener,
    NotTaken,
    Peer,
    Quote,
    UpstreamError,
)
from mcp_durable.upstream.pending import PendingRequests, UpstreamRequest, task_id_of
from mcp_durable.upstream.routing import MessageRouter
from mcp_durable.wire import lines, messages, revisions
from mcp_durable.wire.messages import Limits, RequestId, RpcError

logger = logging.getLogger(__name__)

_MOST_IN_A_BATCH = 1000
_WAIT_FOR_BETTER = 3.0
"""How long the real answer has to come, after something that may have stood for it."""


class UpstreamConnection(ABC):
    def __init__(self, tasks: TaskGroup, entry: ServerEntry, limits: Limits) -> None:
        self.entry = entry
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.tasks = Subtasks(tasks, self.task_failed)
        self.pending = PendingRequests(self._finished)
        self.router = MessageRouter(self.pending, self.tasks, self.post, limits)
        self.peer: Peer | None = None
        self.client_grace = 0.0
        """The seconds that its client would give a process of its own before each signal, where that is known."""
        self.usable = True
        self.ended: asyncio.Future[str] = self.loop.create_future()
        """Says why, once every request has its outcome."""
        self._last_words = Quote()
        self._last_id = 0
        self._notified_after: int | None = None
        """The id that our last notification followed, until a later request is answered."""

    # What a transport provides

    @abstractmethod
    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        """Put a request on its way, and set `request.maybe_taken` before its first byte goes."""

    @abstractmethod
    def post(self, message: JsonObject) -> None:
        """Send a notification or a response, as far as that is possible."""

    @abstractmethod
    async def close(self) -> None:
        """End the connection and free all that it holds. Safe to call again, also after it was cancelled."""

    @abstractmethod
    def finished(self, request: UpstreamRequest) -> None:
        """The request has its outcome: free what the transport holds for it."""

    @abstractmethod
    async def established(self, peer: Peer) -> None:
        """Finish the handshake, and set `self.peer`."""

    async def open(self) -> None:  # noqa: B027
        """Whatever must happen before the handshake."""

    def frame_of(self, message: JsonObject) -> bytes:
        return jsontext.encode(message)

    def send_cancel(self, request: UpstreamRequest, reason: str) -> None:
        self.post(messages.notification("notifications/cancelled", {"requestId": request.id, "reason": reason}))

    def noise(self, frame: bytes) -> None:
        logger.debug("%s", self.describe(f"sent {len(frame)} bytes that are not JSON-RPC"))

    def last_output(self) -> Quote:
        """Whatever may help a user to see why the upstream failed."""
        return Quote()

    # Requests

    def send(
        self,
        method: str,
        params: JsonObject,
        listener: Listener | None = None,
        input_schema: JsonObject | None = None,
        owner: str = "",
    ) -> UpstreamRequest:
        request = UpstreamRequest(self, self.next_id(), method, listener, owner)
        self.pending.add(request)
        meta = params.get("_meta")
        if isinstance(meta, dict) and meta.get("progressToken") is not None:
            # Two clients may choose the same token, so the upstream is given one of ours.
            request.progress_token = meta["progressToken"]
            params = {**params, "_meta": {**meta, "progressToken": request.id}}
        if method.startswith("tasks/"):  # in any other request a caller chose the id, and it may be another's
            request.task_id = task_id_of(params)
        if not self.usable:
            self.pending.fail(request, self.why_ended())
            return request
        if owner:
            self.router.owners.add(owner)
        try:
            frame = self.frame_of(messages.request(request.id, method, params))
        except (TypeError, ValueError, RecursionError) as error:
            self.give_up(request, f"was not sent the request, which cannot be written as JSON: {error}")
        else:
            self.transmit(request, frame, params, input_schema)
        return request

    def next_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def note_notification(self) -> None:
        """A transport calls this for each one that it sends. Some servers answer it, with an error that has no id."""
        self._notified_after = self._last_id

    @property
    def busy(self) -> bool:
        return any(request.method != revisions.LISTEN for request in self.pending)

    def describe(self, predicate: str) -> str:
        """A sentence about this server, with its secrets blanked."""
        return f"Server {printable(self.entry.name)} {printable(redacted(predicate, self.entry.blanked))}."

    def quote(self, sentence: str, request: UpstreamRequest | None = None, log: str = "") -> Quote:
        """The server's words in reply to that request, or with none, about whatever it has been sent."""
        sentence = printable(redacted(sentence, self.entry.blanked))
        if request and request.owner:
            return Quote(sentence, request.owner, of_request=True)
        return Quote(sentence, self.router.owners.common, log=log)

    def give_up(self, request: UpstreamRequest, predicate: str) -> None:
        self.pending.fail(request, _no_answer(request, self.describe(predicate)))

    def give_up_unusable(self, request: UpstreamRequest, predicate: str) -> None:
        """For an answer that came. One that a dying server cut short is merely lost."""
        if self.usable and request.maybe_taken:
            self.pending.fail(request, AnswerUnusable(self.describe(predicate)))
        else:
            self.give_up(request, predicate)

    def give_up_unreadable(self, request: UpstreamRequest, fault: str) -> None:
        self.give_up_unusable(request, f"sent an answer that cannot be read. {fault}".rstrip(". "))

    def give_up_soon(self, request: UpstreamRequest, error: AnswerUnusable) -> None:
        """Unless its answer still comes."""

        async def wait() -> None:
            await asyncio.wait([request.answer], timeout=_WAIT_FOR_BETTER)
            self.pending.fail(request, error)

        if not request.in_doubt:
            request.in_doubt = True
            self.tasks.start(wait)

    def _finished(self, request: UpstreamRequest) -> None:
        if request.owner and request.maybe_taken and _went_unanswered(request):
            self.router.note_unreported_work(request.owner)
        self.finished(request)

    # The end

    def end(self, why: str, quote: Quote | None = None, *, stopped: bool = False) -> None:
        """No answer will come any more."""
        self.usable = False
        last_words = quote or Quote()
        self.pending.fail_all(lambda request: _no_answer(request, why, stopped=stopped).quoting(last_words))
        self.tasks.cancel()
        if not self.ended.done():
            self._last_words = last_words
            self.ended.set_result(why)

    def why_ended(self) -> NotTaken:
        why = self.ended.result() if self.ended.done() else self.describe("ended")
        return NotTaken(why).quoting(self._last_words)

    def task_failed(self, error: Exception) -> None:
        why = self.describe("was disconnected after an internal error")
        logger.error("%s", why, exc_info=error)
        self.end(why)

    async def wait_for_tasks(self) -> None:
        """A listener that is slow to take its cancellation does not hold up a restart. The task group still has it."""
        with anyio.move_on_after(0.2):
            await self.tasks.wait()

    # What the upstream says

    def receive(self, frame: bytes, origin: UpstreamRequest | None = None) -> None:
        """`origin` is the request on whose own stream the frame arrived."""
        try:
            value = messages.parse(frame, self.limits)
        except RpcError as error:
            self._receive_unreadable(error, lines.salvage(frame), frame, origin)
            return
        batch = value if isinstance(value, list) else (value,)
        if len(batch) > _MOST_IN_A_BATCH:
            self.noise(frame)
            return
        noisy = False
        for message in batch:
            if not isinstance(message, dict):
                noisy = True
                break
            method = message.get("method")
            if not isinstance(method, str):
                noisy |= not self._receive_answer(message, origin)
            elif (question_id := _question_id(message.get("id"))) is not None:
                size = footprint(jsontext.encode(message)).memory
                self.router.question(question_id, method, object_at(message, "params"), origin, size)
            elif method == "notifications/cancelled":
                self._receive_cancel(object_at(message, "params").get("requestId"))
            else:
                self.router.notification(method, object_at(message, "params"), origin)
        if noisy:
            self.noise(frame)

    def oversized(self, size: int, head: bytes, tail: bytes, origin: UpstreamRequest | None = None) -> None:
        error = messages.too_large(size, self.limits)
        logger.warning("%s", self.describe(f"sent a message that was dropped. {error}".rstrip(".")))
        self._receive_unreadable(error, lines.salvage(head, tail), b"", origin)

    def _receive_answer(self, message: JsonObject, origin: UpstreamRequest | None) -> bool:
        """False if it is noise, which a user may want to see."""
        named, error = message.get("id"), message.get("error")
        request = self.pending.find(named)
        if isinstance(error, dict) and origin and origin.open and messages.number_in(named) is None:
            request = origin  # the response that it came in says whose it is
        if request is None or not request.maybe_taken:
            # A line of a log may be JSON too, and have an "error" in it.
            if named is None and origin is None and isinstance(error, dict) and message.keys() & {"jsonrpc", "id"}:
                self._receive_nameless_error(error)
            return named is not None and "jsonrpc" in message
        if self._notified_after is not None and request.id > self._notified_after:
            self._notified_after = None
        if messages.is_cut_off(message):  # another mcp-durable, whose call goes on
            self.give_up(request, "stopped waiting for the call, because our token ended")
        elif isinstance(error, dict):
            self.pending.resolve(request, {"error": error})
        elif error is None and "result" in message:
            self.pending.resolve(request, {"result": message["result"]})
        elif "jsonrpc" in message:
            self.give_up_unusable(request, "answered with neither a result nor a JSON-RPC error")
        else:
            return False
        return True

    def _receive_unreadable(
        self, error: RpcError, seen: JsonObject, frame: bytes, origin: UpstreamRequest | None
    ) -> None:
        """`seen` has the members that could still be made out."""
        if "method" in seen:
            if messages.is_request_id(seen.get("id")):
                self.post(messages.response(seen["id"], {"error": error.error}))
            return
        request = self.pending.find(seen.get("id"))
        # A line of a log may be JSON too, and have an "error" in it.
        surely_an_answer = "result" in seen or ("error" in seen and "jsonrpc" in seen)
        if origin and origin.may_be_cut_short and error.code == messages.PARSE_ERROR:
            self.give_up(origin, f"sent an answer that cannot be read. {error}".rstrip("."))
        elif request and request.maybe_taken and seen.keys() & {"result", "error", "jsonrpc"}:
            self.give_up_unreadable(request, str(error))
        elif seen.get("id") is None and surely_an_answer:
            self._receive_nameless_answer(str(error), origin)
        elif origin:
            origin.unreadable = str(error)
        elif frame:
            self.noise(frame)

    def _receive_nameless_answer(self, fault: str, origin: UpstreamRequest | None) -> None:
        if origin is None:
            self.pending.note_nameless_answer(partial(self.give_up_unreadable, fault=fault))
        else:
            self.give_up_unreadable(origin, fault)

    def _receive_nameless_error(self, error: JsonObject) -> None:
        """Nothing proves which request it is about, so it is no answer. But that request must not wait for ever."""
        if self._notified_after is not None and error.get("code") != messages.PARSE_ERROR:
            self._notified_after = None
            return
        said = redacted(str(error.get("message")), self.entry.blanked)[:300].rstrip(".")
        quote = self.quote(f"It said: {said}.")
        why = self.describe("sent an error that names no request, and no answer")
        self.pending.note_nameless_answer(lambda each: self.give_up_soon(each, AnswerUnusable(why).quoting(quote)))

    def _receive_cancel(self, request_id: object) -> None:
        """An upstream cancels a question of its own, or a subscription of ours."""
        number = messages.number_in(request_id)
        spellings = [request_id] if number is None else [request_id, number, str(number)]
        if any(map(self.router.withdraw_question, spellings)):
            return
        request = self.pending.find(request_id)
        if request and request.method == revisions.LISTEN:
            self.give_up(request, "ended the subscription")


def _question_id(value: object) -> RequestId | None:
    return value if isinstance(value, str) else messages.number_in(value)


def _went_unanswered(request: UpstreamRequest) -> bool:
    return request.answer.cancelled() or type(request.answer.exception()) is AnswerLost


def _no_answer(request: UpstreamRequest, why: str, *, stopped: bool = False) -> UpstreamError:
    if request.maybe_taken:
        return AnswerLost(why, stopped=stopped)
    return NotTaken(why)
