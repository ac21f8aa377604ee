"""One client on stdio.

This turns lines into messages and messages into lines. What they mean is left to the gateway.

Every line that the client wrote reaches the gateway, in order, before the gateway is told that the client left. An
answer is reported as written only once its last byte is in the pipe, and is taken back if the client ends without
reading it.
"""

import asyncio
from collections import deque
from functools import partial
from typing import Any

import anyio

from mcp_durable.core import delivery, jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.backlog import Backlog, Frame, frame_of
from mcp_durable.gateway.room import SMALL, NoRoom, Room
from mcp_durable.gateway.screening import LONGEST_LABEL
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import messages
from mcp_durable.wire.lines import LineReader, is_reply, salvage_id
from mcp_durable.wire.messages import Limits, RequestId, RpcError
from mcp_durable.wire.pipes import ClientPipes

_REMEMBERED = 1024
_LAST_WORDS_WAIT = 0.5


class StdioServer:
    """Also the `Outlet` of every request, since they share one pipe."""

    def __init__(self, gateway: Gateway, pipes: ClientPipes, caller: Caller, limits: Limits) -> None:
        self._gateway = gateway
        self._pipes = pipes
        self._limits = limits
        self._room = Room(gateway, limits)
        self._waiting: deque[bytes] = deque()
        """A large line that waits for room, and the lines that were read with it."""
        self._backlog = Backlog()
        self._pipe_is_full = False
        self._responses: deque[tuple[int, RequestId]] = deque(maxlen=_REMEMBERED)
        """Where in the output each of the latest responses ends."""
        self._awaits_last_words = False
        self._connection = gateway.connect(caller, self.emit, "pipe")
        self._lines = LineReader(limits, self._line, self._oversized)
        self.ended = asyncio.Event()
        pipes.listen(self._lines.feed, self.end)

    def _line(self, line: bytes) -> None:
        if self._waiting:
            self._waiting.append(line)
        elif memory := self._take_line(line):
            self._waiting.append(line)
            self._pipes.pause()
            self._connection.tasks.start(self._wait_for_room, memory)

    def _take_line(self, line: bytes) -> int:
        """Returns 0, or for a line that was not taken, the room that it needs."""
        try:
            measured = messages.measure(line, self._limits) if len(line) > SMALL else None
            memory = measured.memory if measured else 0
            if memory and not self._room.fits(memory) and not self.ended.is_set():
                return memory
            message = messages.parse(line, self._limits, strict=True, measured=measured)
        except RpcError as error:
            self._refuse(error, line)
            return 0
        if not self._connection.closed or object_at(message).get("method") == "notifications/cancelled":
            self._room.receive(self._connection, message, memory, self)
        return 0

    async def _wait_for_room(self, memory: int) -> None:
        """The client's pipe fills meanwhile, as it would for a server that is busy."""
        while memory:
            try:
                await self._room.wait_for(memory)
            except NoRoom as error:
                self._refuse(error, self._waiting.popleft())
            memory = self._take_waiting_lines()
        self._pipes.resume()

    def _take_waiting_lines(self) -> int:
        while self._waiting:
            if memory := self._take_line(self._waiting[0]):
                return memory
            self._waiting.popleft()
        return 0

    def _oversized(self, size: int, head: bytes, tail: bytes) -> None:
        self._refuse(messages.too_large(size, self._limits), head, tail)

    def _refuse(self, error: RpcError, head: bytes, tail: bytes = b"") -> None:
        """A reply that is refused fails its question, or the upstream would wait for ever."""
        request_id = salvage_id(head, tail)
        if is_reply(head, tail):
            self._connection.replied({"id": request_id, "error": error.error})
            request_id = None
        self._gateway.refuse(self, request_id, error)

    def emit(self, message: JsonObject) -> bool:
        if self.ended.is_set():
            return False
        self._backlog.add(frame_of(message, jsontext.line(message)))
        self._write_backlog()
        return True

    async def finish(self, response: Any, status: int | None = None) -> bool:
        if response is None or self.ended.is_set():
            return False
        if self._pipe_is_full:
            written = await self._backlog.add_answer(jsontext.line(response))
        else:
            writing = self._write(jsontext.line(response))
            written = writing if isinstance(writing, bool) else await asyncio.shield(writing)
        # After a wait, later frames may have been accepted too. That can only take back more.
        for each in response if isinstance(response, list) else (response,):
            if not isinstance(each["id"], str) or len(each["id"]) <= LONGEST_LABEL:  # a refusal echoes any id
                self._responses.append((self._pipes.accepted, each["id"]))
        return written

    def _write(self, data: bytes) -> bool | asyncio.Future[bool]:
        """A full pipe is given one frame at a time. The rest wait in the backlog, which is bounded."""
        written = self._pipes.write(data)
        if not isinstance(written, bool):
            self._pipe_is_full = True
            written.add_done_callback(self._pipe_has_room)
        return written

    def _pipe_has_room(self, _: object) -> None:
        self._pipe_is_full = False
        self._write_backlog()

    def _write_backlog(self) -> None:
        while self._backlog and not self._pipe_is_full:
            frame = self._backlog.take()
            written = self._write(frame.data)
            if isinstance(written, bool):
                frame.report(written)
            else:
                written.add_done_callback(partial(_report, frame))

    def end(self, reason: str) -> None:
        """The client has left. Nothing more is written."""
        if self.ended.is_set():
            return
        self.ended.set()
        self._take_waiting_lines()
        self._pipes.read_what_is_left()
        if self._awaits_last_words:
            self._pipes.resume()
        else:
            self._let_go()
        self._backlog.discard()
        self._gateway.disconnect(self._connection, reason)

    def _let_go(self) -> None:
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


def _report(frame: Frame, written: asyncio.Future[bool]) -> None:
    frame.report(written.result())
