"""HTTP clients and responses, set up for requests that must not be sent twice.

It knows `httpx2`, which importing this module imports, and nothing of sessions or credentials. No client made here
retries a request or follows a redirect by itself.
"""

import logging
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import anyio
import httpx2

from mcp_durable import __version__
from mcp_durable.core.hosts import is_loopback
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.upstream import pacing
from mcp_durable.wire import headers as wire_headers
from mcp_durable.wire.events import EventReader

logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs every URL
logging.getLogger("httpcore2").setLevel(logging.WARNING)  # and this one every header

FAULTS = (httpx2.HTTPError, httpx2.InvalidURL, httpx2.StreamError, OSError, ValueError)

# A request written to a connection that the server is closing has an unknown fate. Servers close idle
# ones after 2 s or more, so we stop using them sooner.
_IDLE_EXPIRY = 1.0
_CONNECT_TIMEOUT = 5.0
_LONGEST_ERROR = 2**20
_SLICE = 64 * 1024


@cache
def _tls_context(*, trust_env: bool) -> ssl.SSLContext:
    """One for all clients: each principal has a client for each server, and a trust store takes a megabyte."""
    return httpx2.create_ssl_context(trust_env=trust_env)


def new_client(url: str) -> httpx2.AsyncClient:
    """Blocks while it loads the trust store."""
    target = httpx2.URL(url)
    trust_env = not (target.scheme == "http" and is_loopback(target.host))
    return httpx2.AsyncClient(
        headers={"User-Agent": f"mcp-durable/{__version__}"},
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_EXPIRY),
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        trust_env=trust_env,
        verify=_tls_context(trust_env=trust_env),
    )


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def is_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return response.is_success and kind.lower().startswith("text/event-stream")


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
            if len(body) > _LONGEST_ERROR:
                break
    return body


async def read_events(response: httpx2.Response, events: EventReader) -> None:
    events.restart()
    pacer = pacing.StreamPacer()
    async for chunk in response.aiter_bytes():
        for start in range(0, len(chunk), _SLICE):  # a compressed stream comes in far larger chunks
            pacer.begin(data := chunk[start : start + _SLICE])
            events.feed(data)
            if pause := pacer.pause():
                await anyio.sleep(pause)


async def enable_keep_alive(event: str, info: Mapping[str, Any]) -> None:
    """No read has a time limit, so the kernel must notice a peer that has vanished."""
    if event == "connection.connect_tcp.complete":
        with suppress(OSError):
            sock = info["return_value"].get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
