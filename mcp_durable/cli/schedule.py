"""`schedule`."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime

import anyio
import click

from mcp_durable.cli.arguments import tool_arguments
from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, shared_options, with_options
from mcp_durable.cli.output import print_json, say, warn
from mcp_durable.core import jsontext, timing
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted, printable
from mcp_durable.core.schedules import CATCH_UP, NO_WORKER
from mcp_durable.core.units import spoken_duration
from mcp_durable.engine.schedules import Schedules
from mcp_durable.journal import LEASE, REPLACED, Journal, JournalError
from mcp_durable.platform import signals

_MOST_SKIPS_SHOWN = 3
_LONGEST_ARGUMENTS = 200
_TRY_AGAIN = 60.0


@click.group()
@shared_options
def schedule() -> None:
    """Call a tool again and again, at an interval or by cron."""


def _local_zone() -> str:
    import tzlocal

    with suppress(LookupError, ValueError, OSError):
        if name := tzlocal.get_localzone_name():
            return name
    if time.timezone == time.altzone == 0:
        return "UTC"
    raise ConfigError("This machine's time zone has no name. Give one with --tz, such as Europe/Berlin.")


def _timing(every: float | None, cron: str | None, zone: str | None) -> timing.Timing:
    if every is not None and cron is None and zone is None:
        return timing.interval(every)
    if cron is None or every is not None:
        raise click.UsageError("Give either --every or --cron. --tz goes with --cron.")
    if cron.lstrip().startswith(("CRON_TZ=", "TZ=")):
        if zone is not None:
            raise click.UsageError("The time zone is given twice: in --cron and by --tz.")
        zone, _, cron = cron.partition("=")[2].partition(" ")
    return timing.cron(cron, _local_zone() if zone is None else zone, time.time())


def _moment(record: JsonObject, iso: str) -> str:
    """In the schedule's time zone, or else in this machine's."""
    from zoneinfo import ZoneInfo

    zone = ZoneInfo(record["time_zone"]) if record["time_zone"] else None
    return datetime.fromisoformat(iso).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def _next(record: JsonObject) -> str:
    if record["state"] == "paused":
        return f"none: it is paused ({record['reason']}). `mcp-durable schedule resume {record['name']}` lets it go on"
    if record["state"] == "ended":
        return f"none: {record['reason']}"
    left = datetime.fromisoformat(record["next_at"]).timestamp() - time.time()
    distance = f"in {spoken_duration(left)}" if left > 0 else f"{spoken_duration(-left)} ago"
    return f"{_moment(record, record['next_at'])}, {distance}"


def _skip(record: JsonObject, skip: JsonObject) -> str:
    times = _moment(record, skip["first_at"])
    if skip["count"] > 1:
        times = f"{skip['count']}{'+' * skip['or_more']} times from {times} to {_moment(record, skip['last_at'])}"
    return f"{times}: {skip['reason']}"


def _in_words(record: JsonObject) -> str:
    arguments, last = jsontext.dumps(record["arguments"]), record["last"]
    if len(arguments) > _LONGEST_ARGUMENTS:
        arguments = f"{arguments[:_LONGEST_ARGUMENTS]}… (--json has them whole)"
    rows = [("Calls", f"{record['server']}/{record['tool']} {arguments}"), ("In", record["workspace"])]
    rows.append(("Next", _next(record)))
    if last:
        rows += [("Last", f"{_moment(record, last['at'])}, {last['outcome']}"), ("", f"call {last['call_id']}")]
    rows.append(("So far", f"{record['fired']} fired, {record['skipped']} skipped"))
    rows += [("Skipped", _skip(record, each)) for each in record["skips"][:_MOST_SKIPS_SHOWN]]
    if record["state"] == "active" and not record["has_worker"]:
        rows.append(("Worker", NO_WORKER))
    lines = [f"{record['name']}: {record['timing']}", *(f"  {label:<8} {text}" for label, text in rows)]
    return "\n".join(map(printable, lines))


@schedule.command()
@click.argument("name")
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--every", type=DURATION, help="At this interval, from now on.")
@click.option("--cron", metavar="TEXT", help='At these times, such as "30 9 * * mon-fri" or @daily.')
@click.option("--tz", "--timezone", "zone", metavar="ZONE", help="Cron's time zone. By default this machine's.")
@click.option(
    "--catch-up", type=DURATION, default=CATCH_UP, help="How late a missed time may still fire. By default 1d."
)
@with_options
async def add(
    options: Options,
    name: str,
    tool: str,
    arguments: str | None,
    every: float | None,
    cron: str | None,
    zone: str | None,
    catch_up: float,
) -> None:
    """Schedule a tool, by the name that `tools` lists. A worker is started for it, and stays.

    JSON is its arguments, or - to read them from standard input.
    """
    when, values = _timing(every, cron, zone), tool_arguments(arguments)
    async with open_operations(options) as operations:
        record = await Schedules(operations).add(name, when, options.inventory(), tool, values, catch_up)
    report(options, record, f"Added {_in_words(record)}")


@schedule.command(name="list")
@with_options
async def list_(options: Options) -> None:
    """Show each one's next and last firing, and what it skipped."""
    async with open_operations(options) as operations:
        records = await Schedules(operations).records()
    if options.json:
        print_json(records)
    else:
        say("\n\n".join(map(_in_words, records)) or "There are no schedules. `mcp-durable schedule add` adds one.")


