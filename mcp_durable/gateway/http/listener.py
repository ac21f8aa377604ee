"""Listening for HTTP, with uvicorn. Signals, and what is served, are left to the caller."""

import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from email.utils import formatdate
from functools import lru_cache, partial
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp
from uvicorn.server import ServerState

from mcp_durable.core.errors import DurableError
from mcp_durable.gateway.http.crowd import Crowd
from mcp_durable.gateway.http.protocol import IDLE_FOR
from mcp_durable.gateway.http.sockets import ClientSocket
from mcp_durable.platform import descriptors
from mcp_durable.platform.listening import begin_no_handshake, has_unaccepted, listen
from mcp_durable.platform.tasks import owned_tasks

_BACKLOG = 2048
_ACCEPTED_AT_ONCE = 4
_HANDSHAKE = 0.05
_LAST_CALL = 1.0


@lru_cache(1)
def _dated(second: int) -> list[tuple[bytes, bytes]]:
    return [(b"date", formatdate(second, usegmt=True).encode())]


class _State(ServerState):
    keeps_alive = True

    @property
    def default_headers(self) -> list[tuple[bytes, bytes]]:
        dated = _dated(int(time.time()))
        return dated if self.keeps_alive else [*dated, (b"connection", b"close")]

    @default_headers.setter
    def default_headers(self, _: list[tuple[bytes, bytes]]) -> None:
        """uvicorn's constructor sets them."""


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.server_state = self.state = _State()
        self.exit_asked = anyio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, to see whether it should exit and to renew the date header."""
        await self.exit_asked.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the worker drains first, and keeps listening meanwhile

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """asyncio accepts a whole backlog before any socket can make way. So it is told of a short one."""
        await super().startup(sockets)
        for listening in sockets or []:
            listening.listen(_BACKLOG)


class Listener:
    """The steps by which a server stops listening, and resets no connection that a request is on its way over."""

    def __init__(self, server: _Uvicorn, listening: socket.socket) -> None:
        self._server = server
        self._listening = listening
        self._idle_since: dict[tuple[object, object], float] = {}

    def stop_keeping_alive(self) -> None:
        """The response to each request from now on says that its connection is not to be used again."""
        self._server.state.keeps_alive = False

    async def close(self) -> None:
        begin_no_handshake(self._listening)
        await anyio.sleep(_HANDSHAKE)
        while has_unaccepted(self._listening):
            await anyio.sleep(0.001)
        for each in self._server.servers:
            each.close()
        self._listening.close()

    @property
    def has_clients(self) -> bool:
        return bool(self._server.state.connections)

    def close_idle(self) -> None:
        """Those that earlier calls have found idle for a while. A busy balancer would have used them by now."""
        now, sockets = time.monotonic(), self._server.state.connections
        idle = [each for each in sockets if isinstance(each, ClientSocket) and each.is_idle]
        self._idle_since = {(each, each.cycle): self._idle_since.get((each, each.cycle), now) for each in idle}
        for each in idle:
            if now - self._idle_since[each, each.cycle] >= _LAST_CALL:
                each.shutdown()


def bind(host: str, port: int) -> socket.socket:
    try:
        return listen(host, port, _BACKLOG)
    except OSError as error:
        raise DurableError(
            f"Cannot listen on {host}:{port}: {error.strerror or error}.", code="cannot_listen"
        ) from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(app: ASGIApp, listening: socket.socket) -> AsyncIterator[Listener]:
    """Serve while the block runs. When it ends, responses under way get a second more and are then cancelled."""
    # The other half is for the journal, the upstreams and their connections.
    protocol: Any = partial(ClientSocket, crowd=Crowd(descriptors.raise_limit() // 2))
    config = uvicorn.Config(
        app,
        http=protocol,
        backlog=_ACCEPTED_AT_ONCE,
        interface="asgi3",
        lifespan="off",
        ws="none",
        workers=1,  # or else it reads WEB_CONCURRENCY, which is some other server's
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_FOR,
        timeout_graceful_shutdown=1,
    )
    server = _Uvicorn(config)

    async def serve() -> None:
        with anyio.CancelScope(shield=True):  # only uvicorn's own shutdown ends the tasks of its requests
            await server.serve([listening])

    async with owned_tasks() as tasks:
        tasks.start_soon(serve)
        try:
            yield Listener(server, listening)
        finally:
            server.exit_asked.set()
