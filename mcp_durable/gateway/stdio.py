"""One client on stdio.

This turns lines into messages and messages into lines. What they mean is left to the gateway.

Every line that the client wrote reaches the gateway, in order, before the gateway is told that the client left. An
answer is reported as written only once its last byte is in the pipe, and is taken back if the client ends without
reading it. A line stays in the transcript until it is finished with, so that another worker can go on from here.
"""

import asyncio
from collections import deque
from functools import partial
from typing import Any

import anyio

from mcp_durable.core import delivery, jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway import resuming
from mcp_durable.gateway.backlog import Backlog, Frame, frame_of
from mcp_durable.gateway.resuming import OpenLine
from mcp_durable.gateway.room import SMALL, Room
from mcp_durable.gateway.screening import LONGEST_LABEL
from mcp_durable.gateway.server import Gateway
from mcp_durable.platform.pipes import WHOLE_WRITE
from mcp_durable.wire import messages
from mcp_durable.wire.large import writing
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.large.values import is_large
from mcp_durable.wire.lines import LineReader, is_reply, salvage_id
from mcp_durable.wire.messages import Limits, RequestId, RpcError
from mcp_durable.wire.pipes import ClientPipes
from mcp_durable.wire.transcript import Line, Transcript

_REMEMBERED = 1024
_LAST_WORDS_WAIT = 0.5
_MOST_LEFT = 1024
_LISTEN = "subscriptions/listen"


class _Outlet:
    """Of one line's requests. They all share one pipe."""

    def __init__(self, server: "StdioServer", line: OpenLine) -> None:
        self.emit = server.emit
        self._server = server
        self._line = line

    async def finish(self, response: Any, status: int | None = None) -> bool:
        return await self._server.respond(self._line, response)


