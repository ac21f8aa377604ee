"""HTTP for one upstream: credentials, redirects, and what a status or a fault says about a request.

Importing this module imports `httpx2`. No message here shows a URL's path or query, which may hold a secret.
"""

import asyncio
import logging
import socket
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from mcp_durable import __version__
from mcp_durable.core import jsontext
from mcp_durable.core.errors import DurableError
from mcp_durable.core.hosts import is_loopback
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import redacted
from mcp_durable.upstream.connection import UpstreamConnection, UpstreamRequest
from mcp_durable.upstream.contract import AnswerLost, NotTaken, RefusedByStatus, TokenRenewed
from mcp_durable.upstream.credentials import Credentials
from mcp_durable.wire import headers as wire_headers
from mcp_durable.wire.events import EventReader
from mcp_durable.wire.messages import Limits

logger = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs every URL
logging.getLogger("httpcore2").setLevel(logging.WARNING)  # and this one every header

FAULTS = (httpx2.HTTPError, httpx2.InvalidURL, httpx2.StreamError, OSError, ValueError)

# A request written to a connection that the server is closing has an unknown fate. Servers close idle
# ones after 2 s or more, so we stop using them sooner.
_IDLE_EXPIRY = 1.0
_CONNECT_TIMEOUT = 5.0
# These come back after the work was done, or from middleware that stopped waiting for it.
_MAY_HAVE_RUN = frozenset({302, 303, 408, 499})


def new_client(url: str) -> httpx2.AsyncClient:
    """Blocks while it loads the trust store."""
    target = httpx2.URL(url)
    return httpx2.AsyncClient(
        headers={"User-Agent": f"mcp-durable/{__version__}"},
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_EXPIRY),
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        trust_env=not (target.scheme == "http" and is_loopback(target.host)),
    )


