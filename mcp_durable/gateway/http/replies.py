"""The HTTP response that carries a request's messages: one JSON body, or a stream of events if there is more to say.

The gateway adds messages from any task. Only the task that serves the HTTP request writes them, so a reply starts no
task of its own. An answer is reported as written only once its last byte has left this process on an open connection.
Whether that makes it delivered is left to the gateway.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from starlette.types import Send

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.slices import LARGE
from mcp_durable.gateway.backlog import Backlog, Frame, Unwritten, frame_of
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.wire import messages
from mcp_durable.wire.large import writing
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.large.values import is_large

_KEEP_ALIVE = Frame(b":\n\n", "keep-alive")
_KEEP_ALIVE_UNPRIMED = Frame(b":\n", "keep-alive")  # after an id, `httpx-sse` takes any blank line for an event
_KEEP_ALIVE_EVERY = 10.0
_EVENT_HEAD, _EVENT_END = b"event: message\ndata: ", b"\n\n"
_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
_MALFORMED_STATUS = {messages.PARSE_ERROR: 400, messages.INVALID_REQUEST: 400}
_MODERN_STATUS = _MALFORMED_STATUS | {
    messages.METHOD_NOT_FOUND: 404,
    messages.INVALID_PARAMS: 400,
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
}


def event(message: Any) -> bytes:
    return _EVENT_HEAD + jsontext.encode(message) + _EVENT_END


def message_in(made: bytes) -> Any:
    """The reverse of `event`."""
    return jsontext.loads(made[len(_EVENT_HEAD) :])


async def encoded_if_large(response: Any) -> bytes | None:
    """It serves as a body or as an event's data, since which is wanted may change meanwhile."""
    return await in_turns(writing.encode(response, after=_EVENT_END)) if is_large(response) else None


def response_event(response: Any, encoded: bytes | None) -> Frame:
    return Frame(encoded, head=_EVENT_HEAD) if encoded else Frame(event(response))


def _status_of(response: Any, *, modern: bool) -> int:
    """Before 2026 an error is sent as 200, unless it answers no request."""
    code = object_at(response, "error").get("code")
    if not isinstance(code, int):
        return 200
    if modern:
        return _MODERN_STATUS.get(code, 200)
    if response.get("id") is None:
        return _MALFORMED_STATUS.get(code, 200)
    return 200


def _parts_of(frame: Frame) -> Iterator[bytes]:
    yield frame.head + frame.data[:LARGE]
    for start in range(LARGE, len(frame.data), LARGE):
        yield frame.data[start : start + LARGE]


