"""Where spans and metrics go: the `telemetry` settings, then the `OTEL_*` variables.

Telemetry never stops a call, so nothing here is an error. What cannot be used is left out, and `Variables.notes` says
what and why. Speaking to a backend is left to `otlp`.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit, urlunsplit

from mcp_durable.catalog.settings import Telemetry
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.evidence.outbox import origin
from mcp_durable.evidence.variables import Variables

PROTOBUF = "http/protobuf"

_OTLP = "OTEL_EXPORTER_OTLP"
_HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")
_GRPC_HEADER_NAME = re.compile(r"[0-9a-z_.-]+(?<!-bin)")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")
_DESCRIBE_THE_BODY = ("content-encoding", "content-length", "transfer-encoding")
_GET_THE_EXTRA = "gRPC needs an extra: `pip install 'mcp-durable[grpc]'`"


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    protocol: str
    headers: dict[str, str] = field(repr=False)
    timeout: float
    compression: str
    certificate: str | None
    client_certificate: str | None
    client_key: str | None
    environ: Mapping[str, str] = field(repr=False, compare=False)
    """For the proxies and the trusted roots that it names."""

    @property
    def reachable(self) -> bool:
        """Whether this installation speaks its protocol."""
        return self.protocol != "grpc" or _has_grpc()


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


def _has_grpc() -> bool:
    return find_spec("grpc") is not None


def _timeout(variables: Variables, name: str) -> float:
    """In seconds. It must end before an export's claim on the outbox does."""
    given = variables.number(name, 10_000, 0, 2**31) or math.inf  # 0 means no limit
    # The specification says milliseconds, but Python's exporters read seconds, and no backend answers in so few.
    seconds = given if given < 100 else given / 1000
    return min(max(seconds, 1), 30)


def _headers(variables: Variables, name: str, settings: Telemetry, protocol: str) -> dict[str, str]:
    given = variables.pairs(name) | {key: value.get_secret_value() for key, value in settings.headers.items()}
    sound_key = _GRPC_HEADER_NAME if protocol == "grpc" else _HEADER_NAME
    headers = {}
    for written, value in given.items():
        key = written.lower()
        source = "durable.telemetry.headers" if written in settings.headers else name
        if not sound_key.fullmatch(key) or key in _DESCRIBE_THE_BODY:
            variables.note(f"A header in {source} has a name that cannot be sent, and is left out.")
        elif not _HEADER_VALUE.fullmatch(value.strip()):
            variables.note(f"The header {key} in {source} is left out: it must be printable ASCII on one line.")
        else:
            headers[key] = value.strip()
    return headers


def _is_exported(signal: str, variables: Variables) -> bool:
    name = f"OTEL_{signal.upper()}_EXPORTER"
    exporters = {each.strip() for each in variables.text(name).lower().split(",")} - {""}
    if exporters - {"otlp", "none"}:
        variables.note(f"{name} names an exporter that is not supported, so only otlp is used.")
    return exporters != {"none"}


def _server_of(url: str) -> str:
    return url.split("://", 1)[-1].partition("/")[0].lower()


def _url(given: str, source: str, signal: str, protocol: str, *, insecure: bool) -> str:
    """Raises `ConfigError`."""
    url = given
    if protocol == "grpc" and "://" not in url:
        url = f"http://{url}" if insecure else f"https://{url}"
    check_url(url, source)
    if protocol == "grpc" or signal.upper() in source:
        return url
    parts = urlsplit(url)
    base = parts.path.rstrip("/").removesuffix("/v1/traces")  # as people copy it from a backend's page
    return urlunsplit(parts._replace(path=f"{base}/v1/{signal}"))


def _endpoint(signal: str, settings: Telemetry, variables: Variables) -> Endpoint | None:
    def name(suffix: str) -> str:
        specific = f"{_OTLP}_{signal.upper()}_{suffix}"
        return specific if variables.text(specific) else f"{_OTLP}_{suffix}"

    source = name("ENDPOINT")
    ambient = variables.text(source)
    if not (settings.endpoint or ambient) or not _is_exported(signal, variables):
        return None
    if settings.endpoint and ambient and _server_of(ambient) != _server_of(settings.endpoint):
        # Its key must not go to our backend, nor its protocol keep our spans from it.
        variables.note(f"{source} is not durable.telemetry.endpoint, so the {_OTLP}_ variables are not used.")
        variables = variables.without(_OTLP)
    protocol = settings.protocol or variables.choice(name("PROTOCOL"), PROTOBUF, "http/json", "grpc")
    if protocol == "grpc" and not (_has_grpc() or settings.protocol or ambient):
        variables.note(f"{name('PROTOCOL')} is grpc, but {PROTOBUF} is used. {_GET_THE_EXTRA}.")
        protocol = PROTOBUF
    if settings.endpoint:
        source = "durable.telemetry.endpoint"
    try:
        url = _url(settings.endpoint or ambient, source, signal, protocol, insecure=variables.is_true(name("INSECURE")))
    except ConfigError as error:
        variables.note(f"{error.message} Until then, nothing is exported there.")
        return None
    endpoint = Endpoint(
        url,
        protocol,
        _headers(variables, name("HEADERS"), settings, protocol),
        timeout=_timeout(variables, name("TIMEOUT")),
        compression=variables.choice(name("COMPRESSION"), "none", "gzip", "deflate"),
        certificate=variables.text(name("CERTIFICATE")) or None,
        client_certificate=variables.text(name("CLIENT_CERTIFICATE")) or None,
        client_key=variables.text(name("CLIENT_KEY")) or None,
        environ=variables.environ,
    )
    if not endpoint.reachable:
        variables.note(f"Nothing is exported to {origin(url)}, and its spans wait in the journal. {_GET_THE_EXTRA}.")
    return endpoint


def _metrics_interval(variables: Variables) -> float:
    """In seconds. The other ways to aggregate are only noted."""
    variables.choice(f"{_OTLP}_METRICS_TEMPORALITY_PREFERENCE", "cumulative")
    variables.choice(f"{_OTLP}_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "explicit_bucket_histogram")
    return variables.number("OTEL_METRIC_EXPORT_INTERVAL", 60_000, 1, 2**31) / 1000


def destination(settings: Telemetry, variables: Variables) -> Destination | None:
    """`None` when there is nowhere to export to."""
    if variables.is_true("OTEL_SDK_DISABLED"):
        return None
    traces = _endpoint("traces", settings, variables)
    metrics = _endpoint("metrics", settings, variables) if settings.metrics else None
    if not (traces or metrics):
        return None
    resource = variables.pairs("OTEL_RESOURCE_ATTRIBUTES")
    named = settings.service_name or variables.text("OTEL_SERVICE_NAME") or resource.get("service.name")
    resource["service.name"] = named or "mcp-durable"
    interval = _metrics_interval(variables) if metrics else math.inf
    return Destination(traces, metrics, resource, settings.capture_payloads, settings.outbox_limit, interval)
