"""`prune`."""

import click

from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import progress
from mcp_durable.core.plain import counted
from mcp_durable.core.units import HOUR, spoken_duration, spoken_size


@click.command()
@click.option("--older-than", type=DURATION, help="Use this age for payloads and records, instead of the retention.")
@with_options
async def prune(options: Options, older_than: float | None) -> None:
    """Drop what has expired now, and give its room back to the disk. Nothing open or unknown goes."""
    async with open_operations(options) as operations:
        with progress("Pruning") as advance:
            done = await operations.prune(older_than, advance)
    payloads = f"{counted(done['payloads_dropped'], 'call')} ({spoken_size(done['bytes_freed'])})"
    deleted = [counted(done[f"{kind}s_deleted"], kind) for kind in ("record", "envelope", "event")]
    lines = [
        f"Dropped the payloads of {payloads}, and deleted {deleted[0]}, {deleted[1]} and {deleted[2]}.",
        f"The journal gave back {spoken_size(done['bytes_given_back'])}, and has {spoken_size(done['journal_bytes'])}.",
    ]
    if done["clock_leapt"] > HOUR:
        leap = spoken_duration(round(done["clock_leapt"]))
        lines.append(f"The clock went forward by {leap} that nothing here saw pass. Ages leave that out for a week.")
    report(options, done, "\n".join(lines))