class HttpReply:
    """The `Outlet` of one POST, or a session's own stream. Without `streams`, the client takes only JSON."""

    def __init__(
        self,
        socket: ClientSocket,
        unwritten: Unwritten,
        *,
        modern: bool = False,
        headers: Iterable[tuple[bytes, bytes]] = (),
        streams: bool = True,
    ) -> None:
        self._socket = socket
        self._modern = modern
        self._streams = streams
        self._status = 200
        self._headers = list(headers)
        self._backlog = Backlog(shared=unwritten)
        self._unwritten = unwritten
        self._keep_alive_frame = _KEEP_ALIVE
        self._is_stream = False
        self._ended = False
        self._timer: asyncio.TimerHandle | None = None
        self.cut_short = True
        """Until its last message has been written."""
        self.muted = False
        """It takes no more events, and only waits for its response."""

    @property
    def ended(self) -> bool:
        return self._ended

    @property
    def is_open(self) -> bool:
        """Whether it takes events."""
        return self._streams and not (self._ended or self._socket.closed)

    @property
    def is_stream(self) -> bool:
        return self._is_stream

    @property
    def behind(self) -> int:
        """The bytes that wait to be written."""
        return self._backlog.size

    def push(self, frame: Frame) -> bool:
        """Add an event. False when none can be sent."""
        if not self.is_open:
            return False
        self._begin_stream()
        self._backlog.add(frame)
        self._socket.wake()
        return True

    def begin(self, priming: Frame | None) -> None:
        """Send the headers of a stream whose events have ids. With no `priming`, its client takes no empty event."""
        if priming is None:
            self._keep_alive_frame = _KEEP_ALIVE_UNPRIMED
        self.push(priming or self._keep_alive_frame)

    def emit(self, message: JsonObject) -> bool:
        return not self.muted and self.push(frame_of(message, event(message)))

    async def answer(self, response: Any) -> bool:
        """Send a response on a stream that stays open, and say whether it was written."""
        frame = response_event(response, await encoded_if_large(response))
        frame.written = asyncio.get_running_loop().create_future()
        return self.push(frame) and await frame.written

    async def finish(self, response: Any, status: int | None = None) -> bool:
        encoded = await encoded_if_large(response)
        if self._ended or response is None:
            self.end()
            return False
        return await self.end_with(response, status, encoded)

    def end_with(self, response: Any, status: int | None = None, encoded: bytes | None = None) -> asyncio.Future[bool]:
        if self._is_stream:
            frame = response_event(response, encoded)
        else:
            frame = Frame(encoded or jsontext.encode(response))
            self._begin_json(len(frame.data), status or _status_of(response, modern=self._modern))
        frame.written = asyncio.get_running_loop().create_future()
        self._backlog.add(frame)
        self._ended = True
        self._socket.wake()
        return frame.written

    def end(self) -> None:
        """End it with no response, after the events that wait."""
        self.end_after(self._keep_alive_frame)

    def end_after(self, last: Frame) -> None:
        if not self._ended:
            self._begin_stream()
            self._backlog.add(last)
            self._ended = True
            self._socket.wake()

    def abort(self) -> None:
        """Close its connection, with whatever waits."""
        self._socket.dismiss()

    def _begin_stream(self) -> None:
        if not self._is_stream:
            self._is_stream = True
            self._headers += _STREAM

    def _begin_json(self, size: int, status: int) -> None:
        self._status = status
        self._headers += [(b"content-type", b"application/json"), (b"content-length", b"%d" % size)]
        if status == 401:
            self._headers.append((b"www-authenticate", b'Bearer error="invalid_token"'))

    def _keep_alive_later(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE_EVERY, self._keep_alive)

    def _keep_alive(self) -> None:
        """Clients and proxies give up on a response that is silent for long."""
        if self.push(self._keep_alive_frame):
            self._keep_alive_later()

    async def write(self, send: Send) -> None:
        """Write messages as they come, until the last one is out or the connection closes."""
        self._keep_alive_later()
        try:
            if await self._has_more():
                self._socket.join_next_writes()
                await send({"type": "http.response.start", "status": self._status, "headers": self._headers})
            while await self._has_more():
                await self._write_frame(self._backlog.take(), send)
            if self._socket.closed:
                await self._socket.wait_closed()  # until then, uvicorn takes an unfinished response for our fault
            else:
                await send({"type": "http.response.body"})
        finally:
            self._ended = True
            self._backlog.discard()
            if self._timer:
                self._timer.cancel()

    async def _has_more(self) -> bool:
        while not (self._backlog or self._ended or self._socket.closed):
            await self._socket.sleep()
        return bool(self._backlog) and not self._socket.closed

    async def _write_frame(self, frame: Frame, send: Send) -> None:
        self._unwritten.weight += frame.weight
        try:
            for part in _parts_of(frame) if frame.head or len(frame.data) > LARGE else (frame.data,):
                await send({"type": "http.response.body", "body": part, "more_body": True})
                if not await self._socket.flush():
                    return
                if part is not frame.data:
                    await asyncio.sleep(0)  # a client that reads as fast as we write would never make us wait
            frame.report(True)
            self.cut_short = bool(self._backlog) or not self._ended
        finally:
            self._unwritten.weight -= frame.weight
            frame.report(False)  # unless it was just reported
