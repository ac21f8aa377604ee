"""The stream that answers one POST of a session. It can outlast its HTTP response, and go on in a later one.

A stream is resumable once it has sent an event id. If its response is then cut, its requests are away: their caller has
left, but they wait on, and what they say is kept. An answer is reported as written when some response has carried it,
and as not written when nobody has come for it in time. What either means for a call is left to the gateway.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.gateway.backlog import Frame, frame_of
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.http.event_log import KEPT_FOR, EventLog, EventStore
from mcp_durable.gateway.http.replies import HttpReply, encoded_if_large, event, response_event
from mcp_durable.gateway.http.trails import trail_of
from mcp_durable.gateway.request import Request
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import RequestId

_PRIME_AFTER = 0.1  # a quicker answer is one JSON body, which costs both sides less
# By default `httpx2`, under the Python SDK 2.x, refuses a larger event than this. It takes any JSON body.
_CAPPED_AGENT, _CAP = "python-httpx2/", 2**20
_PRIME_CAPPED_AFTER = 0.5
_BEFORE_THE_KEEP_ALIVE = 9.0
_MOST_QUESTIONS = 1000


def takes_priming(connection: Connection) -> bool:
    """An older client would try to parse the event's empty data."""
    return connection.client is not None and connection.client.revision >= revisions.LEGACY[0]


def _is_worth_a_stream(request: Request) -> bool:
    """For a client with a cap. Large answers are mostly those of reads, which can just be asked for again."""
    if time.monotonic() - request.arrived > _BEFORE_THE_KEEP_ALIVE:
        return True
    active = request.waiter.active if request.waiter else None
    return active is not None and active.call.open and not active.call.is_read


class _Answer(Frame):
    def report(self, written: bool) -> None:
        if written:  # or else a later response may yet carry it
            super().report(True)


