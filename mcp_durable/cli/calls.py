"""`calls`."""

import asyncio
import shutil
import sys
import time

import anyio
import click

from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say, table
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import State
from mcp_durable.core.units import parse_moment, spoken_duration
from mcp_durable.engine.operations import Operations
from mcp_durable.journal import CallFilter


def standing(record: JsonObject) -> str:
    if record["uncertain"] and record["state"] != State.UNKNOWN:
        return f"{record['state']} (uncertain)"
    return f"{record['state']} ({record['pause_reason']})" if record["pause_reason"] else str(record["state"])


def effect(record: JsonObject) -> str:
    return f"{record['effect']} (left over)" if record["left_over"] else str(record["effect"])


def calls_table(records: list[JsonObject]) -> str:
    def row(record: JsonObject) -> list[str]:
        age = spoken_duration(max(round(time.time() - parse_moment(record["created_at"])), 1))
        arguments = "(not stored)" if record["arguments"] is None else jsontext.dumps(record["arguments"])
        if len(arguments) > 200:
            arguments = arguments[:199] + "…"
        return [
            record["id"],
            age,
            standing(record),
            effect(record),
            f"{record['server']}/{record['tool']}",
            arguments,
        ]

    headings = ["ID", "AGE", "STATE", "EFFECT", "TOOL", "ARGUMENTS"]
    return table(headings, map(row, records), spare_last=True) if records else "No calls."


async def _watch(operations: Operations, wanted: CallFilter, limit: int, *, as_json: bool) -> None:
    committed = asyncio.Event()
    with operations.journal.news.follow(committed.set):
        await _show_changes(operations, wanted, limit, committed, as_json=as_json)


async def _show_changes(
    operations: Operations, wanted: CallFilter, limit: int, committed: asyncio.Event, *, as_json: bool
) -> None:
    """A terminal is redrawn. Anything else gets each call again whenever it changes."""
    redraw = sys.stdout.isatty() and not as_json
    seen: dict[str, JsonObject] = {}
    while True:
        room = max(shutil.get_terminal_size().lines - 3, 1)
        records = await operations.queries.calls(wanted, min(limit or room, room) if redraw else limit)
        news = [record for record in reversed(records) if seen.get(record["id"]) != record]
        seen = {record["id"]: record for record in records}
        if redraw:
            lines = [*calls_table(records).split("\n"), "", click.style("Watching. Ctrl-C ends.", dim=True)]
            # Wrapping is off meanwhile: a row that wrapped would scroll the heading away.
            click.echo("\x1b[?7l\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J\x1b[?7h", nl=False)
        for record in [] if redraw else news:
            row = click.unstyle(calls_table([record])).split("\n")[1]
            say(jsontext.dumps(jsontext.strictly_json(record)) if as_json else row)
        with anyio.move_on_after(1):  # ages grow, and holds lapse, with no commit
            await committed.wait()
        await anyio.sleep(0.05)
        committed.clear()


@click.command()
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([each.value for each in State]),
    help="Repeatable. `unknown` takes in every uncertain write, a cancelled one too.",
)
@click.option("--search", metavar="TEXT", help="Text in the id, server, tool, run, key or tool-call id.")
@click.option("--run", metavar="RUN", help="Only the calls of this run, by its name or its envelope's id.")
@click.option("--limit", type=click.IntRange(0, 2**53), default=50, show_default=True, help="0 is all.")
@click.option("--watch", is_flag=True, help="Keep the list current. With --json, one record a line.")
@with_options
async def calls(
    options: Options, states: tuple[str, ...], search: str | None, run: str | None, limit: int, watch: bool
) -> None:
    """List calls, newest first."""
    wanted = CallFilter(states=states, search=search, run=run)
    async with open_operations(options) as operations:
        if watch:
            if sys.stdout.isatty() and not options.json:
                click.clear()
            await _watch(operations, wanted, limit, as_json=options.json)
        records = await operations.queries.calls(wanted, limit)
    if options.json:
        print_json(records)
    else:
        click.echo(calls_table(records))
        if records and len(records) == limit and sys.stdout.isatty():
            click.secho(f"The newest {limit}. --limit 0 lists all.", dim=True)
