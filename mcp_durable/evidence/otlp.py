"""OTLP's transports: HTTP, with protobuf or JSON, and gRPC.

The SDK's exporters block, retry by themselves and report only success or failure. An outbox must know whether to
keep a batch, split it or give it up, so it posts the encoded request itself.
"""

import asyncio
import gzip
import logging
import ssl
import zlib
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from mcp_durable.core.errors import DurableError
from mcp_durable.core.hosts import is_loopback
from mcp_durable.evidence.outbox import origin
from mcp_durable.evidence.posting import Poster, Unreachable
from mcp_durable.evidence.telemetry import PROTOBUF, Endpoint
from mcp_durable.wire import proxies

logger = logging.getLogger(__name__)

Signal = Literal["traces", "metrics"]

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


class Rejected(DurableError):
    """The backend will never take this request."""


class TooLarge(Rejected):
    """It may take a smaller one."""


class Unsupported(Unreachable):
    """The backend does not take this encoding, or this signal."""


class RetryLater(Unreachable):
    """The backend asked for a pause."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Transport(Protocol):
    async def open(self) -> object:
        """Do the slow part of the first export ahead of it."""
        ...

    async def export(self, request: bytes) -> bytes:
        """The backend's reply. Raises `Rejected`, or `Unreachable` when it is worth trying again."""
        ...

    async def close(self) -> None: ...


class _Http(Poster):
    def __init__(self, endpoint: Endpoint, signal: Signal) -> None:
        super().__init__(endpoint.url, endpoint.timeout, endpoint.environ, self._context)
        self._endpoint = endpoint
        self._signal = signal

    def _context(self) -> ssl.SSLContext | None:
        endpoint = self._endpoint
        if not (endpoint.certificate or endpoint.client_certificate):
            return None
        context = ssl.create_default_context(cafile=endpoint.certificate)
        if endpoint.client_certificate:
            context.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
        return context

    def _encoded(self, request: bytes) -> tuple[bytes, dict[str, str]]:
        """The body and its headers. Blocks."""
        endpoint = self._endpoint
        body, headers = request, {**endpoint.headers, "content-type": "application/x-protobuf"}
        if endpoint.protocol == "http/json":
            from mcp_durable.evidence.encoding import as_json

            body, headers["content-type"] = as_json(request, self._signal), "application/json"
        if compress := _COMPRESSORS.get(endpoint.compression):
            body, headers["content-encoding"] = compress(body), endpoint.compression
        return body, headers

    async def export(self, request: bytes) -> bytes:
        status, body, retry_after = await self.post(*await asyncio.to_thread(self._encoded, request))
        if 200 <= status < 300:
            return body
        said = f"{origin(self._endpoint.url)} answered HTTP {status}"
        if status == 413:
            raise TooLarge(said)
        if status in (400, 422):
            raise Rejected(said)
        if status == 415:
            raise Unsupported(said)
        # OTLP would give up on a 401, a 404 or a 500. Those get mended, and the spans should be there when they are.
        if retry_after:
            raise RetryLater(said, retry_after)
        raise Unreachable(said)


def _proxy_options(endpoint: Endpoint) -> list[tuple[str, object]]:
    """By the variables that gRPC reads. It would take them from this process, which may have none of them."""
    parts = urlsplit(endpoint.url)
    host = parts.hostname or ""

    def first_of(*names: str) -> str:
        return next(filter(None, map(endpoint.environ.get, names)), "")

    named = {"all_proxy": first_of("grpc_proxy", "https_proxy", "http_proxy")}
    named["no_proxy"] = first_of("no_grpc_proxy", "no_proxy")
    proxy = proxies.proxy_for(parts.scheme, host, parts.port or 443, named)
    if proxy is None or is_loopback(host):
        return [("grpc.enable_http_proxy", False)]
    return [("grpc.http_proxy", proxy.value)]


class _Grpc:
    def __init__(self, endpoint: Endpoint, signal: Signal) -> None:
        self._endpoint = endpoint
        self._method = _METHODS[signal]
        self._channel: Any = None

    async def open(self) -> Any:
        grpc = await asyncio.to_thread(import_module, "grpc")
        if self._channel is None:
            endpoint, parts = self._endpoint, urlsplit(self._endpoint.url)
            options = {
                "options": [
                    ("grpc.max_reconnect_backoff_ms", 5000),
                    *_proxy_options(endpoint),
                ],
                "compression": {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}.get(
                    endpoint.compression
                ),
            }
            if parts.scheme == "http":
                self._channel = grpc.aio.insecure_channel(parts.netloc, **options)
            else:
                roots = endpoint.certificate or endpoint.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")
                paths = (roots, endpoint.client_key, endpoint.client_certificate)
                credentials = grpc.ssl_channel_credentials(*(Path(p).read_bytes() if p else None for p in paths))
                self._channel = grpc.aio.secure_channel(parts.netloc, credentials, **options)
        return grpc

    async def export(self, request: bytes) -> bytes:
        endpoint = self._endpoint
        try:
            grpc = await self.open()
        except OSError as error:
            raise Unreachable(f"the certificates for {origin(endpoint.url)} cannot be read ({error})") from None
        try:
            call = self._channel.unary_unary(self._method)
            return bytes(await call(request, timeout=endpoint.timeout, metadata=tuple(endpoint.headers.items())))
        except grpc.RpcError as error:
            code = error.code().name
            said = f"{origin(endpoint.url)} gave gRPC status {code}"
            if "larger than max" in (error.details() or ""):
                raise TooLarge(said) from None
            if code == "INVALID_ARGUMENT":
                raise Rejected(said) from None
            if code == "UNIMPLEMENTED":
                raise Unsupported(said) from None
            raise Unreachable(said) from None

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()


class _Preferring:
    """JSON and compression may have been chosen for some other backend. One that refuses them gets plain protobuf."""

    def __init__(self, preferred: Transport, plain: Transport, refusal: str) -> None:
        self._preferred = self._current = preferred
        self._plain = plain
        self._refusal = refusal

    async def open(self) -> object:
        return await self._current.open()

    async def export(self, request: bytes) -> bytes:
        try:
            return await self._current.export(request)
        except (Rejected, Unsupported) as error:
            if self._current is self._plain or isinstance(error, TooLarge):
                raise
        reply = await self._plain.export(request)
        self._current = self._plain
        logger.warning("Telemetry: %s", self._refusal)
        return reply

    async def close(self) -> None:
        await self._preferred.close()
        await self._plain.close()


def transport(endpoint: Endpoint, signal: Signal) -> Transport:
    kind: type[_Grpc | _Http] = _Http
    plain = replace(endpoint, protocol=PROTOBUF, compression="none")
    if endpoint.protocol == "grpc":
        kind, plain = _Grpc, replace(endpoint, compression="none")
    if plain == endpoint:
        return kind(endpoint, signal)
    refused = f"{origin(endpoint.url)} refuses {signal} as {endpoint.protocol} with compression {endpoint.compression}"
    return _Preferring(kind(endpoint, signal), kind(plain, signal), f"{refused}, so they go as plain protobuf.")


async def probe(endpoint: Endpoint, signal: Signal) -> tuple[bool, str]:
    link = transport(endpoint, signal)
    try:
        await link.export(b"\n\0")  # one resource, with nothing in it: some backends refuse a request with none
    except DurableError as error:
        return False, error.message
    finally:
        await link.close()
    return True, f"{origin(endpoint.url)} takes {signal}"
