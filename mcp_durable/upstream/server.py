"""One upstream for one principal, as its callers see it: the same object across all its restarts.

It knows how to word a request for the upstream's era, and leaves keeping a connection to `Supervisor`. It repeats a
request only when the upstream refused an access token that has since been replaced.
"""

import asyncio
from contextlib import suppress

from mcp_durable.core import outgoing
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.core.units import spoken_duration
from mcp_durable.upstream import listing
from mcp_durable.upstream.contract import (
    AnswerLost,
    ClientIdentity,
    Exchange,
    Listener,
    Quote,
    TokenRenewed,
    UpstreamError,
)
from mcp_durable.upstream.eras import with_era_meta
from mcp_durable.upstream.pending import Unsent
from mcp_durable.upstream.supervisor import SHORT_WAIT, Supervisor
from mcp_durable.wire import messages

_SAME_UNDER_ANY_ROOTS = ("tools/list", "ping", "logging/setLevel")


class Upstream(Supervisor):
    _refuses_meta = False
    """Tracing must not cost it every call. The one that showed this is not sent again, since it has its answer."""

    def send(
        self,
        method: str,
        params: JsonObject,
        *,
        client: ClientIdentity | None = None,
        listener: Listener | None = None,
        input_schema: JsonObject | None = None,
        owner: str = "",
    ) -> Exchange:
        """Never raises or blocks: whatever goes wrong is the exchange's outcome.

        `owner` is the path of the envelope that it is sent for, which any request with a caller's data must give.
        """
        connection, peer = self._connection, self.peer
        if connection is None or peer is None:
            return Unsent(self.why_down())
        self.last_used = self._loop.time()
        only_traced = outgoing.has_only_trace(params)
        if only_traced and self._refuses_meta:
            params = {name: value for name, value in params.items() if name != "_meta"}
        params = with_era_meta(params, client, modern=peer.modern)
        exchange = connection.send(method, params, listener, input_schema, owner)
        if only_traced and not self._refuses_meta:
            exchange.answer.add_done_callback(self._note_complaint)
        return exchange

    def _note_complaint(self, answer: asyncio.Future[JsonObject]) -> None:
        if not answer.cancelled() and answer.exception() is None:
            self._refuses_meta |= outgoing.complains_of_meta(answer.result())

    def note_job(self, owner: str) -> None:
        """It has work of this owner's under way, with no request open."""
        if self._connection is not None:
            self._connection.router.note_unreported_work(owner)

    async def ask(
        self,
        method: str,
        params: JsonObject,
        *,
        client: ClientIdentity | None = None,
        listener: Listener | None = None,
        timeout: float | None = None,
        input_schema: JsonObject | None = None,
        owner: str = "",
    ) -> JsonObject:
        """The upstream's answer. `timeout` covers the wait for a start too.

        With a `listener`, the owner waits and nothing is stored, so an error quotes whatever the owner may see.
        """
        deadline = None if timeout is None else self._loop.time() + timeout

        async def once() -> JsonObject:
            await self.ready(timeout)
            if owner and method not in _SAME_UNDER_ANY_ROOTS:
                await self.roots.settle()
            exchange = self.send(
                method, params, client=client, listener=listener, input_schema=input_schema, owner=owner
            )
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

        try:
            with self.hold():
                with suppress(TokenRenewed):
                    return await once()
                return await once()
        except UpstreamError as error:
            if listener and owner and (quoted := error.quote.for_viewer(owner)):
                raise UpstreamError(f"{error.message} {quoted}", code=error.code) from None
            raise

    async def check(self, timeout: float) -> None:
        """Bring `contact` up to date, by a request that does nothing. It starts no server, and keeps none up."""
        connection, peer = self._connection, self.peer
        if connection is None or peer is None:
            return
        method = "server/discover" if peer.modern else "ping"
        exchange = connection.send(method, with_era_meta({}, self.client, modern=peer.modern))
        try:
            with suppress(UpstreamError):  # the connection has noted what that says of the server
                await asyncio.wait_for(exchange.answer, timeout)
        except TimeoutError:
            connection.note_contact(connection.describe(f"did not answer {method} within {spoken_duration(timeout)}"))
        finally:
            exchange.close()

    async def list_all(
        self, kind: str, client: ClientIdentity | None = None, *, page_timeout: float | None = None
    ) -> JsonObject:
        """Every page of a listing, merged into the first."""
        method = f"{kind}/list"
        declared = kind.partition("/")[0] in (await self.ready()).capabilities
        # Some servers have tools and do not say so, and clients list them all the same.
        if not declared and kind != "tools":
            return {listing.KEYS[kind]: []}
        timeout = (page_timeout or max(self.entry.startup_timeout, 60)) if declared else SHORT_WAIT

        async def ask(params: JsonObject) -> JsonObject:
            try:
                return await self.ask(method, params, client=client, timeout=timeout)
            except AnswerLost:
                if declared or params or not self.up:
                    raise
                return {}  # some servers never answer a method that they do not know

        try:
            return await listing.read_all(kind, ask, declared=declared, limits=self.limits)
        except listing.BadListing as bad:
            raise self.bad_listing(method, bad) from None

    def bad_listing(self, method: str, bad: listing.BadListing) -> UpstreamError:
        error = UpstreamError(f"Server {self._name} answered {method} with {bad}.", code="upstream_error")
        said = printable(redacted(bad.said, self.entry.blanked)[:500])
        return error.quoting(Quote(said and f"It said: {said}", self._dialer.owners.common))

    def notify(self, method: str, params: JsonObject | None = None) -> None:
        if self._connection is not None and self.peer is not None and not self.peer.modern:
            self._connection.post(messages.notification(method, params))
            if method == "notifications/roots/list_changed":
                self.roots.expect_question()

    async def subscribe(self, uri: str, owner: str = "") -> JsonObject:
        with self.hold():
            peer = await self.ready()
            if owner:
                self._dialer.owners.add(owner)
            assert self._connection is not None
            return await self._subscriptions.add(self._connection, peer, uri)

    async def unsubscribe(self, uri: str) -> JsonObject:
        return await self._subscriptions.remove(self._connection, uri)

    def keep_log_level(self, level: str) -> None:
        """It has taken this level, and is to get it again after a restart."""
        self._subscriptions.level = level

    async def set_log_level(self, level: str) -> None:
        await self._subscriptions.set_level(self._connection, level)
