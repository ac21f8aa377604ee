"""`serve`. Nothing heavy is imported here before the launcher has forked."""

import gc
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from mcp_durable import launcher
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.core.errors import DurableError, Refusal


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8765.")
    return host.strip("[]") or "127.0.0.1", int(port)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--http", metavar="HOST:PORT", help="Serve Streamable HTTP at /mcp instead of stdio.")
@click.option("--envelope", metavar="TOKEN", help="Act under this envelope. [env: MCP_DURABLE_ENVELOPE]")
@click.option("--name", help="The wrapped server's name, for rules and records.")
@click.option("--url", help="Wrap the server at this URL.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="Send this to --url. Repeatable.")
@click.option("--sse", is_flag=True, help="The server at --url speaks the 2024-11-05 SSE transport.")
@click.option(
    "--oauth",
    multiple=True,
    metavar="KEY=VALUE",
    help="How to log in to --url: a key of a catalog's `oauth`. Repeatable.",
)
@click.option("--no-oauth", is_flag=True, help="Never log in to --url.")
@click.option(
    "--client-timeout",
    type=DURATION,
    help="How long the client waits for a tool call. By default, what is known of that client.",
)
@click.option("--background", is_flag=True, hidden=True)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@with_options
def serve(
    options: Options,
    http: str | None,
    envelope: str | None,
    name: str | None,
    url: str | None,
    headers: tuple[str, ...],
    sse: bool,
    oauth: tuple[str, ...],
    no_oauth: bool,
    client_timeout: float | None,
    background: bool,
    command: tuple[str, ...],
) -> None:
    """Run the proxy, for a catalog's servers or for the one after `--` or at --url."""
    if url and command:
        raise click.UsageError("Give --url or a command, not both.")
    if (name and not (url or command)) or ((headers or sse or oauth or no_oauth) and not url):
        raise click.UsageError("--name goes with --url or a command; --header, --oauth and --sse go with --url.")
    if oauth and no_oauth:
        raise click.UsageError("Give --oauth or --no-oauth, not both.")
    if client_timeout == 0:
        raise click.BadParameter("it must be more than 0.", param_hint="--client-timeout")
    where = address(http) if http else None
    started_at = time.time()
    tether = None if where else launcher.detach()

    gc.disable()  # imports leave no garbage to speak of; `worker.run` turns it on again
    from mcp_durable import worker
    from mcp_durable.catalog import forwarded, loading, proxies
    from mcp_durable.catalog.reloading import Reloader
    from mcp_durable.engine.options import RunName

    forwarded.drop_unset(os.environ)
    load = partial(loading.load_catalog, options.configs)
    if url or command:
        wrapped = partial(loading.wrap, options.configs, name=name, command=command, url=url, headers=headers)
        load = partial(wrapped, transport="sse" if sse else "http", login=None if no_oauth else oauth)
    reloader = Reloader(partial(load, home=options.home, workspace=Path.cwd(), serving=True), http=bool(where))
    token = options.token if envelope is None else envelope
    if token is not None:
        proxies.allow_calling_back(os.environ)
    try:
        run = RunName() if background else RunName.of(os.environ)
        plan = worker.WorkerPlan(options.home, reloader, token, started_at, client_timeout, run)
        if where:
            worker.run(worker.serve_http(plan, *where))
        else:
            worker.run((worker.serve_background if background else worker.serve_stdio)(plan, tether))
    except DurableError as error:
        if tether:
            with suppress(OSError):
                tether.send(b"\1" if isinstance(error, Refusal) else b"\2")
                tether.detach()  # it stays open until the message is printed and this process is gone
        raise
