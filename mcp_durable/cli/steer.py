"""`cancel`, `pause` and `resume`, each for a call, a run or an envelope."""

import click

from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import named, open_operations, report
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import say, table
from mcp_durable.core.plain import counted
from mcp_durable.core.states import Effect


@click.command()
@click.argument("subject", metavar="ID", shell_complete=ids("cancel", envelopes=True))
@click.option("--reason", help="Passed on to the upstream.")
@click.option("--retry-after", type=DURATION, help="For a root envelope: refuse new calls for this long.")
@click.option("--wait", type=DURATION, default=0, help="Wait up to this long for each upstream's acknowledgement.")
@with_options
async def cancel(options: Options, subject: str, reason: str | None, retry_after: float | None, wait: float) -> None:
    """Cancel a call, or a run or an envelope with everything beneath it."""
    async with open_operations(options) as operations:
        subject = await operations.queries.id_of(subject)
        record = await operations.cancel(subject, reason, retry_after)
        if wait and "cancelled" in record:
            record["cancelled"] = await operations.queries.acknowledgements(
                [each["id"] for each in record["cancelled"]], wait
            )
        elif wait:
            record |= (await operations.queries.acknowledgements([subject], wait))[0]
    calls = record.get("cancelled", [record])
    report(options, record, f"Cancelled {named(record)}.")
    if calls and not options.json:
        rows = [(each["id"], each["state"], each["effect"], each["terminal_ack"] or "pending") for each in calls]
        click.echo(table(["CALL", "STATE", "EFFECT", "ACKNOWLEDGEMENT"], rows))
        if late := sum(each["effect"] == Effect.APPLIED for each in calls):
            say(f"{counted(late, 'call')} took effect all the same. A cancel undoes nothing; `compensate` may.")


@click.command()
@click.argument("subject", metavar="ID", shell_complete=ids("pause", envelopes=True))
@with_options
async def pause(options: Options, subject: str) -> None:
    """Keep a held call from going on, or hold the new calls of a run or an envelope."""
    async with open_operations(options) as operations:
        record = await operations.pause(await operations.queries.id_of(subject))
    report(options, record, f"Paused {named(record)}.")


@click.command()
@click.argument("subject", metavar="ID", shell_complete=ids("resume", envelopes=True))
@with_options
async def resume(options: Options, subject: str) -> None:
    """Undo a pause, or accept a call's changed tool or server."""
    async with open_operations(options) as operations:
        record = await operations.resume(await operations.queries.id_of(subject))
    report(options, record, f"Resumed {named(record)}.")
