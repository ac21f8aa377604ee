"""Posting to a URL that the user configured, and to no other.

It follows no redirect, and no error of its shows more of the URL than its origin. What a status means is left to the
caller. `httpx2` is imported at the first post.
"""

import asyncio
import ssl
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from typing import TYPE_CHECKING, NamedTuple

from mcp_durable import __version__
from mcp_durable.core.errors import DurableError
from mcp_durable.core.hosts import is_loopback
from mcp_durable.evidence.outbox import origin
from mcp_durable.wire import proxies

if TYPE_CHECKING:
    import httpx2

_MOST_OF_A_REPLY = 64 * 1024


class Unreachable(DurableError):
    code = "unreachable"


class PostReply(NamedTuple):
    status: int
    body: bytes
    retry_after: float


def retry_after(headers: Mapping[str, str], now: float) -> float:
    """In seconds. A date is on the server's clock, so it is counted from the reply's own, if that has one."""
    wait = headers.get("retry-after", "").strip()
    if wait.isascii() and wait.isdigit():
        return float(wait)
    if (until := _moment(wait)) is None:
        return 0
    return max(until - (_moment(headers.get("date", "")) or now), 0)


def _moment(http_date: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(http_date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


class Poster:
    def __init__(
        self,
        url: str,
        timeout: float,
        environ: Mapping[str, str],
        tls: Callable[[], ssl.SSLContext | None] = lambda: None,
    ) -> None:
        """`environ` names the proxies and the trusted roots. What `tls` gives takes the place of those roots."""
        self._url = url
        self._timeout = timeout
        self._environ = environ
        self._tls = tls
        self._client: httpx2.AsyncClient | None = None
        self._opening = asyncio.Lock()

    def _transport(self) -> "httpx2.AsyncBaseTransport":
        import httpx2

        from mcp_durable.wire.network import Network

        url, environ = httpx2.URL(self._url), self._environ
        if is_loopback(url.host):
            environ = {**environ, "no_proxy": "*"}
        if url.scheme == "https" and (context := self._tls()):
            proxy = proxies.proxy_for(url.scheme, url.host, url.port or 443, environ)
            return httpx2.AsyncHTTPTransport(context, proxy=proxy and proxy.value)
        network = Network(environ)
        network.prepare(url)
        return network

    def _new_client(self) -> "httpx2.AsyncClient":
        import httpx2

        try:
            transport = self._transport()
        except httpx2.InvalidURL:  # its words may quote a proxy's password
            raise ValueError from None
        return httpx2.AsyncClient(
            transport=transport,
            trust_env=False,
            timeout=None,
            follow_redirects=False,
            headers={"user-agent": f"mcp-durable/{__version__}", "accept-encoding": "identity"},
        )

    async def open(self) -> "httpx2.AsyncClient":
        async with self._opening:
            if self._client is None:
                self._client = await asyncio.to_thread(self._new_client)
            return self._client

    async def post(self, body: bytes, headers: Mapping[str, str]) -> PostReply:
        """Raises `Unreachable`, with no more of the URL than its origin."""
        try:
            client = await self.open()
        except (OSError, ValueError, ImportError) as error:
            why = f"its certificates or proxy settings cannot be used ({type(error).__name__})"
            raise Unreachable(f"{origin(self._url)} cannot be reached: {why}") from None
        import httpx2

        try:
            async with (
                asyncio.timeout(self._timeout),
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                reply = b""
                async for chunk in response.aiter_raw():
                    if len(reply := reply + chunk) > _MOST_OF_A_REPLY:
                        break
        except TimeoutError:
            raise Unreachable(f"{origin(self._url)} did not answer within {self._timeout:g} s") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            why = str(error) if isinstance(error, httpx2.ConnectError) else type(error).__name__
            raise Unreachable(f"{origin(self._url)} cannot be reached ({why})") from None
        return PostReply(response.status_code, reply, retry_after(response.headers, time.time()))

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()
