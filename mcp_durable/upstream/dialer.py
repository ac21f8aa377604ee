"""From a catalog entry to a connection whose handshake is done."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.units import spoken_duration
from mcp_durable.upstream import handshake
from mcp_durable.upstream.connection import UpstreamConnection
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientProfile,
    Listener,
    NotTaken,
    Peer,
    RefusedByStatus,
    TokenRenewed,
)
from mcp_durable.upstream.credentials import Credentials
from mcp_durable.upstream.stdio import Site, StdioConnection

_WRONG_TRANSPORT = (400, 404, 405, 406)


class Dialer:
    """Opens one connection after another to an upstream, and remembers which era worked."""

    def __init__(
        self,
        entry: ServerEntry,
        principal: str,
        client: ClientProfile | None,
        site: Site,
        renew: Callable[[UpstreamConnection], Awaitable[None]],
        spare: UpstreamConnection | None,
    ) -> None:
        self._entry = entry
        self._client = client
        self._site = site
        self._renew = renew
        self._credentials = Credentials(site.home, entry, principal)
        self._modern: bool | None = None
        self.spare = spare
        """A process that was started ahead of need."""
        self.connection: UpstreamConnection | None = None
        """The latest, whether or not its handshake succeeded. Whoever dials must close it."""

    async def dial(self, listener: Listener) -> tuple[UpstreamConnection, Peer]:
        """Raises `NotTaken`, and nothing else."""
        try:
            async with asyncio.timeout(self._entry.startup_timeout):
                try:
                    return await self._either_transport(listener)
                except TokenRenewed:
                    return await self._either_transport(listener)
        except TimeoutError:
            error = self._mute()
        except AnswerLost as lost:
            error = NotTaken(lost.message)
        except NotTaken as unsent:
            error = unsent
        self._modern = None
        raise error

    async def new_session(self, connection: UpstreamConnection) -> Peer:
        try:
            async with asyncio.timeout(self._entry.startup_timeout):
                peer = await handshake.initialize(connection, self._client)
                await connection.established(peer)
        except TimeoutError:
            raise self._mute() from None
        return peer

    async def hang_up(self) -> None:
        if self.connection is not None:
            await self.connection.close()
            self.connection = None

    def _mute(self) -> NotTaken:
        limit = spoken_duration(self._entry.startup_timeout)
        clues = self.connection.clues() if self.connection else ""
        return NotTaken(
            f"Server {printable(self._entry.name)} did not answer the handshake within {limit}. Check that "
            f"it is an MCP server; if it is only slow, raise its startup_timeout_sec.{clues}"
        )

    async def _either_transport(self, listener: Listener) -> tuple[UpstreamConnection, Peer]:
        transport = self._entry.transport
        try:
            return await self._over(transport, listener)
        except RefusedByStatus as refusal:
            if refusal.status not in _WRONG_TRANSPORT:
                raise
            try:
                return await self._over("sse" if transport == "http" else "http", listener)
            except RefusedByStatus:
                raise refusal from None

    async def _over(self, transport: str, listener: Listener) -> tuple[UpstreamConnection, Peer]:
        while True:
            await self.hang_up()
            connection = self.connection = await self._open(transport)
            connection.listener = listener
            await connection.open()
            try:
                peer = await self._greet(connection, transport)
            except handshake.StartOver as found:
                self._modern = found.modern
                continue
            await connection.established(peer)
            self._modern = peer.modern
            return connection, peer

    def _greet(self, connection: UpstreamConnection, transport: str) -> Awaitable[Peer]:
        era, client = self._entry.era, self._client
        if era == "legacy":
            return handshake.initialize(connection, client)
        if era == "modern":
            return handshake.discover(connection, client)
        if self._modern:
            return handshake.in_turn(connection, client, handshake.discover, handshake.initialize)
        if self._modern is None and client and client.modern and transport != "sse":
            return handshake.modern_first(connection, client)
        return handshake.in_turn(connection, client, handshake.initialize, handshake.discover)

    async def _open(self, transport: str) -> UpstreamConnection:
        if transport == "stdio":
            spare, self.spare = self.spare, None
            return spare or StdioConnection(self._entry, self._site)
        try:
            return await self._open_web(transport)
        except Exception as error:
            cause = printable(redacted(str(error), (self._entry.url, *self._entry.secrets)))
            raise NotTaken(f"Server {printable(self._entry.name)} cannot be reached: {cause}.") from None

    async def _open_web(self, transport: str) -> UpstreamConnection:
        # The import and the trust store take long enough to stall every other upstream.
        web = await asyncio.to_thread(import_module, "mcp_durable.upstream.web")
        client = await asyncio.to_thread(web.new_client, self._entry.url)
        from mcp_durable.upstream.sse import SseConnection
        from mcp_durable.upstream.streamable import StreamableConnection

        if transport == "sse":
            return SseConnection(self._credentials, self._site.limits, client)
        return StreamableConnection(self._credentials, self._site.limits, client, self._renew)
