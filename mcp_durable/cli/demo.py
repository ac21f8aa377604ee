"""`demo`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say
from mcp_durable.core.plain import counted, printable
from mcp_durable.platform import shells

if TYPE_CHECKING:
    from mcp_durable.demo.telling import Line

_PLAIN = str.maketrans("✓✗├└│─━", "+!|`|-=")


def _print(line: "Line") -> None:
    text, source = printable(line.text), click.style(f"{line.source:<8}", dim=True)
    shown = {
        "title": "\n" + click.style(text, bold=True),
        "story": f"   {text}",
        "command": f"   {click.style('$', dim=True)} {click.style(text, fg='cyan')}",
        "harm": f"   {click.style('✗', fg='red')} {source}{click.style(text, fg='red')}",
        "finding": f"   {click.style('✓', fg='green')} {source}{click.style(text, fg='green')}",
        "drawing": "     " + text.replace("━", click.style("━", fg="cyan")),
    }[line.kind]
    click.echo(shown if sys.stdout.isatty() and sys.stdout.encoding.lower() == "utf-8" else shown.translate(_PLAIN))


@contextmanager
def _interruptible() -> Iterator[None]:
    """A signal ends what is inside. None cuts short the clearing up that follows."""
    import asyncio

    from mcp_durable.platform import signals

    playing = {asyncio.current_task()}

    def interrupt() -> None:
        if playing and (task := playing.pop()):
            task.cancel()

    signals.on_stop(interrupt)
    try:
        yield
    finally:
        playing.clear()


@click.command()
@with_options
async def demo(options: Options) -> int:
    """See what the proxy does, with a small bank and real processes.

    It plays in a temporary home. With --home it keeps its journal there, for `calls`, `show` and `console`.
    """
    import asyncio

    from mcp_durable.demo.scenes import play
    from mcp_durable.demo.stage import staged

    # A home from the environment is the user's own, and no place for a play.
    home = options.home if "home" in click.get_current_context().meta else None
    began = time.monotonic()
    if not options.json:
        say("An agent, a bank's MCP server, and mcp-durable between them, in real processes.")
        say("Each result is read from the bank's own ledger and files, or from the proxy's journal.")
    try:
        async with staged(home) as stage:
            with _interruptible():
                scenes = await play(stage, (lambda line: None) if options.json else _print)
            calls = await stage.calls()
    except asyncio.CancelledError:
        raise click.Abort from None
    took = time.monotonic() - began
    if options.json:
        kept = {"home": home and str(home), "folder": home and str(stage.folder)}
        print_json({"ok": True, "seconds": took, **kept, "scenes": [each.record() for each in scenes], "calls": calls})
        return 0
    click.secho(f"\n{counted(len(calls), 'call')} through the proxy in {took:.0f}s, all as told.", bold=True)
    if home:
        say(f"Look at them:          mcp-durable console --home {shells.quoted(str(home))}")
    else:
        say("Keep the journal:      mcp-durable demo --home DIR")
    say("Use it in your editor: mcp-durable install --help")
    return 0