class RequestStream:
    """The `Outlet` of its requests. `resumable` is its session's streams, by name, among which it puts itself."""

    def __init__(
        self,
        reply: HttpReply,
        connection: Connection,
        store: EventStore,
        resumable: dict[str, "RequestStream"],
        memory: int,
        headers: Mapping[str, str],
    ) -> None:
        self.requests: list[Request] = []
        self.is_batch = False
        self.continues: str | None = None
        """The name of the lost stream that it takes the place of."""
        self.muted = False
        self.ended = False
        self._reply: HttpReply | None = reply
        self._connection = connection
        self._resumable = resumable
        self._log = EventLog(store, connection.caller.chain, self.close)
        self._log.besides = memory
        self._answer: _Answer | None = None
        self._answered: list[RequestId] = []
        """The ids of its requests, once their answer has been written."""
        self._questions: dict[int, RequestId] = {}
        """The ids of the latest that it has carried, by their events' numbers."""
        self._closed = False
        self._capped = headers.get("user-agent", "").startswith(_CAPPED_AGENT)
        self._timer: asyncio.TimerHandle | None = None
        if takes_priming(connection):
            self._later(_PRIME_CAPPED_AFTER if self._capped else _PRIME_AFTER, self._prime)

    def emit(self, message: JsonObject) -> bool:
        """A question is not kept for a client that is away, since the session's own stream may reach it."""
        if self.muted or self.ended or (self._reply is None and "id" in message):
            return False
        frame = self._numbered(frame_of(message, event(message)))
        if "id" in message:
            self._questions[self._log.latest] = message["id"]
            self._questions.pop(self._log.latest - _MOST_QUESTIONS, None)
        return self._reply.push(frame) if self._reply else not self._closed

    async def finish(self, response: Any, status: int | None = None) -> bool:
        encoded = await encoded_if_large(response)
        if self.ended:
            return False
        if response is not None:
            return await self.end_with(response, status, encoded) and not self._may_be_refused()
        self.ended = True
        self.close()
        if self._reply:
            self._reply.end()
        return False

    def end_with(self, response: Any, status: int | None = None, encoded: bytes | None = None) -> asyncio.Future[bool]:
        self.ended = True
        if self._reply and not self._reply.is_stream:
            self.close()
            return self._reply.end_with(response, status, encoded)
        written: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._answer = _Answer(b"", written=written)  # keeping it may close the stream
        self.open()
        self._log.trail = ""  # the SDKs come back after an error too
        numbered = self._numbered(response_event(response, encoded))
        self._answer.head, self._answer.data = numbered.head, numbered.data
        if self._reply:
            self._reply.end_after(self._answer)
        elif self._closed:
            self._give_up()
        return written

    def resume(self, reply: HttpReply, after: int) -> bool:
        """Go on in this response, after that event. False if there is nothing more."""
        missed = self._log.after(after)
        if self._answer and not missed:
            return False
        if self._reply:  # its client has seen the cut sooner than we have
            self._reply.abort()
        self._reply = reply
        self._cancel_timer()
        reply.begin(self._log.priming(after) if takes_priming(self._connection) else None)
        for frame in missed[:-1] if self._answer else missed:
            reply.push(frame)
        if self._answer:
            reply.end_after(self._answer)
        for each in self.requests:
            each.come_back()
        return True

    def detach(self, reply: HttpReply) -> None:
        """That response is over."""
        if reply is not self._reply:
            return
        self._reply = None
        if not reply.cut_short:
            self._answered += [each.id for each in self.requests]
            self.requests, self._log.besides = [], 0
        if self._log.name not in self._resumable:
            self.close()
            return
        if reply.cut_short:
            for request_id in self._answered:  # its client came back for it, so it had not arrived
                self._connection.never_read(request_id)
        for each in self.requests:
            each.step_away()
        self._later(KEPT_FOR, self.close)
        self._log.count()

    def let_go(self, after: int) -> None:
        """Its client has resumed it at another replica, after that event. What it has not been asked is asked there."""
        reply, self._reply = self._reply, None
        if reply:
            reply.abort()
        self.close()
        for number, question_id in self._questions.items():
            if number > after:
                self._connection.never_asked(question_id)

    def close(self) -> None:
        """It cannot be resumed any more. A response that is under way goes on."""
        self._closed = True
        self._resumable.pop(self._log.name, None)
        self._log.clear()
        self._cancel_timer()
        if self._reply is None:
            self._give_up()

    def _give_up(self) -> None:
        for each in self.requests:
            each.stream_closed()
        if self._answer:
            Frame.report(self._answer, False)

    def _numbered(self, frame: Frame) -> Frame:
        self.open()
        return frame if self._closed else self._log.add(frame)

    def _may_be_refused(self) -> bool:
        """Then it is not counted as written. The retry's answer is ready at once, so that is a JSON body."""
        return self._capped and self._answer is not None and len(self._answer.data) > _CAP

    def _prime(self) -> None:
        if self._connection.recognising.locked():  # a bad token is answered with a 401, so nothing may go ahead of it
            self._later(_PRIME_AFTER, self._prime)
        elif self._capped and not any(map(_is_worth_a_stream, self.requests)):
            self._later(_PRIME_CAPPED_AFTER, self._prime)
        else:
            self.open()

    def open(self) -> None:
        """From here on it is resumable."""
        if self._closed or self._reply is None or self._log.name in self._resumable:
            return
        self._cancel_timer()
        self._resumable[self._log.name] = self
        if self.requests and not self.is_batch:
            self._log.trail = trail_of(self.requests[0])
            self.requests[0].on_placed = self._placed
        self._reply.begin(self._log.priming(0) if takes_priming(self._connection) else None)
        self._log.count()

    def _placed(self) -> None:
        """Its request has found its call, which its client must be able to name to another replica."""
        if self.requests and not self.ended:
            self._log.trail = trail_of(self.requests[0])
            if self._reply and takes_priming(self._connection):
                self._reply.push(self._log.priming(self._log.latest))

    def _later(self, seconds: float, action: Callable[[], None]) -> None:
        self._cancel_timer()
        self._timer = asyncio.get_running_loop().call_later(seconds, action)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
