"""Where spans and metrics go, and which are sampled: the `telemetry` settings, then the `OTEL_*` variables.

It checks the settings, and leaves sampling to the OpenTelemetry SDK. Importing that costs a third of a second, so it
is imported only once a sampler is named.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit, urlunsplit

from mcp_durable.catalog.settings import Telemetry
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.tracing import TraceContext

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import sampling

_OTLP = "OTEL_EXPORTER_OTLP"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    grpc: bool
    headers: dict[str, str] = field(repr=False)
    timeout: float
    gzip: bool
    certificate: str | None
    client_certificate: str | None
    client_key: str | None


@dataclass(frozen=True)
class Destination:
    traces: Endpoint | None
    metrics: Endpoint | None
    resource: dict[str, str]
    capture_payloads: bool
    outbox_limit: int
    metrics_interval: float

    @property
    def endpoint(self) -> Endpoint:
        """The one that people mean by "the backend"."""
        found = self.traces or self.metrics
        assert found is not None
        return found

    def sink(self, key: bytes) -> str:
        """Headers count, since they choose the tenant."""
        to = self.endpoint
        named = [to.url, to.headers, self.resource["service.name"], self.capture_payloads, self.traces is None]
        return jsontext.digest(named, key)[:12]


def check_url(url: str, source: str) -> None:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        sound = False
    if not sound:
        raise ConfigError(f"{source} is not an http:// or https:// URL with a host and a valid port. Correct it.")


def _number(name: str, text: str | None, default: float, least: float, most: float) -> float:
    try:
        number = float(text) if text else default
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise ConfigError(f"{name} is {text!r:.40}, and must be a number from {least:g} to {most:g}.")
    return number


def _pairs(name: str, text: str | None) -> dict[str, str]:
    pairs = [each.partition("=") for each in (text or "").split(",") if each.strip()]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise ConfigError(f"{name} must be a list such as key=value,other=value.")
    return {unquote(key).strip(): unquote(value).strip() for key, _, value in pairs}


def _choice(name: str, text: str | None, *choices: str) -> str:
    if (chosen := (text or choices[0]).lower()) not in choices:
        raise ConfigError(f"{name} is {text!r:.40}, and must be one of: {', '.join(choices)}.")
    return chosen


def _checked_headers(from_environment: dict[str, str], settings: Telemetry) -> dict[str, str]:
    given = from_environment | {name: value.get_secret_value() for name, value in settings.headers.items()}
    headers = {name.lower(): value.strip() for name, value in given.items()}
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            shown = repr(name) if _HEADER_NAME.fullmatch(name) else "with a malformed name"
            raise ConfigError(f"The telemetry header {shown} cannot be sent: use printable ASCII on one line.")
    return headers


def _endpoint(signal: str, settings: Telemetry, environ: Mapping[str, str]) -> Endpoint | None:
    def variable(suffix: str) -> tuple[str, str | None]:
        specific = f"{_OTLP}_{signal.upper()}_{suffix}"
        name = specific if environ.get(specific, "").strip() else f"{_OTLP}_{suffix}"
        return name, environ.get(name, "").strip() or None

    source, url = variable("ENDPOINT")
    if settings.endpoint:
        source, url = "durable.telemetry.endpoint", settings.endpoint
    if url is None or environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").strip().lower() == "none":
        return None
    grpc = (settings.protocol or _choice(*variable("PROTOCOL"), "http/protobuf", "grpc")) == "grpc"
    if grpc and find_spec("grpc") is None:
        raise ConfigError("Telemetry over gRPC needs the extra: install mcp-durable[grpc], or use http/protobuf.")
    if grpc and "://" not in url:
        insecure = (variable("INSECURE")[1] or "").lower() == "true"
        url = f"http://{url}" if insecure else f"https://{url}"
    check_url(url, source)
    if not grpc and signal.upper() not in source:
        parts = urlsplit(url)
        base = parts.path.rstrip("/").removesuffix("/v1/traces")  # as people copy it from a backend's page
        url = urlunsplit(parts._replace(path=f"{base}/v1/{signal}"))
    headers = _checked_headers(_pairs(*variable("HEADERS")), settings)
    timeout = _number(*variable("TIMEOUT"), 10_000, 0, 2**31) / 1000 or math.inf  # 0 means no limit
    return Endpoint(
        url,
        grpc,
        headers,
        timeout=min(timeout, 30),  # an export must end before its claim on the outbox does
        gzip=_choice(*variable("COMPRESSION"), "none", "gzip") == "gzip",
        certificate=variable("CERTIFICATE")[1],
        client_certificate=variable("CLIENT_CERTIFICATE")[1],
        client_key=variable("CLIENT_KEY")[1],
    )


def destination(settings: Telemetry, environ: Mapping[str, str]) -> Destination | None:
    """`None` when no telemetry is configured."""
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    traces = _endpoint("traces", settings, environ)
    metrics = _endpoint("metrics", settings, environ) if settings.metrics else None
    if not (traces or metrics):
        return None
    resource = _pairs("OTEL_RESOURCE_ATTRIBUTES", environ.get("OTEL_RESOURCE_ATTRIBUTES"))
    named = settings.service_name or environ.get("OTEL_SERVICE_NAME") or resource.get("service.name")
    resource["service.name"] = named or "mcp-durable"
    interval = _number("OTEL_METRIC_EXPORT_INTERVAL", environ.get("OTEL_METRIC_EXPORT_INTERVAL"), 60_000, 1, 2**31)
    return Destination(traces, metrics, resource, settings.capture_payloads, settings.outbox_limit, interval / 1000)


def _sdk_sampler(environ: Mapping[str, str]) -> "sampling.Sampler":
    from opentelemetry.sdk.trace import sampling

    plain = ("always_on", "always_off", "traceidratio")
    names = (*(f"parentbased_{name}" for name in plain), *plain)
    name = _choice("OTEL_TRACES_SAMPLER", environ["OTEL_TRACES_SAMPLER"].strip(), *names)
    sampler: sampling.Sampler = sampling.ALWAYS_ON
    if name.endswith("always_off"):
        sampler = sampling.ALWAYS_OFF
    elif name.endswith("traceidratio"):
        ratio = _number("OTEL_TRACES_SAMPLER_ARG", environ.get("OTEL_TRACES_SAMPLER_ARG"), 1, 0, 1)
        sampler = sampling.TraceIdRatioBased(ratio)
    if name.startswith("parentbased_"):
        return sampling.ParentBased(sampler)
    return sampler


class Sampler:
    """The SDK's sampler that `OTEL_TRACES_SAMPLER` names."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._sampler = _sdk_sampler(environ)

    @classmethod
    def if_named(cls, environ: Mapping[str, str]) -> "Sampler | None":
        return cls(environ) if environ.get("OTEL_TRACES_SAMPLER") else None

    def sampled(self, trace_id: str, parent: TraceContext | None) -> bool:
        from opentelemetry import trace
        from opentelemetry.sdk.trace.sampling import Decision

        span = trace.INVALID_SPAN
        if parent is not None:
            flags = trace.TraceFlags(parent.sampled)
            remote = trace.SpanContext(int(parent.trace_id, 16), int(parent.span_id, 16), True, flags)
            span = trace.NonRecordingSpan(remote)
        result = self._sampler.should_sample(trace.set_span_in_context(span), int(trace_id, 16), "")
        return result.decision is Decision.RECORD_AND_SAMPLE
