"""What one `serve` asks of a worker. Nothing here depends on the worker's own environment or folder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mcp_durable.catalog import forwarded, proxies, startups
from mcp_durable.catalog.model import Catalog
from mcp_durable.catalog.reloading import Reloader
from mcp_durable.core.workers import Mode
from mcp_durable.engine.options import RunName
from mcp_durable.evidence import receivers
from mcp_durable.launcher.protocol import Launch
from mcp_durable.platform import environments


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
    wrapper: list[str] = field(repr=False)
    """The arguments that say which server it wraps, if it wraps one."""


def plan_of(launch: Launch, *, http: bool = False) -> Plan:
    """It reads the catalog's files. Raises `DurableError`."""
    home, environ = Path(launch.home), environments.merged(launch.environ)
    forwarded.drop_unset(environ)
    if launch.token is not None:
        proxies.allow_calling_back(environ)
    run = RunName() if launch.background else RunName.of(environ)
    wrapper, configs = _wrapper(launch), [Path(path) for path in launch.configs]
    load = partial(
        startups.catalog_of, wrapper, configs, home=home, folder=Path(launch.folder), environ=environ, serving=True
    )
    reloader = Reloader(load, lambda settings: receivers.check(settings.webhooks), http=http)
    mode: Mode = "http" if http else "background" if launch.background else "stdio"
    return Plan(home, mode, reloader(), reloader, launch.token, launch.started_at, launch.client_timeout, run, wrapper)


def _wrapper(launch: Launch) -> list[str]:
    if not (launch.url or launch.command):
        return []
    login = None if launch.no_oauth else launch.oauth
    return startups.wrapper_arguments(launch.name, launch.command, launch.url, launch.headers, login, sse=launch.sse)
