"""`prune`."""

import click

from mcp_durable.cli.desk import open_desk, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import progress


@click.command()
@click.option("--older-than", type=DURATION, help="Use this age for payloads and records, instead of the retention.")
@with_options
async def prune(options: Options, older_than: float | None) -> None:
    """Drop expired payloads and records now. Nothing open or unknown goes."""
    async with open_desk(options) as desk:
        with progress("Pruning") as advance:
            done = await desk.prune(older_than, advance)
    payloads = f"Dropped the payloads of {done['payloads_dropped']} calls ({done['bytes_freed']} bytes)"
    report(options, done, f"{payloads}, and deleted {done['records_deleted']} records.")
