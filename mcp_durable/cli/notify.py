"""`notify`."""

import asyncio
import os

import click

from mcp_durable.cli.options import Options, shared_options, with_options
from mcp_durable.cli.output import print_json, table, warn
from mcp_durable.core.errors import Refusal
from mcp_durable.evidence.notify import notifiers, sending, wording


@click.group()
@shared_options
def notify() -> None:
    """Try the places that tell you when a call needs you."""


@notify.command()
@with_options
async def test(options: Options) -> int:
    """Send a notice to the desktop and to each `notify` URL."""
    if options.token is not None:
        raise Refusal("Only the OS user can send a test notice, and never with a token.", code="forbidden")
    settings = options.catalog().settings
    found = notifiers.of(settings, os.environ, b"")
    switch = notifiers.desktop_switch(settings, os.environ)
    no_desktop = f"Desktop notices are switched off by {switch}." if switch else "No desktop was found here."
    if not found:
        raise Refusal(f"Nothing was sent. {no_desktop} durable.notify has no URL.", code="no_notifiers")
    problems = await asyncio.gather(*(sending.send(each, wording.TRIAL) for each in found))
    results = list(zip(found, problems, strict=True))
    if options.json:
        print_json([{"notifier": each.name, "sent": not problem, "problem": problem} for each, problem in results])
    else:
        rows = [(each.name, "failed" if problem else "ok", problem or "it was sent") for each, problem in results]
        click.echo(table(["NOTIFIER", "STATUS", "DETAIL"], rows, whole=True))
        if not found[0].is_desktop:
            warn(no_desktop)
    return 1 if any(problems) else 0
