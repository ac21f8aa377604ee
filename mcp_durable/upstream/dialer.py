"""From a catalog entry to a connection whose handshake is done.

It tries the transports and the eras in turn, and leaves when to connect to the supervisor. Only handshakes are ever
repeated here. It holds at most one connection, and closes that before it opens the next.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module

import anyio
from anyio.abc import TaskGroup

from mcp_durable.catalog.clients import profile_of
from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.ownership import Owners
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.units import spoken_duration
from mcp_durable.upstream import handshake
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientIdentity,
    NotTaken,
    Peer,
    Quote,
    RefusedByStatus,
    ServerListener,
    TokenRenewed,
)
from mcp_durable.upstream.logins.credentials import Credentials
from mcp_durable.upstream.process import PoolContext
from mcp_durable.upstream.roots import Roots
from mcp_durable.upstream.stdio import StdioConnection

logger = logging.getLogger(__name__)

_WRONG_TRANSPORT = (400, 404, 405, 406)
_OTHER_TRANSPORT = {"http": "sse", "sse": "http"}


class Dialer:
    """Opens one connection after another to an upstream, and remembers which era worked."""

    def __init__(
        self,
        tasks: TaskGroup,
        entry: ServerEntry,
        principal: str,
        client: ClientIdentity,
        context: PoolContext,
        repeat_handshake: Callable[[UpstreamConnection], Awaitable[None]],
        prestarted: UpstreamConnection | None,
    ) -> None:
        self.owners = Owners()
        """Over all its connections, since a server may speak of what it was sent before a restart."""
        self.roots = Roots(client.roots)
        self._tasks = tasks
        self._entry = entry
        self._client = client
        self._context = context
        self._repeat_handshake = repeat_handshake
        self.credentials = Credentials(context.logins, entry, principal)
        self._modern: bool | None = None
        self._prestarted = prestarted
        self._connection: UpstreamConnection | None = None
        """The latest, whether or not its handshake succeeded."""

    async def dial(self, listener: ServerListener) -> tuple[UpstreamConnection, Peer]:
        """Raises `NotTaken`, and nothing else."""
        try:
            with anyio.fail_after(self._entry.startup_timeout):
                try:
                    return await self._either_transport(listener)
                except TokenRenewed:
                    return await self._either_transport(listener)
        except TimeoutError:
            error = self._timed_out()
        except AnswerLost as lost:
            error = NotTaken(lost.cause).quoting(lost.quote)
        except NotTaken as unsent:
            error = unsent
        self._modern = None
        raise error

    async def new_session(self, connection: UpstreamConnection) -> Peer:
        try:
            with anyio.fail_after(self._entry.startup_timeout):
                peer = await handshake.initialize(connection, self._client)
                await self._establish(connection, peer)
        except TimeoutError:
            raise self._timed_out() from None
        return peer

    async def _establish(self, connection: UpstreamConnection, peer: Peer) -> None:
        if not peer.modern:
            self.roots.server_began()
        await connection.established(peer)
        for request in connection.pending:
            if request.method == "server/discover":  # a client's, which the server has left unanswered
                request.close()

    async def probe(self) -> JsonObject:
        """A remote server's answer to `server/discover`, on a connection that is used for nothing else."""

        async def once() -> JsonObject:
            await self.disconnect()
            connection = self._connection = await self._open(self._entry.transport)
            await connection.open()
            return await handshake.probe(connection, self._client)

        try:
            with suppress(TokenRenewed):
                return await once()
            return await once()
        finally:
            with anyio.CancelScope(shield=True):
                await self.disconnect()

    async def disconnect(self) -> None:
        """Close the latest connection. Whoever dials must call this."""
        if self._connection is not None:
            try:
                await self._connection.close()
            except Exception:
                logger.exception("Closing the connection to %s failed", printable(self._entry.name))
            self._connection = None

    async def close(self) -> None:
        """As `disconnect`, and for a prestarted process that was never used too."""
        await self.disconnect()
        self._connection, self._prestarted = self._prestarted, None
        await self.disconnect()

    def _timed_out(self) -> NotTaken:
        limit = spoken_duration(self._entry.startup_timeout)
        why = (
            f"Server {printable(self._entry.name)} did not answer the handshake within {limit}. Check that "
            "it is an MCP server; if it is only slow, raise its startup_timeout_sec."
        )
        return NotTaken(why).quoting(self._connection.last_output() if self._connection else Quote())

    async def _either_transport(self, listener: ServerListener) -> tuple[UpstreamConnection, Peer]:
        transport = self._entry.transport
        try:
            return await self._over(transport, listener)
        except RefusedByStatus as refusal:
            if refusal.status not in _WRONG_TRANSPORT:
                raise
            try:
                return await self._over(_OTHER_TRANSPORT[transport], listener)
            except RefusedByStatus:
                raise refusal from None

    async def _over(self, transport: str, listener: ServerListener) -> tuple[UpstreamConnection, Peer]:
        while True:
            await self.disconnect()
            connection = self._connection = await self._open(transport)
            connection.router.listener, connection.router.owners = listener, self.owners
            connection.router.roots = self.roots
            connection.client_grace = profile_of(self._client.name).server_grace
            await connection.open()
            if not connection.usable:  # a process that was started ahead of need, and has exited since
                await asyncio.shield(connection.ended)
            try:
                peer = await self._handshake(connection, transport)
            except handshake.StartOver as found:
                self._modern = found.modern
                continue
            await self._establish(connection, peer)
            self._modern = peer.modern
            return connection, peer

    def _handshake(self, connection: UpstreamConnection, transport: str) -> Awaitable[Peer]:
        era, client = self._entry.era, self._client
        if era == "legacy":
            return handshake.initialize(connection, client)
        if era == "modern":
            return handshake.discover(connection, client)
        if self._modern:
            return handshake.in_turn(connection, client, handshake.discover, handshake.initialize)
        if self._modern is None and client.modern and transport != "sse":
            return handshake.modern_first(connection, client)
        return handshake.in_turn(connection, client, handshake.initialize, handshake.discover)

    async def _open(self, transport: str) -> UpstreamConnection:
        if transport == "stdio":
            prestarted, self._prestarted = self._prestarted, None
            return prestarted or StdioConnection(self._tasks, self._entry, self._context)
        try:
            return await self._open_web(transport)
        except Exception as error:
            cause = printable(redacted(str(error), (self._entry.url, *self._entry.blanked)))
            raise NotTaken(f"Server {printable(self._entry.name)} cannot be reached: {cause}.") from None

    async def _open_web(self, transport: str) -> UpstreamConnection:
        # The import and the trust store take long enough to stall every other upstream.
        http_client = await asyncio.to_thread(import_module, "mcp_durable.upstream.http_client")
        client = await asyncio.to_thread(http_client.new_client, self._entry.url, self._entry.network)
        from mcp_durable.upstream.sse import SseConnection
        from mcp_durable.upstream.streamable import StreamableConnection

        if transport == "sse":
            return SseConnection(self._tasks, self.credentials, self._context.limits, client)
        return StreamableConnection(self._tasks, self.credentials, self._context.limits, client, self._repeat_handshake)
