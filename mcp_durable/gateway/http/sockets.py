"""A client's TCP connection, for what ASGI does not say about it: whose it is, and whether a write arrived.

ASGI's `send` returns alike when it wrote the bytes, buffered them, or dropped them for a client that has left. To tell
these apart we extend uvicorn's protocol, which still does all of the HTTP.
"""

import asyncio
from functools import cached_property
from typing import Any, cast

from starlette.types import Scope

from mcp_durable.gateway.http.protocol import LimitedProtocol
from mcp_durable.platform.peers import Peer, peer_of


class _JoiningTransport:
    """A transport that can keep one write back for the next. All else is the transport's own."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.keeps_next = False
        self.is_closing, self.get_write_buffer_size = transport.is_closing, transport.get_write_buffer_size
        self._transport = transport
        self._kept = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.keeps_next:
            self.keeps_next, self._kept = False, data
        elif kept := self._kept:
            self._kept = b""
            self._transport.writelines([kept, data])
        else:
            self._transport.write(data)


class ClientSocket(LimitedProtocol):
    def __init__(self, *, app_state: dict[str, Any], **arguments: Any) -> None:
        super().__init__(app_state={**app_state, "socket": self}, **arguments)
        self._woken = asyncio.Event()
        self._lost = asyncio.Event()
        self._flushed: asyncio.Future[bool] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))

    def join_next_writes(self) -> None:
        """uvicorn would send a response's headers and its body apart, and wake the client for each."""
        self._joining.keeps_next = True

    @staticmethod
    def of(scope: Scope) -> "ClientSocket":
        socket: ClientSocket = scope["state"]["socket"]
        return socket

    @cached_property
    def peer(self) -> Peer:
        """By the socket alone. Anyone can write a header that says for whom a request was forwarded."""
        return Peer.STRANGER if self.closed else peer_of(self.transport.get_extra_info("socket"))

    async def sleep(self) -> None:
        """Wait for `wake`, or for the connection to close. Only the response that is under way may wait."""
        if not self.pipeline:
            self.flow.resume_reading()  # uvicorn stops reading after a large body, and would miss the close
        self._woken.clear()
        await self._woken.wait()

    def wake(self) -> None:
        self._woken.set()

    async def wait_closed(self) -> None:
        await self._lost.wait()

    async def flush(self) -> bool:
        """Wait until all that was sent has left this process. False if the connection closed first."""
        if self.closed:
            return False
        if not self.transport.get_write_buffer_size():
            return True
        self._flushed = self.loop.create_future()
        self.transport.set_write_buffer_limits(0)  # so `resume_writing` is called once the buffer is empty
        return await self._flushed

    def _end_flush(self, written: bool) -> None:
        flushed, self._flushed = self._flushed, None
        if flushed and not flushed.done():
            flushed.set_result(written)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._flushed and not self.closed:
            self.transport.set_write_buffer_limits()
            self._end_flush(True)

    def eof_received(self) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # a plain close would wait for a client that has left to read the rest

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._end_flush(False)
        self._lost.set()
        self.wake()
