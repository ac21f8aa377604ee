"""`status` and `stop`."""

import asyncio
import time

import click

from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import print_json, say, table
from mcp_durable.core.errors import NotFound, Refusal
from mcp_durable.core.plain import counted
from mcp_durable.core.states import State
from mcp_durable.journal import CallFilter


@click.command()
@with_options
async def status(options: Options) -> None:
    """Show the journal, the live workers and the open calls."""
    async with open_operations(options) as operations:
        workers = await operations.queries.workers()
        states = (State.RUNNING, State.HELD, State.UNKNOWN)
        counts = await operations.journal.read(
            lambda tx: {each: tx.calls.count(CallFilter(states=[each])) for each in states}
        )
        where = operations.journal.description
    if options.json:
        print_json({"journal": where, "calls": counts, "workers": workers})
        return
    say(f"Journal: {where}\nCalls:   {', '.join(f'{count} {state}' for state, count in counts.items())}\n")
    rows = [
        (each["id"], each["pid"], "draining" if each["draining"] else each["mode"], each["calls"], each["cwd"])
        for each in workers
    ]
    click.echo(table(["WORKER", "PID", "MODE", "CALLS", "WORKSPACE"], rows) if rows else "No worker is running.")
    for problem in dict.fromkeys(
        server["problem"] for each in workers for server in each["servers"] if server["problem"]
    ):
        say(f"\n{problem}")


@click.command()
@click.argument("worker_ids", metavar="[WORKER]...", nargs=-1)
@click.option("--wait", type=DURATION, default="60s", show_default=True, help="How long to wait for them to exit.")
@with_options
async def stop(options: Options, worker_ids: tuple[str, ...], wait: float) -> None:
    """Stop workers, by default all. Each first finishes its calls in flight."""
    async with open_operations(options) as operations:
        live = [each["id"] for each in await operations.queries.workers()]
        if missing := [each for each in worker_ids if each not in live]:
            raise NotFound(f"No worker {missing[0]!r} is running. `mcp-durable status` lists them.")
        await operations.stop_workers(asked := list(worker_ids or live))
        give_up = time.monotonic() + wait
        while wait and (left := [each["id"] for each in await operations.queries.workers() if each["id"] in asked]):
            if time.monotonic() > give_up:
                raise Refusal(
                    f"Still finishing their calls: {', '.join(left)}. They will exit when done.", code="still_running"
                )
            await asyncio.sleep(0.05)
    did = "Stopped" if wait else "Told to stop:"
    report(options, {"stopped": asked}, f"{did} {counted(len(asked), 'worker')}." if asked else "No worker is running.")
