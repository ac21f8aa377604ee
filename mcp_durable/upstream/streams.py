"""The GET streams of legacy Streamable HTTP: the rest of a response that broke off, and the session's own stream.

It knows when to ask for a stream again, and leaves what arrives on it to the connection. It never sends a request.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mcp_durable.core.backoff import backoff
from mcp_durable.core.errors import DurableError
from mcp_durable.upstream import http_client
from mcp_durable.upstream.pending import UpstreamRequest
from mcp_durable.upstream.web import Headers, WebConnection
from mcp_durable.wire.events import EventReader

_RESUME_TRIES = 4


def event_reader(connection: WebConnection, origin: UpstreamRequest | None) -> EventReader:
    def on_event(kind: str, data: bytes) -> None:
        if kind == "message":
            connection.receive(data, origin)

    return EventReader(connection.limits, on_event, partial(connection.oversized, origin=origin))


def _stream_headers(session: Headers, events: EventReader) -> Headers:
    fields = {**session, "accept": "text/event-stream"}
    if events.last_id:
        fields["last-event-id"] = events.last_id
    return fields


def _is_final(status: int) -> bool:
    """Whether asking again for the same stream is useless."""
    return status < 500 and status not in (409, 429)


async def resume(
    connection: WebConnection,
    request: UpstreamRequest,
    events: EventReader,
    session: Headers,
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
        last_id = events.last_id
        with suppress(DurableError, *http_client.FAULTS):
            async with connection.fetch("GET", connection.url, _stream_headers(session, events)) as response:
                if http_client.is_stream(response):
                    await http_client.read_events(response, events)
                    if events.retry is not None:
                        tries = 0  # the server is having us poll
                elif _is_final(response.status_code):
                    return
        if events.last_id != last_id:
            tries = 0


async def listen(
    connection: WebConnection, session: Headers, opened: asyncio.Event, on_gap: Callable[[], None]
) -> int | None:
    """Keep the session's stream open. Returns the status that ended it, or `None` if the server never offered one.

    `on_gap` is called when what the server said meanwhile cannot be had any more.
    """
    events = event_reader(connection, None)
    failures, offered = 0, False
    while True:
        began, streamed = connection.loop.time(), False
        with suppress(DurableError, *http_client.FAULTS):
            async with connection.fetch("GET", connection.url, _stream_headers(session, events)) as response:
                opened.set()
                if http_client.is_stream(response):
                    offered = streamed = True
                    await http_client.read_events(response, events)
                elif _is_final(response.status_code):
                    if not events.last_id or response.status_code == 404:
                        return response.status_code if offered else None
                    events.last_id = b""  # it may have refused only to resume
        if streamed and connection.loop.time() - began > 1:
            failures = 0
        else:
            failures += 1
        if not events.last_id or failures >= _RESUME_TRIES:
            on_gap()
        await asyncio.sleep(max(events.retry or 0, backoff(failures, 0.1, 15)))
