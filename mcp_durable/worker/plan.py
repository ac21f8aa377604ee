"""What one `serve` asks of a worker. Nothing here depends on the worker's own environment or folder."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mcp_durable.catalog import forwarded, loading, proxies
from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.reloading import Reloader
from mcp_durable.core.workers import Mode
from mcp_durable.engine.options import RunName
from mcp_durable.evidence import receivers
from mcp_durable.launcher.protocol import Launch


@dataclass(frozen=True)
class Plan:
    home: Path
    mode: Mode
    catalog: Catalog
    """As it was at the start."""
    load: Callable[[], Catalog]
    """Called again whenever one of the catalog's files changes."""
    token: str | None
    started_at: float
    """When its command began, which is before any client wrote to it."""
    client_timeout: float | None
    run: RunName
    """For the calls that name none themselves."""


def plan_of(launch: Launch, *, http: bool = False) -> Plan:
    """It reads the catalog's files. Raises `DurableError`."""
    home, environ = Path(launch.home), dict(launch.environ)
    forwarded.drop_unset(environ)
    if launch.token is not None:
        proxies.allow_calling_back(environ)
    run = RunName() if launch.background else RunName.of(environ)
    load = partial(_loader(launch), home=home, workspace=Path(launch.folder), environ=environ, serving=True)
    reloader = Reloader(load, lambda settings: receivers.check(settings.webhooks), http=http)
    mode: Mode = "http" if http else "background" if launch.background else "stdio"
    return Plan(home, mode, reloader(), reloader, launch.token, launch.started_at, launch.client_timeout, run)


def _loader(launch: Launch) -> Callable[..., Catalog]:
    configs = [Path(path) for path in launch.configs]
    if not (launch.url or launch.command):
        return partial(loading.load_catalog, configs)
    return partial(
        loading.wrap,
        configs,
        name=launch.name,
        command=launch.command,
        url=launch.url,
        headers=launch.headers,
        transport="sse" if launch.sse else "http",
        login=None if launch.no_oauth else launch.oauth,
    )