def same_origin(one: httpx2.URL, other: httpx2.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def is_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return response.is_success and kind.lower().startswith("text/event-stream")


def trace_headers(params: JsonObject) -> dict[str, str]:
    meta = object_at(params, "_meta")
    found = ((name, meta.get(name)) for name in ("traceparent", "tracestate", "baggage"))
    return {
        name: value
        for name, value in found
        if isinstance(value, str) and len(value) <= 4096 and wire_headers.is_plain(value)
    }


async def read_refusal(response: httpx2.Response) -> bytes:
    """As much of an error's body as comes quickly. The status stands whatever becomes of the body."""
    body = b""
    with suppress(*FAULTS):
        async with asyncio.timeout(5):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > 2**20:
                    break
    return body


def parsed(body: bytes) -> JsonObject:
    try:
        return object_at(jsontext.loads(body))
    except (ValueError, RecursionError):
        return {}


async def pump(response: httpx2.Response, events: EventReader) -> None:
    events.restart()
    async for chunk in response.aiter_bytes():
        events.feed(chunk)


async def _keep_alive(event: str, info: Mapping[str, Any]) -> None:
    """No read has a time limit, so the kernel must notice a peer that has vanished."""
    if event == "connection.connect_tcp.complete":
        with suppress(OSError):
            sock = info["return_value"].get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 15), ("TCP_KEEPCNT", 4)):
                if hasattr(socket, name):
                    sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class WebConnection(UpstreamConnection):
    """What Streamable HTTP and the older SSE transport have in common."""

    def __init__(self, credentials: Credentials, limits: Limits, client: httpx2.AsyncClient) -> None:
        super().__init__(credentials.entry, limits)
        self.url = httpx2.URL(self.entry.url)
        self._credentials = credentials
        self._client = client
        self._carriers: dict[int, asyncio.Task[None]] = {}
        self._posts: set[asyncio.Task[None]] = set()
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def fetch(
        self,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str | bytes],
        body: bytes | None = None,
        request: UpstreamRequest | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """One HTTP request. It follows only 307 and 308, which decline it, and only within its origin."""

        async def content(body: bytes) -> AsyncIterator[bytes]:
            if request is not None:
                if request.cancelled or not request.open:
                    raise NotTaken(self.sentence("was not sent the request, which was cancelled first"))
                request.left = True
            yield body

        token = await self._credentials.token()
        fields: dict[str, str | bytes] = {name.lower(): value for name, value in self.entry.headers.items()}
        fields |= {name.lower(): value for name, value in headers.items()}
        if token is not None:
            fields["authorization"] = f"Bearer {token}"
        if body is not None:
            fields |= {"content-type": "application/json", "content-length": str(len(body))}
        raw = [(k.encode(), v.encode() if isinstance(v, str) else v) for k, v in fields.items()]
        for hops_left in (3, 2, 1, 0):
            async with self._client.stream(
                method,
                url,
                headers=raw,
                content=None if body is None else content(body),
                extensions={"trace": _keep_alive},
            ) as response:
                status = response.status_code
                if request is not None and status in (307, 308, 401):
                    request.left = False
                if status in (307, 308) and hops_left and "location" in response.headers:
                    url = url.join(response.headers["location"])
                    if same_origin(url, self.url):
                        continue
                challenge = response.headers.get("www-authenticate", "")
                if status == 401 or (status == 403 and "insufficient_scope" in challenge):
                    if request is not None:
                        request.left = False
                    raise await self._credentials.refused(token, status, challenge)
                self._credentials.accepted(token)
                yield response
                return

    def status_error(self, response: httpx2.Response, body: bytes) -> DurableError:
        """What a status that brought no answer means."""
        status = response.status_code
        predicate = f"answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
        said = object_at(parsed(body), "error").get("message")
        if said is None and "html" not in response.headers.get("content-type", ""):
            said = body.decode("utf-8", "replace")
        if response.is_redirect:
            predicate += ', a redirect that is not followed. Put its final address in "url"'
        elif isinstance(said, str) and said.strip():
            said = redacted(said, (*self.entry.secrets, *self._credentials.secrets))
            predicate += f": {said.strip()[:300].rstrip('.')}"
        if 300 <= status < 500 and status not in _MAY_HAVE_RUN:
            return RefusedByStatus(self.sentence(predicate), status)
        return AnswerLost(self.sentence(predicate))

    def refusal(self, request: UpstreamRequest, response: httpx2.Response, body: bytes) -> None:
        """Conclude a request whose status is not a success. Below 500, the body may be its answer."""
        error = self.status_error(response, body)
        if 400 <= response.status_code < 500 and self.find(parsed(body).get("id")) is request:
            request.left = True
            self.receive(body, request)
        self.fail(request, error)

    def fault_error(self, fault: Exception, *, left: bool) -> DurableError:
        if isinstance(fault, DurableError):
            return AnswerLost(fault.message) if left and isinstance(fault, NotTaken) else fault
        cause = str(fault).rstrip(".") or type(fault).__name__
        if isinstance(fault, httpx2.LocalProtocolError):
            cause = "one of its headers holds characters that HTTP forbids"  # the fault quotes the value
        elif not isinstance(fault, FAULTS):
            logger.error("An HTTP request failed unexpectedly", exc_info=fault)
        if left:
            return AnswerLost(self.sentence(f"broke the connection before it answered ({cause})"))
        return NotTaken(self.sentence(f"could not be reached at {self.url.netloc.decode()} ({cause})"))

    def transmit(self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None) -> None:
        self._carriers[request.id] = self.spawn(self._guarded(request, frame, params, schema))

    async def _guarded(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        try:
            await self.carry(request, frame, params, schema)
        except Exception as fault:
            self._carriers.pop(request.id, None)
            if request.open:
                self.fail(request, self.fault_error(fault, left=request.left))

    @abstractmethod
    async def carry(
        self, request: UpstreamRequest, frame: bytes, params: JsonObject, schema: JsonObject | None
    ) -> None:
        """Take one request to the upstream. What this raises becomes the request's outcome."""

    @abstractmethod
    async def deliver(self, message: JsonObject) -> None:
        """Take a notification or a response to the upstream."""

    def post(self, message: JsonObject) -> None:
        if self.usable:
            task = self.spawn(self.attempt(message))
            self._posts.add(task)
            task.add_done_callback(self._posts.discard)

    async def attempt(self, message: JsonObject) -> None:
        """A cancel does no harm twice, and matters too much to give up at the first fault."""
        for pause in (0, 0.2, 1) if message.get("method") == "notifications/cancelled" else (0,):
            if pause:
                await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(30):
                    try:
                        await self.deliver(message)
                    except TokenRenewed:
                        await self.deliver(message)
                return
            except (DurableError, *FAULTS) as fault:
                logger.info("A message was not delivered. %s", self.fault_error(fault, left=False))

    def released(self, request: UpstreamRequest) -> None:
        task = self._carriers.pop(request.id, None)
        if task is None or task.done():
            return
        given_up = request.answer.cancelled() or request.answer.exception() is not None
        # A task that cancels itself would be interrupted while it closes its socket.
        if given_up and task is not asyncio.current_task():
            task.cancel()
        else:
            # A response that is read to its end leaves a connection that can be used again.
            timer = self.loop.call_later(1, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())

    async def leave(self) -> None:
        """Tell the upstream that we are going."""

    async def close(self) -> None:
        if self._closing is None:
            self._closing = self.loop.create_task(self._close())
        await asyncio.wait([self._closing])

    async def _close(self) -> None:
        self.usable = False
        if self._posts:
            await asyncio.wait(self._posts, timeout=0.4)  # a cancel may be among them
        self.end(self.sentence("was disconnected"))
        await self.join()
        with suppress(DurableError, *FAULTS):
            async with asyncio.timeout(0.5):
                await self.leave()
        await self._client.aclose()