class StdioServer:
    def __init__(
        self, gateway: Gateway, pipes: ClientPipes, transcript: Transcript, caller: Caller, limits: Limits
    ) -> None:
        self._gateway = gateway
        self._pipes = pipes
        self._transcript = transcript
        self._limits = limits
        self._room = Room(gateway, limits)
        self._waiting: deque[Line] = deque()
        """A large line that is parsed in turns, or waits for room, and the lines that were read with it."""
        self._left: list[Line] | None = None
        """Once its worker is stopping, the requests that it leaves to the next."""
        self._has_left_enough = False
        self._listens: set[int] = set()
        """The lines of those that only listen."""
        self._backlog = Backlog()
        self._pipe_is_full = False
        self._responses: deque[tuple[int, RequestId]] = deque(maxlen=_REMEMBERED)
        """Where in the output each of the latest responses ends."""
        self._awaits_last_words = False
        self._connection = gateway.connect(caller, self.emit, "pipe", asked=transcript.state.last_question)
        self._lines = LineReader(limits, self._line, self._oversized, keep_blank=True)
        self.ended = asyncio.Event()
        self.was_handed_over = False
        pipes.listen(transcript.read, self._lines.feed, self.end)
        self._resume()

    def _resume(self) -> None:
        """Go on from where an earlier worker was, if there was one."""
        state = self._transcript.state
        if state.mid_frame:
            self._write(b"\n")  # so that the half message spoils no whole one
            self._transcript.note_writing(mid_frame=self._pipe_is_full)
        for message in resuming.session_of(state):
            self._gateway.receive(self._connection, message, resuming.Unheard())
        for withdrawal in resuming.withdrawals(state):
            self.emit(withdrawal)
        for line in list(state.lines.values()):
            self._offer(line)
        self._lines.feed(state.partial)

    def _line(self, data: bytes) -> None:
        line = self._transcript.begin(data)
        if data and not data.isspace():
            self._offer(line)

    def _offer(self, line: Line) -> None:
        if self._waiting:
            self._waiting.append(line)
        elif len(line.data) > SMALL and not self.ended.is_set():
            self._waiting.append(line)
            self._pipes.pause()
            self._connection.tasks.start(self._catch_up)
        else:
            self._take_line(line)

    def _take_line(self, line: Line) -> None:
        """At once. A large one comes here only after the client's end, when nothing may wait."""
        try:
            resuming.refuse_if_deadly(line)
            measured = messages.measure(line.data, self._limits) if len(line.data) > SMALL else None
            message = messages.parse(line.data, self._limits, strict=True, measured=measured)
        except RpcError as error:
            self._refuse(error, line)
        else:
            self._receive(OpenLine(self._transcript, line, message), message, measured.memory if measured else 0)

    async def _catch_up(self) -> None:
        """The client's pipe fills meanwhile, as it would for a server that is busy."""
        while self._waiting and not self.ended.is_set():
            if len(self._waiting[0].data) > SMALL:
                await self._take_large_line(self._waiting[0])
            else:
                self._take_line(self._waiting.popleft())
        if not self._has_left_enough:
            self._pipes.resume()

    async def _take_large_line(self, line: Line) -> None:
        """It stays among the waiting lines meanwhile, for `end` or `hand_over` to find."""
        try:
            resuming.refuse_if_deadly(line)
            measured = await in_turns(messages.measure_in_steps(line.data, self._limits))
            await self._room.wait_for(measured.memory)
            message = await in_turns(self._room.parse(line.data, measured))
        except RpcError as error:
            if not self.ended.is_set():
                self._refuse(error, self._waiting.popleft())
        else:
            if not self.ended.is_set():
                self._receive(OpenLine(self._transcript, self._waiting.popleft(), message), message, measured.memory)

    def _receive(self, line: OpenLine, message: Any, memory: int) -> None:
        fields = object_at(message)
        if line.method == "notifications/cancelled":
            self._receive_cancel(line, fields)
        elif self._connection.closed:
            return
        elif self._left is not None and _can_wait(message):
            self._leave_to_next_worker(line, self._left)
        elif (requests := self._room.receive(self._connection, message, memory, _Outlet(self, line))) is None:
            if line.method is None and isinstance(question := fields.get("id"), int):
                self._transcript.note_question(question, is_open=False)
            line.take_effect()
            line.finish()
        else:
            for request in requests:
                request.came_in(line)

    def _receive_cancel(self, line: OpenLine, message: JsonObject) -> None:
        named = object_at(message, "params").get("requestId")
        request = self._connection.requests.get(named) if isinstance(named, str | int) else None
        if self._gateway.receive(self._connection, message, _Outlet(self, line)) is not None:
            return  # it is malformed, and is finished with once it is refused
        if request and request.line:
            request.line.cancels.append(line)
        elif not self._left:  # or else it may be for a request that was left to the next worker
            line.finish()

    def _leave_to_next_worker(self, line: OpenLine, left: list[Line]) -> None:
        left.append(line.line)
        if len(left) >= _MOST_LEFT or len(line.line.data) > SMALL:
            self._has_left_enough = True
            self._pipes.pause()  # the rest can wait in the pipe

    def _oversized(self, size: int, head: bytes, tail: bytes) -> None:
        self._refuse(messages.too_large(size, self._limits), self._transcript.begin(head), tail)

    def _refuse(self, error: RpcError, line: Line, tail: bytes = b"") -> None:
        """A reply that is refused fails its question, or the upstream would wait for ever."""
        request_id = salvage_id(line.data, tail)
        if is_reply(line.data, tail):
            self._connection.replied({"id": request_id, "error": error.error})
            request_id = None
        self._gateway.refuse(_Outlet(self, OpenLine(self._transcript, line, None)), request_id, error)

    def emit(self, message: JsonObject) -> bool:
        if self.ended.is_set():
            return False
        if "id" in message:
            self._transcript.note_question(message["id"], is_open=True)
        elif message["method"] == "notifications/cancelled":
            self._transcript.note_question(object_at(message, "params").get("requestId", 0), is_open=False)
        self._backlog.add(frame_of(message, jsontext.line(message)))
        self._write_backlog()
        return True

    async def respond(self, line: OpenLine, response: Any) -> bool:
        """Whether it was written. `None` ends the line's requests with no response."""
        if self._left is not None and line.method == _LISTEN and response:
            self._listens.add(line.line.number)  # it goes on with the next worker
            return False
        encoded = await in_turns(writing.encode(response, after=b"\n")) if is_large(response) else None
        if self.ended.is_set():
            return False
        if response is None:
            line.finish()
            return False
        if "result" in response:
            line.take_effect()
        data = encoded or jsontext.line(response)
        if self._pipe_is_full:
            written = await self._backlog.add_answer(data)
        else:
            begun = self._write(data)
            written = begun if isinstance(begun, bool) else await asyncio.shield(begun)
        if written:
            line.finish()
        # After a wait, later frames may have been accepted too. That can only take back more.
        for each in response if isinstance(response, list) else (response,):
            if not isinstance(each["id"], str) or len(each["id"]) <= LONGEST_LABEL:  # a refusal echoes any id
                self._responses.append((self._pipes.accepted, each["id"]))
        return written

    def _write(self, data: bytes) -> bool | asyncio.Future[bool]:
        """A full pipe is given one frame at a time. The rest wait in the backlog, which is bounded."""
        if can_be_cut := len(data) > WHOLE_WRITE and self._pipes.open:
            self._transcript.note_writing(mid_frame=True)
        written = self._pipes.write(data)
        if not isinstance(written, bool):
            self._pipe_is_full = True
            written.add_done_callback(self._pipe_has_room)
        elif can_be_cut:
            self._transcript.note_writing(mid_frame=False)
        return written

    def _pipe_has_room(self, _: object) -> None:
        self._pipe_is_full = False
        if self._pipes.open:
            self._transcript.note_writing(mid_frame=False)
        self._write_backlog()

    def _write_backlog(self) -> None:
        while self._backlog and not self._pipe_is_full:
            frame = self._backlog.take()
            written = self._write(frame.data)
            if isinstance(written, bool):
                frame.report(written)
            else:
                written.add_done_callback(partial(_report, frame))

    def begin_to_stop(self) -> None:
        """Its worker is stopping. Cancels and replies still count, and new requests are left to the next worker."""
        self._left = []

    def hand_over(self) -> None:
        """Let go of a client that stays."""
        if self.ended.is_set():
            return
        self.ended.set()
        self.was_handed_over = True
        self._pipes.let_go()
        self._transcript.note_stop([*(self._left or ()), *self._waiting])
        self._transcript.close()
        self._backlog.discard()
        self._gateway.disconnect(self._connection, "its worker was stopped")

    @property
    def awaits_next_worker(self) -> bool:
        return bool(self._transcript.state.lines.keys() - self._listens)

    def end(self, reason: str) -> None:
        """The client has left. Nothing more is written."""
        if self.ended.is_set():
            return
        self.ended.set()
        while self._waiting:
            self._take_line(self._waiting.popleft())
        self._pipes.read_what_is_left()
        if self._awaits_last_words:
            self._pipes.resume()
        else:
            self._let_go()
        self._backlog.discard()
        self._gateway.disconnect(self._connection, reason)

    def _let_go(self) -> None:
        if self._pipes.open:
            self._pipes.let_go()
            self._lines.finish()

    def interrupt(self, *, sent_by_client: bool) -> None:
        """SIGINT has ended it, or followed its end."""
        is_ctrl_c = delivery.is_ctrl_c(self._connection.facts.profile, sent_by_client=sent_by_client)
        # A client that ends its servers so does that before it sends the cancel for its user's Ctrl-C.
        self._awaits_last_words = not is_ctrl_c and bool(self._connection.requests)
        self.end("it was interrupted")
        if is_ctrl_c:
            self._connection.interrupted()

    async def finish_with_client(self) -> None:
        """After its end: hear any last cancel, and take back the answers that the client never read."""
        if self._awaits_last_words:
            await anyio.sleep(_LAST_WORDS_WAIT)
        self._let_go()
        read = await self._pipes.last_read()
        for ends_at, request_id in self._responses:
            if ends_at > read:
                self._connection.never_read(request_id)


def _can_wait(message: Any) -> bool:
    """A request can, but for a ping. So can a batch, which may hold one."""
    fields = object_at(message)
    return isinstance(message, list) or ("id" in fields and fields.get("method") not in (None, "ping"))


def _report(frame: Frame, written: asyncio.Future[bool]) -> None:
    frame.report(written.result())
