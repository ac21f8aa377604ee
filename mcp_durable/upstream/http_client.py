"""HTTP clients and responses, set up for requests that must not be sent twice.

It knows `httpx2`, which importing this module imports, and nothing of sessions or credentials. No client made here
retries a request or follows a redirect by itself.
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

import anyio
import httpx2

from mcp_durable import __version__
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import keep_alive
from mcp_durable.upstream import pacing
from mcp_durable.wire import events as wire_events
from mcp_durable.wire import headers as wire_headers
from mcp_durable.wire.events import EventReader
from mcp_durable.wire.network import Network

FAULTS = (httpx2.HTTPError, httpx2.InvalidURL, httpx2.StreamError, OSError, ValueError)

_CONNECT_TIMEOUT = 30.0
"""As long as the most patient of the official clients."""
_LONGEST_ERROR = 2**20
_SLICE = 64 * 1024


def new_client(url: str, variables: Mapping[str, str]) -> httpx2.AsyncClient:
    """Blocks while it loads the trust store."""
    network = Network(variables)
    network.prepare(httpx2.URL(url))
    return httpx2.AsyncClient(
        headers={"User-Agent": f"mcp-durable/{__version__}"},
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        transport=network,
        trust_env=False,
    )


def is_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return response.is_success and kind.lower().startswith("text/event-stream")


async def open_body(response: httpx2.Response) -> tuple[bool, AsyncIterator[bytes]]:
    """Whether the body is events, as its first bytes show, and all of its chunks."""
    rest, head = response.aiter_bytes(), b""
    async for chunk in rest:
        head += chunk
        if len(wire_events.opening(head)) == wire_events.LONGEST_FIELD or len(head) > _SLICE:
            break

    async def chunks() -> AsyncIterator[bytes]:
        yield head
        async for chunk in rest:
            yield chunk

    return wire_events.are_events(head, labelled=is_stream(response)), chunks()


def marks_its_end(response: httpx2.Response) -> bool:
    """Any other body ends when its connection does, so one that was cut short looks whole."""
    return "content-length" in response.headers or "transfer-encoding" in response.headers


def raw_header(response: httpx2.Response, name: str) -> bytes | None:
    """As it came, so that it can be given back unchanged. `name` is in lower case."""
    return next((value for key, value in response.headers.raw if key.lower() == name.encode()), None)


def trace_headers(params: JsonObject) -> dict[str, str]:
    meta = object_at(params, "_meta")
    found = ((name, meta.get(name)) for name in ("traceparent", "tracestate", "baggage"))
    return {
        name: value
        for name, value in found
        if isinstance(value, str) and len(value) <= 4096 and wire_headers.is_plain(value)
    }


async def read_error_body(response: httpx2.Response) -> bytes:
    """As much of an error's body as comes quickly. The status stands whatever becomes of the body."""
    body = b""
    with suppress(*FAULTS), anyio.move_on_after(5):
        async for chunk in response.aiter_bytes():
            body += chunk
            ends_an_event = body.endswith((b"\n\n", b"\r\n\r\n"))  # its stream may stay open
            if len(body) > _LONGEST_ERROR or (ends_an_event and b'"id"' in chunk):
                break
    return body


async def read_events(chunks: AsyncIterator[bytes], events: EventReader) -> None:
    events.restart()
    pacer = pacing.StreamPacer()
    async for chunk in chunks:
        for start in range(0, len(chunk), _SLICE):  # a compressed stream comes in far larger chunks
            pacer.begin(data := chunk[start : start + _SLICE])
            events.feed(data)
            if pause := pacer.pause():
                await anyio.sleep(pause)
            await events.in_order.catch_up()


async def enable_keep_alive(event: str, info: Mapping[str, Any]) -> None:
    """No read has a time limit, so the kernel must notice a peer that has vanished."""
    if event.endswith(".connect_tcp.complete"):
        with suppress(OSError):
            sock = info["return_value"].get_extra_info("socket")
            keep_alive.enable(sock, idle=60, interval=15, probes=4)