@schedule.command()
@click.argument("name")
@with_options
async def remove(options: Options, name: str) -> None:
    """Remove a schedule. Its last firing is cancelled, if that has not been sent."""
    async with open_operations(options) as operations:
        record = await Schedules(operations).remove(name)
    words, last = f"Removed {name}.", record["last"]
    if record["cancelled"]:
        words += f" Its last firing, {record['cancelled']}, had not been sent, and is cancelled."
    elif last and (last["uncertain"] or last["state"] in ("held", "running")):
        words += f" Its last firing, {last['call_id']}, was sent and is {last['outcome']}."
    report(options, record, printable(words))


@schedule.command()
@click.argument("name")
@with_options
async def pause(options: Options, name: str) -> None:
    """Fire no more until it is resumed. A firing that has begun goes on."""
    async with open_operations(options) as operations:
        record = await Schedules(operations).pause(name)
    report(options, record, f"Paused {_in_words(record)}")


@schedule.command()
@click.argument("name")
@with_options
async def resume(options: Options, name: str) -> None:
    """Let a paused schedule go on, from its next time."""
    async with open_operations(options) as operations:
        record = await Schedules(operations).resume(name)
    report(options, record, f"Resumed {_in_words(record)}")


async def _keep_workers(schedules: Schedules, journal: Journal, said: list[str]) -> None:
    """Until it is cancelled. The end of a worker is news, but the end of its lease is not."""
    news = asyncio.Event()
    with journal.news.listen(news.set):
        while True:
            try:
                is_needed = await schedules.without_worker() or await schedules.timers_without_worker()
                problems = list((await schedules.start_workers()).values()) if is_needed else []
            except JournalError as error:
                if error.code == REPLACED:
                    raise
                problems = [error.message]
            for problem in problems:
                if problem not in said:
                    warn(printable(problem))
            said = problems
            await anyio.sleep(LEASE if problems else 1)  # so that a worker which keeps failing is not started in a loop
            with anyio.move_on_after(_TRY_AGAIN if problems else LEASE if journal.leases else None):
                await news.wait()
            news.clear()


@schedule.command()
@click.option("--watch", is_flag=True, help="Keep running, and start a worker again whenever one ends. For a service.")
@with_options
async def start(options: Options, watch: bool) -> int:
    """Start a worker for each schedule and timer that has none. They need that after a restart of the machine."""
    async with open_operations(options) as operations:
        schedules = Schedules(operations)
        problems = list((await schedules.start_workers()).values())
        served = [
            each["name"] for each in await schedules.records() if each["state"] == "active" and each["has_worker"]
        ]
        words = f"A worker is there for {counted(len(served), 'schedule')}."
        report(options, {"with_worker": served, "notes": problems}, words)
        if not watch:
            return 1 if problems else 0
        with anyio.CancelScope() as watching:
            signals.on_termination(watching.cancel)
            await _keep_workers(schedules, operations.journal, problems)
    return 0
