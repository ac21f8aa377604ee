"""`status` and `stop`."""

import asyncio
import time
from collections.abc import Collection

import click

from mcp_durable.catalog import restarts
from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import print_json, say, table
from mcp_durable.core.errors import NotFound, Refusal
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import counted, printable
from mcp_durable.core.records import gap_record
from mcp_durable.core.schedules import lacking_worker
from mcp_durable.core.states import State
from mcp_durable.core.units import parse_moment, spoken_duration
from mcp_durable.engine import ids
from mcp_durable.engine.schedules import Schedules
from mcp_durable.journal import CallFilter
from mcp_durable.journal.sqlite import blockers
from mcp_durable.platform.lock_holders import LockHolder
from mcp_durable.tools import troubles

_MOST_NAMED = 3
_NO_WORKER = "No worker is running. One starts by itself when an editor needs it."


def _holder_record(holder: LockHolder, workers: list[JsonObject]) -> JsonObject:
    worker_id = next((each["id"] for each in workers if each["pid"] == holder.pid), None)
    who = f"worker {worker_id}, {blockers.words(holder)}" if worker_id else blockers.words(holder)
    return {**holder._asdict(), "worker": worker_id, "message": f"The journal is locked by {who}."}


def _worker_in_words(worker: JsonObject) -> str:
    workspaces = worker["workspaces"]
    clients = sum(not each["draining"] for each in workspaces)
    if worker["mode"] == "http":
        does = "serves HTTP" if clients else "is finishing its calls"
    else:
        does = (
            f"serves {counted(clients, 'connection')}" if clients else "has no client, and exits when its work is done"
        )
    rows = [
        (_serves(each), "draining" if each["draining"] else "connected", each["calls"], each["cwd"])
        for each in workspaces
    ]
    heading = printable(f"Worker {worker['id']} (pid {worker['pid']}, version {worker['version']}) {does}.")
    if names := worker["needs_restart"]:
        heading += f"\n{restarts.words(names, http=worker['mode'] == 'http')}"
    return f"{heading}\n{table(['SERVERS', 'CLIENT', 'CALLS', 'WORKSPACE'], rows, whole=True)}"


def _trouble_in_words(trouble: JsonObject) -> str:
    if trouble["health"] == "skipped":
        return f"Skipped {trouble['name']} in {trouble['workspace']}: {trouble['problem'].rstrip('.')}."
    age = spoken_duration(max(time.time() - parse_moment(trouble["at"]), 1))
    return f"{trouble['problem']} That was {age} ago, in {trouble['workspace']}, and it has not been seen up since."


def _serves(workspace: JsonObject) -> str:
    names = list(dict.fromkeys(each["name"] for each in workspace["servers"]))
    up = {each["name"] for each in workspace["servers"] if each["up"]}
    down = {each["name"] for each in workspace["servers"] if each["problem"]} - up
    if 0 < len(names) <= _MOST_NAMED:
        return ", ".join(f"{name} (down)" if name in down else name for name in names)
    return f"{len(up)} running" + (f", {len(down)} down" if down else "")


@click.command()
@with_options
async def status(options: Options) -> None:
    """Show the journal, the live workers, the open calls, and what is wrong with any server."""
    async with open_operations(options) as operations:
        journal, states = operations.journal, (State.RUNNING, State.HELD, State.UNKNOWN)
        holder = await journal.stalled_by()  # first, since recovering a dead worker would wait for it
        if holder is None:
            await operations.queries.check_servers()
        workers = await operations.queries.workers(recovering=holder is None)
        counts = await journal.read(lambda tx: {each: tx.calls.count(CallFilter(states=[each])) for each in states})
        gap = await journal.gap()
        troubled = [troubles.record(each) for each in await journal.read(troubles.lingering) if each.fault]
        unfired = await Schedules(operations).without_worker()
        timers = await Schedules(operations).timers_without_worker()
    warnings = {
        "locked_by": _holder_record(holder, workers) if holder else None,
        "gap": gap_record(gap) if gap else None,
        "schedules_without_worker": {"names": unfired, "message": lacking_worker(unfired)} if unfired else None,
        "timers_without_worker": {"ids": timers, "message": lacking_worker([], len(timers))} if timers else None,
    }
    if options.json:
        print_json(
            {"journal": journal.description, "calls": counts, "workers": workers, "troubles": troubled, **warnings}
        )
        return
    say(f"Journal: {journal.description}")
    say(f"Calls:   {', '.join(f'{count} {state}' for state, count in counts.items())}\n")
    for warning in filter(None, warnings.values()):
        say(f"{warning['message']}\n")
    click.echo("\n\n".join(map(_worker_in_words, workers)) if workers else _NO_WORKER)
    for problem in dict.fromkeys(
        server["problem"] for each in workers for server in each["servers"] if server["problem"]
    ):
        say(f"\n{problem}")
    for each in troubled:
        say(f"\n{printable(_trouble_in_words(each))}")


def _worker_named(given: str, live: Collection[str]) -> str:
    found = [each for each in live if each.startswith(given) and ids.is_prefix(given)]
    if not found:
        raise NotFound(f"No worker {given!r} is running. `mcp-durable status` lists them.")
    if len(found) > 1:
        why = (
            f"{given!r} begins the id of more than one worker. Nothing was done. Give more of one: {', '.join(found)}."
        )
        raise Refusal(why, code="ambiguous")
    return found[0]


@click.command()
@click.argument("worker_ids", metavar="[WORKER]...", nargs=-1)
@click.option("--wait", type=DURATION, default="60s", show_default=True, help="How long to wait for them to exit.")
@with_options
async def stop(options: Options, worker_ids: tuple[str, ...], wait: float) -> None:
    """Stop workers, by default all. Each first finishes its calls in flight.

    Editors stay connected, and their next call starts a new worker.
    """
    async with open_operations(options) as operations:
        live = {each["id"]: each for each in await operations.queries.workers()}
        await operations.stop_workers(
            asked := list(dict.fromkeys(_worker_named(each, live) for each in worker_ids)) or list(live)
        )
        give_up = time.monotonic() + wait
        while wait and (left := [each["id"] for each in await operations.queries.workers() if each["id"] in asked]):
            if time.monotonic() > give_up:
                raise Refusal(
                    f"Still finishing their calls: {', '.join(left)}. They will exit when done.", code="still_running"
                )
            await asyncio.sleep(0.05)
        unfired = await Schedules(operations).without_worker()
        timers = await Schedules(operations).timers_without_worker()
    words = f"{'Stopped' if wait else 'Told to stop:'} {counted(len(asked), 'worker')}."
    if any(live[each]["mode"] != "http" and not live[each]["draining"] for each in asked):
        words += " Editors stay connected, and their next call starts a new one."
    if unfired or timers:
        words += f" {lacking_worker(unfired, len(timers))}"
    report(options, {"stopped": asked}, words if asked else "No worker is running.")
