"""Reading each frame that an upstream sends, as an answer, a notification, a question or noise.

It knows which request an answer is for, however it is spoilt, and leaves the other messages to the router. Only a
response that the upstream wrote for a request is taken as its answer.
"""

import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp_durable.core import jsontext
from mcp_durable.core.footprint import footprint
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import redacted
from mcp_durable.core.slices import LARGE, Steps
from mcp_durable.upstream.contract import AnswerUnusable
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.wire import lines, messages, revisions
from mcp_durable.wire.large.turns import InOrder
from mcp_durable.wire.messages import RequestId, RpcError

if TYPE_CHECKING:
    from mcp_durable.upstream.connection import UpstreamConnection

logger = logging.getLogger(__name__)

_MOST_IN_A_BATCH = 1000


class FrameReader:
    def __init__(self, connection: "UpstreamConnection") -> None:
        self._connection = connection
        self._pending = connection.pending
        self._router = connection.router
        self._limits = connection.limits
        self._notified_after: int | None = None
        """The id that our last notification followed, until a later request is answered."""

    def note_notification(self) -> None:
        """A transport calls this for each one that it sends. Some servers answer it, with an error that has no id."""
        self._notified_after = self._connection.last_id

    def receive(self, frame: bytes, origin: UpstreamRequest | None = None) -> None:
        """`origin` is the request on whose own stream the frame arrived."""
        try:
            value = messages.parse(frame, self._limits)
        except RpcError as error:
            self._receive_unreadable(error, lines.salvage(frame), frame, origin)
        else:
            self._receive_parsed(value, frame, origin)

    def receive_in_order(self, in_order: InOrder, frame: bytes, origin: UpstreamRequest | None = None) -> None:
        """A large frame, and any that comes behind one, is left for its stream to catch up on."""
        if in_order.is_behind or len(frame) > LARGE:
            in_order.add(self.receive_in_steps(frame, origin))
        else:
            self.receive(frame, origin)

    def receive_in_steps(self, frame: bytes, origin: UpstreamRequest | None) -> Steps[None]:
        try:
            value = yield from messages.parse_in_steps(frame, self._limits)
        except RpcError as error:
            self._receive_unreadable(error, lines.salvage(frame), frame, origin)
        else:
            self._receive_parsed(value, frame, origin)

    def _receive_parsed(self, value: Any, frame: bytes, origin: UpstreamRequest | None) -> None:
        batch = value if isinstance(value, list) else (value,)
        if len(batch) > _MOST_IN_A_BATCH:
            self._connection.noise(frame)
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
                self._router.question(question_id, method, object_at(message, "params"), origin, size)
            elif method == "notifications/cancelled":
                self._receive_cancel(object_at(message, "params").get("requestId"))
            else:
                self._router.notification(method, object_at(message, "params"), origin)
        if noisy:
            self._connection.noise(frame)

    def oversized(
        self, in_order: InOrder, size: int, head: bytes, tail: bytes, origin: UpstreamRequest | None = None
    ) -> None:
        error = messages.too_large(size, self._limits)
        logger.warning("%s", self._connection.describe(f"sent a message that was dropped. {error}".rstrip(".")))
        in_order.call(self._receive_unreadable, error, lines.salvage(head, tail), b"", origin)

    def _receive_answer(self, message: JsonObject, origin: UpstreamRequest | None) -> bool:
        """False if it is noise, which a user may want to see."""
        named, error = message.get("id"), message.get("error")
        request = self._pending.find(named)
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
            self._connection.give_up(request, "stopped waiting for the call, because our token ended")
        elif isinstance(error, dict):
            self._pending.resolve(request, {"error": error})
        elif error is None and "result" in message:
            self._pending.resolve(request, {"result": message["result"]})
        elif "jsonrpc" in message:
            self._connection.give_up_unusable(request, "answered with neither a result nor a JSON-RPC error")
        else:
            return False
        return True

    def _receive_unreadable(
        self, error: RpcError, seen: JsonObject, frame: bytes, origin: UpstreamRequest | None
    ) -> None:
        """`seen` has the members that could still be made out."""
        if "method" in seen:
            if messages.is_request_id(seen.get("id")):
                self._connection.post(messages.response(seen["id"], {"error": error.error}))
            return
        request = self._pending.find(seen.get("id"))
        # A line of a log may be JSON too, and have an "error" in it.
        surely_an_answer = "result" in seen or ("error" in seen and "jsonrpc" in seen)
        if origin and origin.may_be_cut_short and error.code == messages.PARSE_ERROR:
            self._connection.give_up(origin, f"sent an answer that cannot be read. {error}".rstrip("."))
        elif request and request.maybe_taken and seen.keys() & {"result", "error", "jsonrpc"}:
            self._connection.give_up_unreadable(request, str(error))
        elif seen.get("id") is None and surely_an_answer:
            self._receive_nameless_answer(str(error), origin)
        elif origin:
            origin.unreadable = str(error)
        elif frame:
            self._connection.noise(frame)

    def _receive_nameless_answer(self, fault: str, origin: UpstreamRequest | None) -> None:
        if origin is None:
            self._pending.note_nameless_answer(partial(self._connection.give_up_unreadable, fault=fault))
        else:
            self._connection.give_up_unreadable(origin, fault)

    def _receive_nameless_error(self, error: JsonObject) -> None:
        """Nothing proves which request it is about, so it is no answer. But that request must not wait for ever."""
        if self._notified_after is not None and error.get("code") != messages.PARSE_ERROR:
            self._notified_after = None
            return
        said = redacted(str(error.get("message")), self._connection.entry.blanked)[:300].rstrip(".")
        quote = self._connection.quote(f"It said: {said}.")
        why = self._connection.describe("sent an error that names no request, and no answer")

        def conclude(request: UpstreamRequest) -> None:
            self._connection.give_up_soon(request, AnswerUnusable(why).quoting(quote))

        self._pending.note_nameless_answer(conclude)

    def _receive_cancel(self, request_id: object) -> None:
        """An upstream cancels a question of its own, or a subscription of ours."""
        number = messages.number_in(request_id)
        spellings = [request_id] if number is None else [request_id, number, str(number)]
        if any(map(self._router.withdraw_question, spellings)):
            return
        request = self._pending.find(request_id)
        if request and request.method == revisions.LISTEN:
            self._connection.give_up(request, "ended the subscription")


def _question_id(value: object) -> RequestId | None:
    return value if isinstance(value, str) else messages.number_in(value)
