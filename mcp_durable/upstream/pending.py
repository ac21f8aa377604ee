"""The requests on one connection that have no outcome yet.

It knows which request an id names, and whether any of a request may have been sent. Moving bytes is left to the
connection. Each request gets exactly one outcome: its answer, `NotTaken` or `AnswerLost`.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import Protocol

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream.contract import Listener, NotTaken
from mcp_durable.wire import messages, revisions


def task_id_of(params: JsonObject) -> object:
    return params.get("taskId") or object_at(params, "_meta", revisions.RELATED_TASK).get("taskId")


def _fail(answer: asyncio.Future[JsonObject], error: DurableError) -> None:
    if not answer.done():
        answer.set_exception(error)
        answer.exception()  # a caller that has stopped listening is no fault


class Unsent:
    """The exchange of a request that had nowhere to go."""

    def __init__(self, error: NotTaken) -> None:
        self.answer: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        _fail(self.answer, error)

    def cancel(self, reason: str) -> None:
        """There is nobody to tell."""

    def close(self) -> None:
        """It holds nothing."""


class _Sender(Protocol):
    loop: asyncio.AbstractEventLoop

    def send_cancel(self, request: "UpstreamRequest", reason: str) -> None: ...

    def give_up(self, request: "UpstreamRequest", predicate: str) -> None: ...


class UpstreamRequest:
    """The exchange of a request on a connection."""

    def __init__(
        self, connection: _Sender, request_id: int, method: str, listener: Listener | None, owner: str
    ) -> None:
        self.answer: asyncio.Future[JsonObject] = connection.loop.create_future()
        self.id = request_id
        self.method = method
        self.listener = listener
        self.owner = owner
        """The path of the envelope that it is sent for. Empty for one of our own, such as a listing."""
        self.open = True
        """It has no outcome yet."""
        self.maybe_taken = False
        """Some of it may have reached the upstream, and nothing proves that it was turned away."""
        self.cancelled = False
        self.progress_token: object = None
        self.task_id: object = None
        self.open_questions = 0
        self.in_doubt = False
        """Something has come that may have stood for its answer."""
        self.may_be_cut_short = False
        """Its response has no mark of its end, so what is not JSON may be the start of a good answer."""
        self.unreadable: str | None = None
        """Why the latest frame on its own stream could not be read. That may have been its answer."""
        self._connection = connection

    @property
    def in_flight(self) -> bool:
        """The upstream may be working on it. A subscription stays open, and is no work."""
        return self.maybe_taken and self.method != revisions.LISTEN

    @property
    def answered(self) -> bool:
        return self.answer.done() and not self.answer.cancelled() and self.answer.exception() is None

    def cancel(self, reason: str) -> None:
        if not self.open or self.cancelled:
            return
        self.cancelled = True
        if self.maybe_taken:
            self._connection.send_cancel(self, reason)
        else:
            self._connection.give_up(self, "was not sent the request, which was cancelled first")

    def close(self) -> None:
        if self.open:
            self._connection.give_up(self, "had not answered when the request was given up")


class PendingRequests:
    def __init__(self, on_finished: Callable[[UpstreamRequest], None]) -> None:
        self._on_finished = on_finished
        self._requests: dict[int, UpstreamRequest] = {}
        self._nameless_answers = 0
        self._on_nameless: Callable[[UpstreamRequest], None] = UpstreamRequest.close
        self._candidates: set[int] = set()
        """The requests that those answers may belong to."""

    def __iter__(self) -> Iterator[UpstreamRequest]:
        """Oldest first."""
        return iter(list(self._requests.values()))

    def add(self, request: UpstreamRequest) -> None:
        self._requests[request.id] = request

    def find(self, request_id: object) -> UpstreamRequest | None:
        number = messages.number_in(request_id)
        return None if number is None else self._requests.get(number)

    def resolve(self, request: UpstreamRequest, answer: JsonObject) -> None:
        if not request.answer.done():
            request.answer.set_result(answer)
        self._finish(request)

    def fail(self, request: UpstreamRequest, error: DurableError) -> None:
        if not request.open:
            return
        _fail(request.answer, error)
        if request.id in self._candidates:
            self._nameless_answers -= 1  # one of them may have been this request's
        self._finish(request)

    def fail_all(self, error_for: Callable[[UpstreamRequest], DurableError]) -> None:
        self._candidates.clear()
        for request in self:
            self.fail(request, error_for(request))

    def note_nameless_answer(self, conclude: Callable[[UpstreamRequest], None]) -> None:
        """An answer came that names no request. Whichever is left when the rest have theirs is given to `conclude`."""
        self._nameless_answers += 1
        self._on_nameless = conclude
        self._candidates.update(request.id for request in self if request.in_flight)
        self._assign_nameless_answers()

    def _finish(self, request: UpstreamRequest) -> None:
        del self._requests[request.id]
        request.open = False
        self._on_finished(request)
        if self._candidates:
            self._candidates.discard(request.id)
            self._assign_nameless_answers()

    def _assign_nameless_answers(self) -> None:
        answers, candidates = self._nameless_answers, self._candidates
        if 0 < answers < len(candidates):
            return
        self._nameless_answers, self._candidates = 0, set()
        if answers > 0:
            for request_id in candidates:
                self._on_nameless(self._requests[request_id])
