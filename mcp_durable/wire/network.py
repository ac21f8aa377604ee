"""How an HTTP request reaches its host: through which proxy, and trusting which certificates.

It knows the variables that say so, and nothing of MCP. One that cannot be used fails only the requests that need it,
and is named then. Importing this module imports `httpx2`.
"""

import logging
import ssl
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import anyio.to_thread
import httpx2
import socksio

from mcp_durable.core.plain import printable
from mcp_durable.platform import system_proxies
from mcp_durable.wire import proxies

logger = logging.getLogger(__name__)
logging.getLogger("httpx2").setLevel(logging.WARNING)  # it logs every URL
logging.getLogger("httpcore2").setLevel(logging.WARNING)  # and this one every header

_OWN_ROOTS = ("SSL_CERT_FILE", "SSL_CERT_DIR")
"""They stand in for the system's roots."""
_EXTRA_ROOTS = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE")
_PORTS = {"http": 80, "https": 443}

# A request written to a connection that the server is closing has an unknown fate. Servers close idle
# ones after 2 s or more, so we stop using them sooner.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=1.0)


class _Trust(NamedTuple):
    context: ssl.SSLContext
    faults: list[str]
    """A sentence for each variable that had to be left out."""


@cache
def _trust(named: tuple[tuple[str, str], ...]) -> _Trust:
    """Blocks. One for all clients: each principal has a client for each server, and a trust store takes a megabyte."""
    paths, faults = dict(named), []

    def load(context: ssl.SSLContext, variable: str) -> bool:
        if variable not in paths:
            return False
        place = "capath" if variable == "SSL_CERT_DIR" else "cafile"
        try:
            context.load_verify_locations(**{place: paths[variable]})
        except OSError as error:
            why = "it is not a file of PEM certificates" if isinstance(error, ssl.SSLError) else error.strerror
            faults.append(f"{variable} names {printable(paths[variable])}, which was left out: {why}")
            logger.warning("%s.", faults[-1])
            return False
        return True

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    loaded = [load(context, variable) for variable in _OWN_ROOTS]
    if not any(loaded):
        context = httpx2.create_ssl_context(trust_env=False)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Node takes the loosely made roots of many companies
    for variable in _EXTRA_ROOTS:
        load(context, variable)
    return _Trust(context, faults)


class Network(httpx2.AsyncBaseTransport):
    """Chooses the way for each request, since a redirect may lead to a host that has another."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._roots = tuple((name, variables[name]) for name in (*_OWN_ROOTS, *_EXTRA_ROOTS) if variables.get(name))
        self._proxies = {name: variables[name] for name in proxies.VARIABLES if variables.get(name)}
        self._proxies = self._proxies or system_proxies.as_variables()
        self._routes: dict[tuple[bool, proxies.Setting | None], httpx2.AsyncHTTPTransport] = {}

    def prepare(self, url: httpx2.URL) -> None:
        """Blocks, so that the first request to this address need not. Raises `ValueError` for a bad proxy."""
        self._route(url.scheme == "https", self._proxy_for(url))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = self._proxy_for(request.url)
        key = request.url.scheme == "https", proxy
        try:
            route = self._routes.get(key) or await anyio.to_thread.run_sync(self._route, *key)
        except ValueError as error:
            raise httpx2.ProxyError(str(error)) from None
        try:
            return await route.handle_async_request(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as fault:
            raise type(fault)(self._explain(fault, proxy)) from None
        except socksio.SOCKSError as fault:
            raise httpx2.ProxyError(self._explain(fault, proxy)) from None

    async def aclose(self) -> None:
        for route in list(self._routes.values()):
            await route.aclose()

    def _proxy_for(self, url: httpx2.URL) -> proxies.Setting | None:
        return proxies.proxy_for(url.scheme, url.host, url.port or _PORTS.get(url.scheme, 0), self._proxies)

    def _route(self, secure: bool, proxy: proxies.Setting | None) -> httpx2.AsyncHTTPTransport:
        context = _trust(self._roots).context if secure else _trusting_nothing()
        route = httpx2.AsyncHTTPTransport(context, limits=_POOL, proxy=proxy and self._as_proxy(proxy))
        return self._routes.setdefault((secure, proxy), route)

    def _as_proxy(self, proxy: proxies.Setting) -> httpx2.Proxy:
        try:
            url = httpx2.URL(proxy.value)
            return httpx2.Proxy(url, ssl_context=_trust(self._roots).context if url.scheme == "https" else None)
        except (ValueError, httpx2.InvalidURL):  # their words may quote its password
            raise ValueError(f"{proxy.variable} is not the URL of an HTTP, HTTPS or SOCKS5 proxy") from None

    def _explain(self, fault: Exception, proxy: proxies.Setting | None) -> str:
        why = str(fault).rstrip(".") or "no answer came"
        if proxy:
            why += f", by way of the proxy in {proxy.variable}"
        if "CERTIFICATE_VERIFY_FAILED" not in why:
            return why
        advice = _trust(self._roots).faults or ["To trust a private authority, name its file in NODE_EXTRA_CA_CERTS"]
        return ". ".join([why, *advice])


@cache
def _trusting_nothing() -> ssl.SSLContext:
    """For plain HTTP, which need not pay for loading the roots."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
