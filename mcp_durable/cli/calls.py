"""`calls`."""

import asyncio
import os
import shutil
import sys
import time
from collections import Counter
from datetime import datetime
from pathlib import PurePath

import anyio
import click

from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, progress, say
from mcp_durable.cli.tables import table_rows
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.periods import period
from mcp_durable.core.plain import counted, with_marked_breaks
from mcp_durable.core.records import for_a_list
from mcp_durable.core.states import CHANGES, Effect, State
from mcp_durable.core.units import parse_moment
from mcp_durable.engine.operations import Operations
from mcp_durable.journal import CallFilter
from mcp_durable.platform import paths

_UNDOS = {"failed": "undo failed", "changed": "undo refused", "unknown": "undo uncertain"}


def standing(record: JsonObject) -> str:
    """Its state, with whatever that alone would hide."""
    state, detail = record["state"], record["pause_reason"]
    if record["uncertain"] and state != State.UNKNOWN:
        detail = "uncertain"
    elif state in (State.CANCELLED, State.FAILED) and record["effect"] == Effect.APPLIED:
        detail = "applied"
    elif state == State.COMPLETED and record["is_error"]:
        detail = "error"
    return f"{state} ({detail})" if detail else str(state)


def effect(record: JsonObject) -> str:
    detail = _UNDOS.get((record["undo"] or {}).get("status", "")) or (record["left_over"] and "left over")
    return f"{record['effect']} ({detail})" if detail else str(record["effect"])


def _clock_time(moment: str) -> str:
    """By this machine's clock."""
    at, today = datetime.fromtimestamp(parse_moment(moment)), datetime.now().date()
    return at.strftime("%H:%M:%S" if at.date() == today else "%Y-%m-%d %H:%M")


def _glimpse(arguments: JsonObject | None) -> str:
    return "(not stored)" if arguments is None else with_marked_breaks(for_a_list(arguments))


def _short_names(folders: set[str]) -> dict[str, str]:
    """For each, as much of the end of its path as tells it from the others."""
    parts = {folder: PurePath(folder).parts for folder in folders}
    names = {}
    for folder, own in parts.items():
        length = 1
        while length < len(own) and sum(each[-length:] == own[-length:] for each in parts.values()) > 1:
            length += 1
        names[folder] = str(PurePath(*own[-length:]))
    return names


def _rows(records: list[JsonObject]) -> list[str]:
    """The heading, and a row for each."""
    workspaces = _short_names({each["workspace"] for each in records})

    def cells(record: JsonObject) -> dict[str, str]:
        return {
            "ID": record["id"],
            "TIME": _clock_time(record["created_at"]),
            "STATE": standing(record),
            "EFFECT": effect(record),
            **({"WORKSPACE": workspaces[record["workspace"]]} if len(workspaces) > 1 else {}),
            "TOOL": f"{record['server']}/{record['tool']}",
            "ARGUMENTS": _glimpse(record["arguments"]),
        }

    rows = [cells(each) for each in records]
    return table_rows(list(rows[0]), [list(each.values()) for each in rows])


def _summary(records: list[JsonObject], limit: int) -> str:
    if len(records) == limit:
        return f"The newest {limit}. --limit 0 lists all."
    effects = Counter(each["effect"] for each in records)
    changes = [f"{effects[each]} {each}" for each in CHANGES if effects[each]]
    return f"{counted(len(records), 'call')}: {', '.join(changes) or 'none changed anything'}."


def _nothing(wanted: CallFilter) -> str:
    return "No calls." if wanted == CallFilter() else "No call matches."


