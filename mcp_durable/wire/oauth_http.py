"""How OAuth's requests travel: by the same proxies and certificates as the server's own, and through redirects.

The SDK follows a redirect within an origin. Here one is followed to another, unless the request holds a credential.
"""

from contextlib import aclosing, suppress

import anyio
import httpx2

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.wire import redirects
from mcp_durable.wire.messages import object_in
from mcp_durable.wire.network import Network
from mcp_durable.wire.oauth_faults import Findings

_LONGEST_DOCUMENT = 256 * 1024
_FETCH_TIMEOUT = 10.0


class OAuthTransport(httpx2.AsyncBaseTransport):
    """Also notes the resource that the server publishes, which the SDK does not tell when it refuses that."""

    def __init__(self, entry: ServerEntry, findings: Findings) -> None:
        self._network = Network(entry.network)
        self._findings = findings

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await _following(self._network, request)
        if request.method != "GET" or not response.is_success:
            return response
        response = await _whole(response)
        document = object_in(response.content)
        if "authorization_servers" in document and isinstance(document.get("resource"), str):
            self._findings.published_resource = document["resource"]
        return response

    async def aclose(self) -> None:
        await self._network.aclose()


async def fetch(entry: ServerEntry, url: str, *, follow: bool) -> httpx2.Response | None:
    """A GET that the login can do without, so `None` stands for any fault."""
    with suppress(httpx2.HTTPError, httpx2.InvalidURL, OSError), anyio.move_on_after(_FETCH_TIMEOUT):
        async with aclosing(Network(entry.network)) as network:
            request = httpx2.Request("GET", url)
            send = _following(network, request) if follow else network.handle_async_request(request)
            return await _whole(await send)
    return None


async def _following(network: Network, request: httpx2.Request) -> httpx2.Response:
    for _ in range(redirects.MOST):
        response = await network.handle_async_request(request)
        target = redirects.target(request.method, request.url, response)
        if target is None or _holds_credentials(request):
            return response
        await response.aclose()
        headers = {name: value for name, value in request.headers.items() if name != "host"}
        request = httpx2.Request(
            request.method, target, headers=headers, content=request.content, extensions=request.extensions
        )
    raise httpx2.TooManyRedirects("it redirects without end")


def _holds_credentials(request: httpx2.Request) -> bool:
    """Codes, tokens and a client's secret go in forms."""
    is_form = request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
    return is_form or "authorization" in request.headers


async def _whole(response: httpx2.Response) -> httpx2.Response:
    """With its body read, or as much of it as any document needs."""
    body = b""
    async with aclosing(response):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _LONGEST_DOCUMENT:
                break
    kept = {name: response.headers[name] for name in ("content-type", "location") if name in response.headers}
    return httpx2.Response(response.status_code, headers=kept, content=body[:_LONGEST_DOCUMENT])
