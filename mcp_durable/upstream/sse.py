"""The transport of 2024-11-05: everything arrives on one GET stream, which names where to POST.

The stream is the session. When it ends the connection does, and starting anew is left to the supervisor.
"""

import asyncio

import httpx2

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.upstream import http_client
from mcp_durable.upstream.contract import NotTaken, Peer, RefusedByStatus, UpstreamError
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.web import WebConnection
from mcp_durable.wire import messages
from mcp_durable.wire.events import EventReader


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
                self.receive(data)
            elif kind == "endpoint":
                endpoint = self.url.join(data.decode().strip())
                if not http_client.same_origin(endpoint, self.url):
                    raise NotTaken(self.describe("named an endpoint on another origin, which is not used"))
                self._endpoint = endpoint
                if not opened.done():
                    opened.set_result(None)

        try:
            async with self.fetch("GET", self.url, {"accept": "text/event-stream"}) as response:
                if not response.is_success:
                    raise self.status_error(response, await http_client.read_error_body(response))
                if not http_client.is_stream(response):
                    raise RefusedByStatus(self.describe('does not speak MCP at its "url"'), 404)
                await http_client.read_events(response, EventReader(self.limits, on_event, self.oversized))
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
        async with self.fetch("POST", self._endpoint, http_client.trace_headers(params), frame, request) as response:
            body = await http_client.read_error_body(response)
        if not response.is_success:
            self.conclude_failure(request, response, body)
            if response.status_code == 404:
                self.end(self.describe("no longer knows the session"))

    async def post_message(self, message: JsonObject) -> None:
        async with self.fetch("POST", self._endpoint, {}, jsontext.encode(message)) as response:
            body = await http_client.read_error_body(response)
        if not response.is_success:
            raise self.status_error(response, body)
