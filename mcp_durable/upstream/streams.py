"""The GET streams of legacy Streamable HTTP: the rest of a response that broke off, and the session's own stream.

It knows when to ask for a stream again, and how long an answer is awaited there. It leaves what arrives on it to
the connection, and never sends a request.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import httpx2

from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.upstream import http_client
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.web import Headers, WebConnection
from mcp_durable.wire.events import EventReader
from mcp_durable.wire.large.turns import InOrder

_RESUME_TRIES = 5
"""With their pauses they take 3 s, which outlasts the official clients' two."""
_LASTING = 1.0
"""A stream that was open for this long ended for being idle, and not for a fault."""
_WAIT_IN_DOUBT = 60.0
"""For an answer that nothing has promised. So long do the TypeScript clients wait."""


def event_reader(connection: WebConnection, origin: UpstreamRequest | None) -> EventReader:
    def on_event(kind: str, data: bytes) -> None:
        if kind == "message":
            frames.receive_in_order(in_order, data, origin)

    frames, in_order = connection.frames, InOrder()
    return EventReader(connection.limits, on_event, partial(frames.oversized, in_order, origin=origin), in_order)


def _stream_headers(session: Headers, events: EventReader) -> Headers:
    fields = {**session, "accept": "text/event-stream"}
    if events.last_id:
        fields["last-event-id"] = events.last_id
    return fields


def _is_final(status: int) -> bool:
    """Whether asking again for the same stream is useless."""
    return status < 500 and status not in (409, 429)


async def _read(response: httpx2.Response, events: EventReader) -> bool:
    """Whether the response was a stream."""
    if http_client.is_stream(response):
        await http_client.read_events(response.aiter_bytes(), events)
        return True
    if not response.is_success:
        return False
    are_events, chunks = await http_client.open_body(response)
    if are_events:
        await http_client.read_events(chunks, events)
    return are_events


async def resume(
    connection: WebConnection,
    request: UpstreamRequest,
    events: EventReader,
    session: Callable[[], Headers],
    session_lasts: Callable[[], bool],
) -> None:
    """Ask for the rest of a response, until the request has its outcome or the server has no more."""
    tries = 0
    while request.open and tries < _RESUME_TRIES:
        if events.retry is None:
            await asyncio.sleep(backoff(tries, 0.1, 15))
        else:
            await asyncio.sleep(max(events.retry, 0.01))
        if not session_lasts():
            return
        tries += 1
        last_id, began, status = events.last_id, connection.loop.time(), None
        with suppress(DurableError, *http_client.FAULTS):
            async with connection.fetch("GET", connection.url, _stream_headers(session(), events)) as response:
                status = response.status_code
                if await _read(response, events):
                    if events.retry is not None:
                        tries = 0  # the server is having us poll
                elif _is_final(status):
                    return
        if events.last_id != last_id or (status == 200 and connection.loop.time() - began > _LASTING):
            tries = 0


class SessionStream:
    """For what a server says outside any request. Some send their answers on it too."""

    def __init__(self, connection: WebConnection, session: Callable[[], Headers]) -> None:
        self._connection = connection
        self._session = session
        self._listening = False
        self._carries_answers = False
        self._awaited: dict[UpstreamRequest, asyncio.TimerHandle | None] = {}
        """With the end of the wait, for those in doubt."""

    def await_answer(self, request: UpstreamRequest, *, promised: bool) -> bool:
        """For a request whose own response is over. False if there is no stream on which its answer could come."""
        if self._listening:
            self._awaited[request] = None
            if not (promised or self._carries_answers):
                self._doubt(request)
        return self._listening

    def finished(self, request: UpstreamRequest) -> None:
        if request in self._awaited:
            self._carries_answers |= request.answered
            if timer := self._awaited.pop(request):
                timer.cancel()

    async def listen(self, opened: asyncio.Event) -> int | None:
        """Keep it open. Returns the status that ended it, or `None` if the server never offered one."""
        self._listening = True
        try:
            return await self._keep_open(opened)
        finally:
            self._listening = False
            opened.set()
            self._give_up_all()

    async def _keep_open(self, opened: asyncio.Event) -> int | None:
        connection, events = self._connection, event_reader(self._connection, None)
        failures, offered = 0, False
        while True:
            began, streamed = connection.loop.time(), False
            fields = _stream_headers(self._session(), events)
            with suppress(DurableError, *http_client.FAULTS):
                async with connection.fetch("GET", connection.url, fields) as response:
                    opened.set()
                    streamed = http_client.is_stream(response)  # also if it breaks
                    if await _read(response, events):
                        streamed = True
                    elif _is_final(response.status_code):
                        if not events.last_id or response.status_code == 404:
                            return response.status_code if offered else None
                        events.last_id = b""  # it may have refused only to resume
            offered |= streamed
            if streamed and connection.loop.time() - began > _LASTING:
                failures = 0
            else:
                failures += 1
            if failures >= _RESUME_TRIES:
                self._give_up_all()
            elif not events.last_id:  # what it says until the stream is open again may be lost
                for request in self._awaited:
                    self._doubt(request)
            await asyncio.sleep(max(events.retry or 0, backoff(failures, 0.1, 15)))

    def _doubt(self, request: UpstreamRequest) -> None:
        if self._awaited[request] is None:
            connection, why = self._connection, "ended its response without an answer, and sent none on its stream"
            self._awaited[request] = connection.loop.call_later(_WAIT_IN_DOUBT, connection.give_up, request, why)

    def _give_up_all(self) -> None:
        for request in list(self._awaited):
            self._connection.give_up(request, "ended its response without an answer, and has no stream open for one")
