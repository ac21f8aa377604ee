"""One `serve` that a command could start: its arguments, and the catalog that it would have."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_durable.catalog import forwarded, loading, proxies
from mcp_durable.catalog.model import Catalog
from mcp_durable.platform import environments

HOW_TO_RUN = ("MCP_DURABLE_NO_DETACH", "MCP_DURABLE_NO_SHARING", "MCP_DURABLE_RUN", "MCP_DURABLE_ATTEMPT")
"""What a command passes on to a proxy that otherwise gets a client's environment."""

_NOT_INHERITED = ("MCP_DURABLE_CONFIG", "MCP_DURABLE_ENVELOPE")


@dataclass(frozen=True, eq=False)
class Startup:
    catalog: Catalog
    """It has the folder and the environment too."""
    wrapper: Sequence[str] = field(default=(), repr=False)
    """For a wrapped server, what `wrapper_arguments` gives."""

    def arguments(self, home: Path) -> list[str]:
        """Those of `serve`. Any others must come before them."""
        return [f"--home={home}", *(f"--config={path}" for path in self.catalog.named_files), *self.wrapper]

    def command(self, home: Path, *options: str) -> list[str]:
        # -P keeps the workspace's own files off the import path.
        return [sys.executable, "-P", "-m", "mcp_durable", "serve", *options, *self.arguments(home)]

    @property
    def environ(self) -> dict[str, str]:
        """With no envelope token, and no catalog but those in its arguments."""
        return {
            name: value for name, value in self.catalog.environ.items() if environments.key(name) not in _NOT_INHERITED
        }


def wrapper_arguments(
    name: str | None,
    command: Sequence[str],
    url: str | None,
    headers: Sequence[str],
    login: Sequence[str] | None,
    *,
    sse: bool,
) -> list[str]:
    """The arguments of `serve` that say which server it wraps, always in one order."""
    words = [] if name is None else ["--name", name]
    if not url:
        return [*words, "--", *command]
    words += ["--url", url]
    for header in headers:
        words += ["--header", header]
    for setting in login or ():
        words += ["--oauth", setting]
    return words + ["--no-oauth"] * (login is None) + ["--sse"] * sse


def wrapper_of(serve: proxies.Serve) -> list[str]:
    """The same for a command line. One that serves a catalog has none."""
    if not serve.wraps:
        return []
    name, url, headers = serve.option("--name"), serve.option("--url"), serve.options.get("--header", ())
    return wrapper_arguments(name, serve.command, url, headers, serve.login, sse="--sse" in serve.options)


def catalog_of(
    wrapper: Sequence[str],
    configs: Sequence[Path],
    *,
    home: Path,
    folder: Path,
    environ: Mapping[str, str],
    serving: bool = False,
) -> Catalog:
    """Raises `ConfigError`."""
    if not wrapper:
        return loading.load_catalog(configs, home=home, workspace=folder, environ=environ, serving=serving)
    serve = proxies.find_serve(["mcp-durable", "serve", *wrapper])
    assert serve
    return loading.wrap(
        configs,
        home=home,
        workspace=folder,
        name=serve.option("--name"),
        command=serve.command,
        url=serve.option("--url"),
        headers=serve.options.get("--header", ()),
        transport="sse" if "--sse" in serve.options else "http",
        login=serve.login,
        environ=environ,
        serving=serving,
    )


def load(
    wrapper: Sequence[str], configs: Sequence[Path], *, home: Path, folder: Path, environ: Mapping[str, str]
) -> Startup:
    """Raises `ConfigError`."""
    environ = environments.merged(environ)
    forwarded.drop_unset(environ)
    return Startup(catalog_of(wrapper, configs, home=home, folder=folder, environ=environ), wrapper)
