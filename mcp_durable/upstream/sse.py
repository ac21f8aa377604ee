"""The transport of 2024-11-05: everything arrives on one GET stream, which names where to POST.

The stream is the session. When it ends the connection does, and starting anew is left to the supervisor.
"""

import asyncio
from contextlib import suppress
from functools import partial

import anyio
import httpx2

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream import http_client, statuses
from mcp_durable.upstream.contract import LoginRequired, NotTaken, Peer, RefusedByStatus, UpstreamError
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.session import PROBE_TIMEOUT
from mcp_durable.upstream.web import WebConnection
from mcp_durable.wire import messages, redirects
from mcp_durable.wire.events import EventReader, last_message
from mcp_durable.wire.large.turns import InOrder


class SseConnection(WebConnection):
    _endpoint: httpx2.URL

    async def open(self) -> None:
        opened: asyncio.Future[UpstreamError | None] = self.loop.create_future()
        self.tasks.start(self._listen, opened)
        if error := await asyncio.shield(opened):
            raise error

    async def _listen(self, opened: asyncio.Future[UpstreamError | None]) -> None:
        def on_event(kind: str, data: bytes) -> None:
            if kind == "message":
                self.frames.receive_in_order(in_order, data)
            elif kind == "endpoint":
                base = self.url if redirects.within_origin(self.url, response.url) else response.url
                endpoint = base.join(data.decode().strip())
                if not redirects.within_origin(base, endpoint):
                    raise NotTaken(self.describe("named an endpoint on another origin, which is not used"))
                self._endpoint = endpoint
                if not opened.done():
                    opened.set_result(None)

        in_order = InOrder()
        try:
            async with self.fetch("GET", self.url, {"accept": "text/event-stream"}) as response:
                if not response.is_success:
                    raise self.status_error(response, await http_client.read_error_body(response))
                if not http_client.is_stream(response):
                    raise RefusedByStatus(self.describe('does not speak MCP at its "url"'), 404)
                events = EventReader(self.limits, on_event, partial(self.frames.oversized, in_order), in_order)
                await http_client.read_events(response.aiter_bytes(), events)
            error: UpstreamError = NotTaken(self.describe("closed its event stream"))
        except Exception as fault:
            error = self.fault_error(fault, maybe_taken=opened.done())
        if not opened.done():
            opened.set_result(error)
        self.end(error.message, error.quote)

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if not peer.modern:
            await self.try_post(messages.notification("notifications/initialized"))

    async def post_request(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        forgotten = self.describe("no longer knows the session")
        fields = http_client.trace_headers(params)
        try:
            async with self.fetch("POST", self._endpoint, fields, frame, request) as response:
                body = await http_client.read_error_body(response)
        except LoginRequired:
            if not await self._has_expired():
                raise
            self.loop.call_soon(self.end_if_idle, forgotten)
            raise NotTaken(forgotten) from None  # the next connection finds out whether a login is needed
        if response.is_success:
            return
        gone = response.status_code in statuses.NO_SUCH_SESSION and not self.names_request(body, request)
        gone = gone or await self._has_expired()
        self.conclude_failure(request, response, body)
        if gone:
            self.end(forgotten)

    async def _has_expired(self) -> bool:
        """Whether a session that has had its handshake turns even a ping away."""
        if self.peer is None:
            return False
        ping = jsontext.encode(messages.request(f"session-{self.next_id()}", "ping"))
        with suppress(UpstreamError, *http_client.FAULTS), anyio.move_on_after(PROBE_TIMEOUT):
            try:
                async with self.fetch("POST", self._endpoint, {}, ping) as response:
                    error = object_at(last_message(await http_client.read_error_body(response)), "error")
                    return statuses.refuses_session("ping", response.status_code, error)
            except LoginRequired:
                return True
        return False

    async def post_message(self, message: JsonObject) -> None:
        async with self.fetch("POST", self._endpoint, {}, jsontext.encode(message)) as response:
            body = await http_client.read_error_body(response)
        if not response.is_success:
            raise self.status_error(response, body)
