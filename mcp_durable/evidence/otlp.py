"""OTLP's two transports.

The SDK's exporters block, retry by themselves and report only success or failure. An outbox must know whether to
keep a batch, split it or give it up, so it posts the encoded request itself.
"""

import asyncio
import gzip
import ssl
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from mcp_durable.core.errors import DurableError
from mcp_durable.evidence.outbox import origin
from mcp_durable.evidence.posting import Poster, Unreachable
from mcp_durable.evidence.telemetry import Endpoint

Signal = Literal["traces", "metrics"]

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}


class Rejected(DurableError):
    """The backend will never take this request."""


class TooLarge(Rejected):
    """It may take a smaller one."""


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
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint.url, endpoint.timeout, self._context)
        self._endpoint = endpoint

    def _context(self) -> ssl.SSLContext | None:
        endpoint = self._endpoint
        if not (endpoint.certificate or endpoint.client_certificate):
            return None
        context = ssl.create_default_context(cafile=endpoint.certificate)
        if endpoint.client_certificate:
            context.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
        return context

    async def export(self, request: bytes) -> bytes:
        headers = {**self._endpoint.headers, "content-type": "application/x-protobuf"}
        if self._endpoint.gzip:
            request, headers["content-encoding"] = await asyncio.to_thread(gzip.compress, request), "gzip"
        status, body, retry_after = await self.post(request, headers)
        if 200 <= status < 300:
            return body
        said = f"{origin(self._endpoint.url)} answered HTTP {status}"
        if status == 413:
            raise TooLarge(said)
        if status in (400, 422):
            raise Rejected(said)
        # OTLP would give up on a 401, a 404 or a 500. Those get mended, and the spans should be there when they are.
        if retry_after:
            raise RetryLater(said, retry_after)
        raise Unreachable(said)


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
                "options": [("grpc.max_reconnect_backoff_ms", 5000)],
                "compression": grpc.Compression.Gzip if endpoint.gzip else None,
            }
            if parts.scheme == "http":
                self._channel = grpc.aio.insecure_channel(parts.netloc, **options)
            else:
                paths = (endpoint.certificate, endpoint.client_key, endpoint.client_certificate)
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
            raise Unreachable(said) from None

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()


def transport(endpoint: Endpoint, signal: Signal) -> Transport:
    return _Grpc(endpoint, signal) if endpoint.grpc else _Http(endpoint)


async def probe(endpoint: Endpoint, signal: Signal) -> tuple[bool, str]:
    link = transport(endpoint, signal)
    try:
        await link.export(b"\n\0")  # one resource, with nothing in it: some backends refuse a request with none
    except DurableError as error:
        return False, error.message
    finally:
        await link.close()
    return True, f"{origin(endpoint.url)} takes {signal}"
