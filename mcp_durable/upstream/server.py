"""One upstream for one principal, as its callers see it: the same object across all its restarts.

It knows how to word a request for the upstream's era, and leaves keeping a connection to `Supervisor`. It repeats a
request only when the upstream refused an access token that has since been replaced.
"""

import asyncio

from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.units import spoken_duration
from mcp_durable.upstream import listing
from mcp_durable.upstream.connection import with_era_meta
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientIdentity,
    Exchange,
    Listener,
    TokenRenewed,
)
from mcp_durable.upstream.pending import Unsent
from mcp_durable.upstream.supervisor import SHORT_WAIT, Supervisor
from mcp_durable.wire import messages


class Upstream(Supervisor):
    def send(
        self,
        method: str,
        params: JsonObject,
        *,
        client: ClientIdentity | None = None,
        listener: Listener | None = None,
        input_schema: JsonObject | None = None,
    ) -> Exchange:
        """Never raises or blocks: whatever goes wrong is the exchange's outcome."""
        connection, peer = self._connection, self.peer
        if connection is None or peer is None:
            return Unsent(self._why_down())
        self.last_used = self._loop.time()
        return connection.send(method, with_era_meta(params, client, modern=peer.modern), listener, input_schema)

    async def ask(
        self,
        method: str,
        params: JsonObject,
        *,
        client: ClientIdentity | None = None,
        listener: Listener | None = None,
        timeout: float | None = None,
        input_schema: JsonObject | None = None,
    ) -> JsonObject:
        """The upstream's answer. `timeout` covers the wait for a start too."""
        deadline = None if timeout is None else self._loop.time() + timeout

        async def once() -> JsonObject:
            await self.ready(timeout)
            exchange = self.send(method, params, client=client, listener=listener, input_schema=input_schema)
            reason = "The caller cancelled the request."
            try:
                async with asyncio.timeout_at(deadline):
                    return await exchange.answer
            except TimeoutError:
                reason, limit = "The request timed out.", spoken_duration(timeout or 0)
                raise AnswerLost(f"Server {self._name} did not answer {method} within {limit}.") from None
            finally:
                exchange.cancel(reason)
                exchange.close()

        with self.hold():
            try:
                return await once()
            except TokenRenewed:
                return await once()

    async def list_all(self, kind: str, client: ClientIdentity | None = None) -> JsonObject:
        """Every page of a listing, merged into the first."""
        method = f"{kind}/list"
        declared = kind.partition("/")[0] in (await self.ready()).capabilities
        # Some servers have tools and do not say so, and clients list them all the same.
        if not declared and kind != "tools":
            return {listing.KEYS[kind]: []}
        timeout = max(self.entry.startup_timeout, 60) if declared else SHORT_WAIT

        async def ask(params: JsonObject) -> JsonObject:
            try:
                return await self.ask(method, params, client=client, timeout=timeout)
            except AnswerLost:
                if declared or params or not self.up:
                    raise
                return {}  # some servers never answer a method that they do not know

        try:
            return await listing.read_all(kind, ask, declared=declared)
        except listing.BadListing as error:
            said = printable(redacted(str(error), self.entry.secrets)[:500].rstrip("."))
            raise DurableError(f"Server {self._name} answered {method} with {said}.", code="upstream_error") from None

    def notify(self, method: str, params: JsonObject | None = None) -> None:
        if self._connection is not None and self.peer is not None and not self.peer.modern:
            self._connection.post(messages.notification(method, params))

    async def subscribe(self, uri: str) -> JsonObject:
        with self.hold():
            peer = await self.ready()
            assert self._connection is not None
            return await self._subscriptions.add(self._connection, peer, uri)

    async def unsubscribe(self, uri: str) -> JsonObject:
        return await self._subscriptions.remove(self._connection, uri)

    async def set_log_level(self, level: str) -> None:
        await self._subscriptions.set_level(self._connection, level)
