"""`compensate`."""

import asyncio
import sys
from datetime import datetime

import click

from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import print_json, warn
from mcp_durable.cli.tables import hanging
from mcp_durable.core import jsontext
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted, printable, with_marked_breaks
from mcp_durable.core.records import glimpse
from mcp_durable.engine.undoing import Undoing

_COLOURS = {"to_undo": "cyan", "undone": "green", "under_way": "cyan", "failed": "red", "unknown": "magenta"}


def _entry(row: JsonObject, *, with_workspace: bool) -> str:
    """Which call it is, its arguments, and what becomes of it."""
    sent = datetime.fromisoformat(row["sent_at"]).astimezone()
    time = sent.strftime("%H:%M:%S" if sent.date() == datetime.now().date() else "%Y-%m-%d %H:%M:%S")
    status = click.style(f"{row['status'].replace('_', ' '):<9}", fg=_COLOURS.get(row["status"], "yellow"))
    call = f"{time}  {row['server']}/{row['tool']}  {row['id']}"
    if with_workspace:
        call += f"  in {row['workspace']}"
    detail = row["detail"]
    if row["undo"]:
        shown = glimpse if row["captured"] else jsontext.dumps  # what was captured may be a whole file
        detail += ": " + "; ".join(shown(step["arguments"]) for step in (row["undo"], *row["then"]))
    return hanging(f"{status}  ", filter(None, (call, with_marked_breaks(row["summary"]), detail)))


def _show(rows: list[JsonObject], *, err: bool = False) -> None:
    with_workspace = len({row["workspace"] for row in rows}) > 1
    for row in rows:
        click.echo(_entry(row, with_workspace=with_workspace) + "\n", err=err)


def _count(record: JsonObject, status: str) -> int:
    return sum(row["status"] == status for row in record["calls"])


def _cannot(plan: JsonObject) -> str:
    count = sum(_count(plan, status) for status in ("no_undo", "changed", "failed", "unknown"))
    return f"{counted(count, 'call')} cannot be undone. " if count else ""


def _require_agreement(plan: JsonObject) -> None:
    try:
        agreed = click.confirm(f"{_cannot(plan)}Undo {counted(_count(plan, 'to_undo'), 'call')}?", err=True)
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        warn("")
        raise Refusal("Nothing was undone, since nobody could be asked. To agree in advance, pass --yes.") from None
    if not agreed:
        raise Refusal("Nothing was undone.")


def _conclusion(record: JsonObject) -> str:
    if not record["calls"]:
        return "Nothing to undo."
    if not record["dry_run"]:
        return f"Undone: {_count(record, 'undone')} of {counted(len(record['calls']), 'call')}."
    if to_undo := _count(record, "to_undo"):
        return f"{_cannot(record)}The plan is to undo {counted(to_undo, 'call')}, latest first; nothing was sent."
    return f"{_cannot(record)}Nothing to undo."


def _fell_short(record: JsonObject, *, dry_run: bool) -> bool:
    """An undo that was refused, or sent and not seen to work, must not pass for success."""
    lost = any(row["status"] == "unknown" and row["compensation"] for row in record["calls"])
    refused = _count(record, "changed") and not dry_run
    return bool(lost or refused or _count(record, "failed"))


async def _print_captured(options: Options, subject: str) -> None:
    """One text is printed as it is, so that it can be sent to a file."""
    async with open_operations(options) as operations:
        record = await Undoing(operations).captured(await operations.queries.id_of(subject))
    match list(record["before"].values()):
        case [str(text)] if not options.json and sys.stdout.isatty():
            click.echo(printable(text, keep="\n\t"))
        case [str(text)] if not options.json:
            sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
        case _:
            print_json(record)


@click.command()
@click.argument("subject", metavar="[ID]", required=False, shell_complete=ids("compensate", envelopes=True))
@click.option("--since", type=DURATION, help="The writes sent within this time, such as 10m. Shows the plan and asks.")
@click.option("--yes", "-y", is_flag=True, help="With --since: do not ask.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and undo nothing.")
@click.option("--captured", is_flag=True, help="For one call: print what it replaced, and undo nothing.")
@click.option("--left-over", is_flag=True, help="For a run: only the writes that it has since gone on without.")
@click.option("--wait", type=DURATION, default="30s", show_default=True, help="How long to wait for the report.")
@with_options
def compensate(
    options: Options,
    subject: str | None,
    since: float | None,
    yes: bool,
    dry_run: bool,
    captured: bool,
    left_over: bool,
    wait: float,
) -> int:
    """Undo a call, a run's or an envelope's calls, or all recent ones, latest first."""
    if captured:
        if subject is None or since is not None:
            raise click.UsageError("--captured goes with one call's ID.")
        asyncio.run(_print_captured(options, subject))
        return 0
    if subject is None and since is None:
        raise click.UsageError("Name a call, a run or an envelope, or a time such as --since 10m.")

    async def begin() -> JsonObject:
        async with open_operations(options) as operations:
            found = None if subject is None else await operations.queries.id_of(subject)
            only_plan = dry_run or since is not None
            return await Undoing(operations).compensate(
                found, since=since, dry_run=only_plan, patience=wait, left_over=left_over
            )

    async def carry_out(plan: JsonObject) -> JsonObject:
        async with open_operations(options) as operations:
            return await Undoing(operations).carry_out(plan, patience=wait)

    record = asyncio.run(begin())
    shown = []
    if record["dry_run"] and not dry_run and (_count(record, "to_undo") or _count(record, "under_way")):
        if _count(record, "to_undo") and not yes:
            _show(shown := record["calls"], err=options.json)
            _require_agreement(record)
        record = asyncio.run(carry_out(record))
    if not options.json:
        _show([row for row in record["calls"] if row not in shown])
    report(options, record, _conclusion(record))
    return int(_fell_short(record, dry_run=dry_run))
