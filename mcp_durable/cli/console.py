"""`console`."""

import asyncio
import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import click

from mcp_durable.catalog.loading import load_settings
from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import say
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.platform import browsers, signals

_SETTINGS_LIFE = 2.0


def _open_browser(url: str) -> None:
    import webbrowser

    if browsers.would_have_a_window():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@with_options
async def console(options: Options, port: int, no_browser: bool) -> None:
    """Watch calls and act on them, in a browser."""
    from mcp_durable.console.app import console_app
    from mcp_durable.console.doors import TokenDoor
    from mcp_durable.gateway.http import listener

    if options.token is not None:
        raise Refusal(
            "Only an operator can open the console, and never with a delegate's token (MCP_DURABLE_ENVELOPE).",
            code="forbidden",
        )
    async with open_operations(options) as operations:
        settings, read_at = operations.settings, time.monotonic()

        async def operations_for(actor: Actor) -> Operations:
            nonlocal settings, read_at
            if time.monotonic() - read_at > _SETTINGS_LIFE:
                read_at = time.monotonic()
                with suppress(ConfigError):  # as in a worker, a broken edit leaves things as they were
                    settings = await asyncio.to_thread(
                        load_settings, options.configs, home=options.home, workspace=Path.cwd()
                    )
            return Operations(operations.journal, settings, options.home, os.environ, actor)

        door, stopped = TokenDoor(), asyncio.Event()
        signals.on_stop(stopped.set)
        listening = listener.bind("127.0.0.1", port)
        origin = listener.url_of(listening)
        url = f"{origin}/#token={door.token}"  # a fragment is never sent, so it reaches no log
        async with listener.serving(console_app(door, operations_for), listening):
            if options.json:
                say(jsontext.dumps({"url": url, "token": door.token, "origin": origin}))
            else:
                say(f"The console is at\n\n  {url}\n\nWhoever has this link can approve calls. Ctrl-C stops it.")
            if not no_browser:
                _open_browser(f"{origin}/#ticket={door.ticket()}")
            await stopped.wait()
