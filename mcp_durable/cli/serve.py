"""`serve`. A plain one on stdio does not get this far: `launcher.arguments` reads it."""

import gc
import os
import time

import click

from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.launcher import arguments, finding, standing_in
from mcp_durable.launcher.protocol import Launch
from mcp_durable.platform import environments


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
    launch = Launch(
        home=str(options.home),
        configs=[str(path) for path in options.configs],
        folder=os.getcwd(),
        environ=dict(environments.current()),
        started_at=time.time(),
        token=options.token if envelope is None else envelope,
        name=name,
        command=list(command),
        url=url,
        headers=list(headers),
        sse=sse,
        oauth=list(oauth),
        no_oauth=no_oauth,
        client_timeout=client_timeout,
        background=background,
    )
    if mistake := arguments.mistake_in(launch):
        raise click.UsageError(mistake)
    if client_timeout == 0:
        raise click.BadParameter("it must be more than 0.", param_hint="--client-timeout")
    where = address(http) if http else None
    if not (where or finding.obstacle_to_detaching()):
        standing_in.stand_in(launch)
        return

    gc.disable()  # imports leave no garbage to speak of; `process.run` turns it on again
    from mcp_durable.worker import in_place, process
    from mcp_durable.worker.plan import plan_of

    plan = plan_of(launch, http=bool(where))
    process.run(in_place.serve_http(plan, *where) if where else in_place.serve_stdio(plan))
