"""`prune`."""

import click

from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import progress
from mcp_durable.core.plain import counted
from mcp_durable.core.units import spoken_size


@click.command()
@click.option("--older-than", type=DURATION, help="Use this age for payloads and records, instead of the retention.")
@with_options
async def prune(options: Options, older_than: float | None) -> None:
    """Drop expired payloads and records now. Nothing open or unknown goes."""
    async with open_operations(options) as operations:
        with progress("Pruning") as advance:
            done = await operations.prune(older_than, advance)
    payloads = (
        f"Dropped the payloads of {counted(done['payloads_dropped'], 'call')} ({spoken_size(done['bytes_freed'])})"
    )
    report(options, done, f"{payloads}, and deleted {counted(done['records_deleted'], 'record')}.")
