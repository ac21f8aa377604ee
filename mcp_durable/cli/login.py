"""`mcp-durable login`"""

import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say, warn
from mcp_durable.core import principals
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.core.plain import printable
from mcp_durable.core.units import parse_duration
from mcp_durable.platform import detaching

if TYPE_CHECKING:
    from mcp_durable.catalog.model import ServerEntry
    from mcp_durable.upstream.logins.stores import Logins


def _entry(
    options: Options, server: str | None, url: str | None, wrapped: str | None, oauth: Sequence[str]
) -> "ServerEntry":
    from mcp_durable.catalog.loading import wrap
    from mcp_durable.upstream.logins import wrapped_servers

    if oauth and url is None:
        raise click.UsageError("--oauth goes with --url.")
    remembered = wrapped_servers.recall(options.home)
    if wrapped is not None:
        if wrapped not in remembered:
            raise ConfigError(
                f"No wrapped server {wrapped} has asked for a login in {options.home}. "
                "Copy the whole command from its message, with its --home."
            )
        return remembered[wrapped]
    if url is not None:
        catalog = wrap(options.configs, home=options.home, workspace=Path.cwd(), name=server, url=url, login=oauth)
        [entry] = catalog.servers.values()
        if oauth:
            return entry
        same_url = {key: each for key, each in remembered.items() if each.url == entry.url}
        same_name = {key: each for key, each in same_url.items() if each.name == server}
        return _only(same_name or same_url) or entry
    if server is None:
        raise click.UsageError("Name a server from the catalog, or give --url.")
    same_name = {key: each for key, each in remembered.items() if each.name == server}
    try:
        return _from_catalog(options, server)
    except ConfigError:
        if found := _only(same_name):
            return found
        raise


def _only(remembered: "dict[str, ServerEntry]") -> "ServerEntry | None":
    """Entries that share a URL and a client share their login, so the latest of those will do."""
    if len({(each.url, (each.oauth or {}).get("client_id")) for each in remembered.values()}) > 1:
        choices = ", ".join(f"--wrapped {key} ({each.name})" for key, each in remembered.items())
        raise ConfigError(f"Several wrapped servers fit. Choose one, the last being the latest: {choices}.")
    return next(reversed(remembered.values()), None)


def _from_catalog(options: Options, server: str) -> "ServerEntry":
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


def _principal_named(name: str) -> str:
    """An issuer's users are the only callers with logins of their own, so their prefix may be left out."""
    if not name.strip():
        raise click.UsageError("--principal is empty.")
    return principals.full_name(name)


@asynccontextmanager
async def _logins(options: Options, principal: str) -> AsyncIterator["Logins"]:
    from mcp_durable.cli.operating import open_operations
    from mcp_durable.upstream.logins.stores import Logins

    if principal.startswith(principals.LOCAL):
        yield Logins(options.home)
        return
    if options.token is not None:
        raise Refusal("The holder of an envelope token may not change a user's login.", code="forbidden")
    async with open_operations(options) as operations:
        yield Logins(options.home, operations.journal, options.settings)


def _open_browser(url: str) -> None:
    # In a process of its own, because a browser may block, or print into our JSON.
    subprocess.Popen(
        [sys.executable, "-I", "-c", "import sys, webbrowser; webbrowser.open(sys.argv[1])", url],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **detaching.apart(),
    )


@click.command()
@click.argument("server", required=False)
@click.option("--url", metavar="URL", help="A server that is wrapped with serve --url.")
@click.option(
    "--oauth", multiple=True, metavar="KEY=VALUE", help="As for serve --url. By default, what that was given."
)
@click.option("--wrapped", metavar="ID", help="Such a server, as its message that asks for a login names it.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--logout", is_flag=True, help="Forget the stored tokens, and revoke them.")
@click.option("--principal", metavar="NAME", help="Act for this user of serve --http, not for yourself.")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="Ask for this scope too. Repeatable.")
@click.option("--timeout", type=parse_duration, default="5m", metavar="DURATION", help="How long to wait. [5m]")
@with_options
async def login(
    options: Options,
    server: str | None,
    url: str | None,
    oauth: tuple[str, ...],
    wrapped: str | None,
    no_browser: bool,
    logout: bool,
    principal: str | None,
    scopes: tuple[str, ...],
    timeout: float,
) -> None:
    """Log in to a server that uses OAuth. Running workers pick the login up."""
    from mcp_durable.upstream.logins.credentials import uses_oauth

    whose = principals.LOCAL if principal is None else _principal_named(principal)
    entry = _entry(options, server, url, wrapped, oauth)
    if entry.transport == "stdio":
        raise ConfigError(f'Server {entry.name} is a local command. Give it credentials in its "env".')
    if not uses_oauth(entry) and not logout:
        raise ConfigError(
            f'Server {entry.name} does not use OAuth: its entry has "oauth": false or an Authorization header. '
            "Remove that to log in."
        )
    from mcp_durable.upstream.logins.terminal import log_in, log_out

    def show(address: str) -> None:
        warn(f"To log in to {entry.name}, open this address in a browser on this machine:\n{address}")
        if not no_browser:
            _open_browser(address)

    report: dict[str, object] = {"server": entry.name, "principal": principal and whose, "logged_in": not logout}
    name = printable(f"{entry.name} for {whose}" if principal else entry.name)
    if logout:
        async with _logins(options, whose) as logins:
            revoked = await log_out(logins, entry, whose)
        report["revoked"] = bool(revoked)
        words = {
            None: f"There was no login to {name}.",
            True: f"Logged out of {name}.",
            False: f"Forgot the login to {name}. The server did not revoke its tokens.",
        }[revoked]
    else:
        async with _logins(options, whose) as logins:
            done = await log_in(logins, entry, whose, show=show, more_scopes=scopes, patience=timeout)
        report["scopes"] = done.tokens["scopes"]
        words = f"Logged in to {name}."
    if options.json:
        print_json(report)
    else:
        say(words)
