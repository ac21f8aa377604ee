"""The transport of 2024-11-05: everything arrives on one GET stream, which names where to POST."""

import asyncio

import httpx2

from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.upstream import web
from mcp_durable.upstream.connection import UpstreamRequest
from mcp_durable.upstream.contract import NotTaken, Peer, RefusedByStatus
from mcp_durable.wire import messages
from mcp_durable.wire.events import EventReader


class SseConnection(web.WebConnection):
    _endpoint: httpx2.URL

    async def open(self) -> None:
        opened: asyncio.Future[DurableError | None] = self.loop.create_future()
        self.spawn(self._listen(opened))
        if error := await opened:
            raise error

    async def _listen(self, opened: asyncio.Future[DurableError | None]) -> None:
        def on_event(kind: str, data: bytes) -> None:
            if kind == "message":
                self.receive(data)
            elif kind == "endpoint":
                endpoint = self.url.join(data.decode().strip())
                if not web.same_origin(endpoint, self.url):
                    raise NotTaken(self.sentence("named an endpoint on another origin, which is not used"))
                self._endpoint = endpoint
                if not opened.done():
                    opened.set_result(None)

        try:
            async with self.fetch("GET", self.url, {"accept": "text/event-stream"}) as response:
                if not response.is_success:
                    raise self.status_error(response, await web.read_refusal(response))
                if not web.is_stream(response):
                    raise RefusedByStatus(self.sentence('does not speak MCP at its "url"'), 404)
                await web.pump(response, EventReader(self.limits, on_event, self.oversized))
            error: DurableError = NotTaken(self.sentence("closed its event stream"))
        except Exception as fault:
            error = self.fault_error(fault, left=opened.done())
        if not opened.done():
            opened.set_result(error)
        self.end(error.message)

    async def established(self, peer: Peer) -> None:
        self.peer = peer
        if not peer.modern:
            await self.attempt(messages.notification("notifications/initialized"))

    async def carry(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        async with self.fetch("POST", self._endpoint, web.trace_headers(params), frame, request) as response:
            body = await web.read_refusal(response)
        if not response.is_success:
            self.refusal(request, response, body)
            if response.status_code == 404:
                self.end(self.sentence("no longer knows the session"))

    async def deliver(self, message: JsonObject) -> None:
        async with self.fetch("POST", self._endpoint, {}, jsontext.encode(message)) as response:
            body = await web.read_refusal(response)
        if not response.is_success:
            raise self.status_error(response, body)
