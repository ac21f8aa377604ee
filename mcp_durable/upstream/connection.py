"""One JSON-RPC conversation with an upstream, whatever carries it.

It writes requests and gives each its outcome, and leaves reading what comes back to `FrameReader`. A transport
moves the bytes, and says of each request whether it was `maybe_taken`: that alone separates `NotTaken` from
`AnswerLost`. When the connection ends, every request has its outcome and every task of the connection is cancelled.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.slices import Steps
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.upstream.contract import (
    AnswerLost,
    AnswerUnusable,
    Contact,
    Listener,
    NotTaken,
    Peer,
    Quote,
    UpstreamError,
)
from mcp_durable.upstream.frames import FrameReader
from mcp_durable.upstream.pending import PendingRequests, UpstreamRequest, task_id_of
from mcp_durable.upstream.routing import MessageRouter
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.large import writing
from mcp_durable.wire.large.turns import InOrder
from mcp_durable.wire.large.values import is_large
from mcp_durable.wire.messages import Limits

logger = logging.getLogger(__name__)

_NOT_JSON = (TypeError, ValueError, RecursionError)
_WAIT_FOR_BETTER = 3.0
"""How long the real answer has to come, after something that may have stood for it."""


class UpstreamConnection(ABC):
    frame_end = b""
    """What `frame_of` puts after the JSON."""

    def __init__(self, tasks: TaskGroup, entry: ServerEntry, limits: Limits) -> None:
        self.entry = entry
        self.limits = limits
        self.loop = asyncio.get_running_loop()
        self.tasks = Subtasks(tasks, self.task_failed)
        self.pending = PendingRequests(self._finished)
        self.router = MessageRouter(self.pending, self.tasks, self.post, limits)
        self.frames = FrameReader(self)
        self.outgoing = InOrder()
        """A large request that is being encoded, and what must not overtake it."""
        self.peer: Peer | None = None
        self.client_grace = 0.0
        """The seconds that its client would give a process of its own before each signal, where that is known."""
        self.usable = True
        self.ended: asyncio.Future[str] = self.loop.create_future()
        """Says why, once every request has its outcome."""
        self._last_words = Quote()
        self.last_id = 0
        self.contact: Contact | None = None
        """A process has none: its connection ends when it does."""
        self.contact_listeners: list[Callable[[], None]] = []
        """Each is told when the server stops answering, or answers again."""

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
        message = messages.request(request.id, method, params)
        if owner and (self.outgoing.is_behind or is_large(params)):  # our own are small, and keep no order
            if not self.outgoing.is_behind:
                self.tasks.start(self.outgoing.catch_up)
            self.outgoing.add(self._send_in_steps(request, message, input_schema))
            return request
        try:
            frame = self.frame_of(message)
        except _NOT_JSON as error:
            self._give_up_unwritable(request, error)
        else:
            self.transmit(request, frame, params, input_schema)
        return request

    def _send_in_steps(self, request: UpstreamRequest, message: JsonObject, schema: JsonObject | None) -> Steps[None]:
        try:
            frame = yield from writing.encode(message, after=self.frame_end)
        except _NOT_JSON as error:
            self._give_up_unwritable(request, error)
            return
        if not self.usable:
            self.pending.fail(request, self.why_ended())
        elif request.open:
            self.transmit(request, frame, message["params"], schema)

    def _give_up_unwritable(self, request: UpstreamRequest, error: Exception) -> None:
        self.give_up(request, f"was not sent the request, which cannot be written as JSON: {error}")

    def next_id(self) -> int:
        self.last_id += 1
        return self.last_id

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

    def note_contact(self, problem: str | None) -> None:
        before, self.contact = self.contact, Contact(self.loop.time(), problem)
        if before is None or before.problem != problem:
            for listener in self.contact_listeners:
                listener()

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


def _went_unanswered(request: UpstreamRequest) -> bool:
    return request.answer.cancelled() or type(request.answer.exception()) is AnswerLost


def _no_answer(request: UpstreamRequest, why: str, *, stopped: bool = False) -> UpstreamError:
    if request.maybe_taken:
        return AnswerLost(why, stopped=stopped)
    return NotTaken(why)
