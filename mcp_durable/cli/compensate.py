"""`compensate`."""

import click

from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import table
from mcp_durable.core import jsontext


@click.command()
@click.argument("subject", metavar="ID", shell_complete=ids("compensate", envelopes=True))
@click.option("--dry-run", is_flag=True, help="Show the plan, and send nothing.")
@click.option("--left-over", is_flag=True, help="For a run: only the writes that it has since gone on without.")
@click.option("--wait", type=DURATION, default="30s", show_default=True, help="How long to wait for the report.")
@with_options
async def compensate(options: Options, subject: str, dry_run: bool, left_over: bool, wait: float) -> int:
    """Undo an applied call, or a run's or an envelope's, latest first."""
    async with open_operations(options) as operations:
        subject = await operations.queries.id_of(subject)
        record = await operations.compensate(subject, dry_run=dry_run, patience=wait, left_over=left_over)
    calls = record["calls"]
    heading = "The plan; nothing was sent:" if dry_run else "Compensation:"
    report(options, record, heading if calls else "Nothing to undo.")
    if calls and not options.json:
        rows = [
            (
                each["id"],
                f"{each['server']}/{each['tool']}",
                each["status"].replace("_", " "),
                each["detail"] + (f" {jsontext.dumps(each['undo']['arguments'])}" if each["undo"] else ""),
            )
            for each in calls
        ]
        click.echo(table(["CALL", "TOOL", "STATUS", ""], rows, whole=True))
    # An undo that was sent and not seen to work must not pass for success.
    return int(
        any(each["status"] == "failed" or (each["status"] == "unknown" and each["compensation"]) for each in calls)
    )
