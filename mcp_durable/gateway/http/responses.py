"""HTTP responses, straight on ASGI: one JSON body, or a stream of events once there is more to say."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import object_at
from mcp_durable.wire import messages

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
_KEEP_ALIVE = 10.0
_MOST_UNREAD = 10_000
_ALWAYS_BAD = {messages.PARSE_ERROR: 400, messages.INVALID_REQUEST: 400}
_MODERN_STATUS = _ALWAYS_BAD | {
    messages.METHOD_NOT_FOUND: 404,
    messages.INVALID_PARAMS: 400,
    messages.HEADER_MISMATCH: 400,
    messages.MISSING_CAPABILITY: 400,
    messages.UNSUPPORTED_VERSION: 400,
}


class HttpError(Exception):
    """Refuses a request before it reaches the gateway."""

    def __init__(self, status: int, message: str, headers: Headers = (), code: int = messages.INVALID_REQUEST) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers
        self.error = {"code": code, "message": message}


async def respond(send: Send, status: int, body: Any = None, headers: Headers = ()) -> None:
    data = b"" if body is None else jsontext.encode(body)
    head = [
        *headers,
        (b"content-length", b"%d" % len(data)),
        *([(b"content-type", b"application/json")] if data else []),
    ]
    await send({"type": "http.response.start", "status": status, "headers": head})
    await send({"type": "http.response.body", "body": data})


async def hung_up(receive: Receive) -> None:
    """Returns when the client disconnects, or the response is complete."""
    while (await receive())["type"] != "http.disconnect":
        pass


class HttpOutlet:
    def __init__(self, send: Send, *, modern: bool = False, headers: Headers = (), streams: bool = True) -> None:
        self._send = send
        self._statuses = _MODERN_STATUS if modern else {}
        self._headers = headers
        self._streams = streams
        self._events: deque[bytes] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._started = False
        self._over = False
        self.finished = False
        """The whole response is with the server, so a disconnect from now on is only its end."""
        self.lost = False
        self._timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._keep_alive) if streams else None

    def _keep_alive(self) -> None:
        """Clients and proxies give up on a response that is silent for long."""
        self.push(b":\n\n")
        self._timer = asyncio.get_running_loop().call_later(_KEEP_ALIVE, self._keep_alive)

    def push(self, data: bytes) -> bool:
        if self._over or not self._streams or len(self._events) > _MOST_UNREAD:
            return False
        self._events.append(data)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._write())
        return True

    async def _write(self) -> None:
        if not self._started:
            self._started = True
            await self._send({"type": "http.response.start", "status": 200, "headers": [*_STREAM, *self._headers]})
        while self._events:
            await self._send({"type": "http.response.body", "body": self._events.popleft(), "more_body": True})

    def emit(self, message: Any) -> bool:
        return self.push(b"event: message\ndata: " + jsontext.encode(message) + b"\n\n")

    def close(self) -> None:
        """The exchange is over, one way or the other."""
        self.lost, self._over = not self.finished, True
        if self._timer:
            self._timer.cancel()

    async def finish(self, response: Any, status: int | None = None) -> bool:
        if self._over:
            return False
        if self._pump is None and response is not None:
            code = object_at(response, "error").get("code")
            statuses = self._statuses if object_at(response).get("id") is not None else _ALWAYS_BAD | self._statuses
            status = status or (statuses.get(code, 200) if isinstance(code, int) else 200)
            challenge = [(b"www-authenticate", b'Bearer error="invalid_token"')] if status == 401 else []
            self._over = self.finished = True
            await respond(self._send, status, response, [*self._headers, *challenge])
            return True
        self._streams = True
        self.push(b":\n\n") if response is None else self.emit(response)
        self._over = True
        if self._pump:
            await self._pump
        self.finished = not self.lost
        await self._send({"type": "http.response.body", "body": b""})
        return response is not None and self.finished