def _frame(records: list[JsonObject], wanted: CallFilter, height: int) -> str:
    lines: list[str] = []
    for row in _rows(records) if records else [_nothing(wanted)]:
        if lines and len(lines) + row.count("\n") + 3 > height:
            break
        lines += row.split("\n")
    lines += ["", click.style("Watching. Ctrl-C ends.", dim=True)]
    # Wrapping is off meanwhile: a line that wrapped would scroll the heading away.
    return "\x1b[?7l\x1b[H" + "\x1b[K\n".join(lines) + "\x1b[J\x1b[?7h"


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
        height = shutil.get_terminal_size().lines
        records = await operations.queries.calls(wanted, min(limit or height, height) if redraw else limit)
        news = [record for record in reversed(records) if seen.get(record["id"]) != record]
        seen = {record["id"]: record for record in records}
        if redraw:
            click.echo(_frame(records, wanted, height), nl=False)
        for record in [] if redraw else news:
            if as_json:
                print_json(record, indent=None)
            else:
                say(click.unstyle(_rows([record])[1]))
        with anyio.move_on_after(1):  # holds lapse with no commit
            await committed.wait()
        await anyio.sleep(0.05)
        committed.clear()


def _folders(workspace: str | None) -> list[str]:
    """A bare name may be a folder here, or the name of one anywhere."""
    if not workspace:
        return []
    path = os.path.expanduser(workspace)
    return list(dict.fromkeys([paths.real(path), paths.absolute(path), workspace]))


@click.command()
@click.option(
    "--since", metavar="DURATION", help="Only calls made, sent or ended since: 1h, 14:30, yesterday, 2030-01-31."
)
@click.option("--until", metavar="DURATION", help="Only calls made by then. It takes the same as --since.")
@click.option("--changes", is_flag=True, help="Only calls that changed something, or may have.")
@click.option(
    "--errors", is_flag=True, help="Only calls that failed, were denied, are uncertain or got an error result."
)
@click.option(
    "--effect", "effects", multiple=True, type=click.Choice([each.value for each in Effect]), help="Repeatable."
)
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([each.value for each in State]),
    help="Repeatable. `unknown` takes in every uncertain write, a cancelled one too.",
)
@click.option(
    "--workspace", metavar="FOLDER", help="Only calls made in this folder or beneath it, by its path or name."
)
@click.option("--run", metavar="RUN", help="Only the calls of this run, by its name or its envelope's id.")
@click.option("--search", metavar="TEXT", help="Text in the tool's name, arguments, result, error, key, run or any id.")
@click.option("--limit", type=click.IntRange(0, 2**53), default=50, show_default=True, help="0 is all.")
@click.option("--watch", is_flag=True, help="Keep the list current. With --json, one record a line.")
@with_options
async def calls(
    options: Options,
    since: str | None,
    until: str | None,
    changes: bool,
    errors: bool,
    effects: tuple[str, ...],
    states: tuple[str, ...],
    workspace: str | None,
    run: str | None,
    search: str | None,
    limit: int,
    watch: bool,
) -> None:
    """List calls, newest first. A call must fit every filter that is given.

    \b
    What changed in the last hour:  mcp-durable calls --since 1h --changes
    What touched a file:            mcp-durable calls --search notes.md
    """
    if changes and effects:
        raise click.UsageError(f"Give --changes or --effect. --changes stands for the effects {', '.join(CHANGES)}.")
    start, end = period(since, until, time.time(), None)
    wanted = CallFilter(
        states=states,
        effects=CHANGES if changes else effects,
        run=run,
        since=start,
        until=end,
        errors=errors,
        workspaces=tuple(_folders(workspace)),
        search=search or None,
    )
    async with open_operations(options) as operations:
        with progress("Indexing calls", seldom=True) as report:
            await operations.journal.index_for(wanted, report)
        if watch:
            if sys.stdout.isatty() and not options.json:
                click.clear()
            await _watch(operations, wanted, limit, as_json=options.json)
        records = await operations.queries.calls(wanted, limit)
    if options.json:
        print_json(records)
    elif not records:
        click.echo(_nothing(wanted))
    else:
        click.echo("\n".join(_rows(records)))
        if sys.stdout.isatty():
            click.secho(_summary(records, limit), dim=True)
