"""`mcp-durable login`"""

import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say, warn
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.units import parse_duration

if TYPE_CHECKING:
    from mcp_durable.catalog.model import ServerEntry


def _entry(options: Options, server: str | None, url: str | None) -> "ServerEntry":
    from mcp_durable.catalog.loading import wrap

    if url is not None:
        wrapped = wrap(options.configs, home=options.home, workspace=Path.cwd(), name=server, url=url)
        return next(iter(wrapped.servers.values()))
    if server is None:
        raise click.UsageError("Name a server from the catalog, or give --url.")
    catalog = options.catalog()
    if server in catalog.servers:
        return catalog.servers[server]
    for skipped in catalog.skipped:
        if skipped.name == server:
            raise ConfigError(f"Server {server} is not in use: {skipped.reason}")
    remote = ", ".join(name for name, entry in catalog.servers.items() if entry.url) or "none"
    raise ConfigError(
        f"The catalog has no server {server}. Its servers with a URL: {remote}. "
        "For a server that is wrapped with serve --url, give the same --url here."
    )


def _open_browser(url: str) -> None:
    # In a process of its own, because a browser may block, or print into our JSON.
    subprocess.Popen(
        [sys.executable, "-I", "-c", "import sys, webbrowser; webbrowser.open(sys.argv[1])", url],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


@click.command()
@click.argument("server", required=False)
@click.option("--url", metavar="URL", help="A server that is wrapped with serve --url.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--logout", is_flag=True, help="Forget the stored tokens, and revoke them.")
@click.option("--principal", metavar="NAME", help="Act for this caller of serve --http, not for yourself.")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="Ask for this scope too. Repeatable.")
@click.option("--timeout", type=parse_duration, default="5m", metavar="DURATION", help="How long to wait. [5m]")
@with_options
async def login(
    options: Options,
    server: str | None,
    url: str | None,
    no_browser: bool,
    logout: bool,
    principal: str | None,
    scopes: tuple[str, ...],
    timeout: float,
) -> None:
    """Log in to a server that uses OAuth. Running workers pick the login up."""
    from mcp_durable.upstream.credentials import uses_oauth
    from mcp_durable.upstream.tokens import LOCAL

    if principal is not None and not principal.strip():
        raise click.UsageError("--principal is empty.")
    entry = _entry(options, server, url)
    if entry.transport == "stdio":
        raise ConfigError(f'Server {entry.name} is a local command. Give it credentials in its "env".')
    if not uses_oauth(entry) and not logout:
        raise ConfigError(
            f'Server {entry.name} does not use OAuth: its entry has "oauth": false or an Authorization header. '
            "Remove that to log in."
        )
    from mcp_durable.upstream.login import log_in, log_out

    def show(address: str) -> None:
        warn(f"To log in to {entry.name}, open this address in a browser on this machine:\n{address}")
        if not no_browser:
            _open_browser(address)

    report: dict[str, object] = {"server": entry.name, "principal": principal, "logged_in": not logout}
    if logout:
        revoked = await log_out(options.home, entry, principal or LOCAL)
        report["revoked"] = bool(revoked)
        words = {
            None: f"There was no login for {entry.name}.",
            True: f"Logged out of {entry.name}.",
            False: f"Forgot the login for {entry.name}. The server did not revoke its tokens.",
        }[revoked]
    else:
        done = await log_in(options.home, entry, principal or LOCAL, show=show, more_scopes=scopes, patience=timeout)
        report["scopes"] = done.tokens["scopes"]
        words = f"Logged in to {entry.name}."
    if options.json:
        print_json(report)
    else:
        say(words)
