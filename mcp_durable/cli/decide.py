"""`approve`, `deny` and `resolve`."""

import click

from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import named, open_operations, report
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import readable
from mcp_durable.core.plain import printable
from mcp_durable.core.records import run_again_as
from mcp_durable.core.states import VERDICTS


@click.command()
@click.argument("call_id", metavar="ID", shell_complete=ids("approve"))
@click.option("--reason", help="Kept with the approval.")
@with_options
async def approve(options: Options, call_id: str, reason: str | None) -> None:
    """Let a held call be sent. `show` prints its exact arguments."""
    async with open_operations(options) as operations:
        record = await operations.approve(await operations.queries.call_id_of(call_id), reason)
    where, arguments = printable(record["workspace"]), readable(record["arguments"])
    report(options, record, f"Approved {named(record)} in {where} with these arguments:\n{arguments}")


@click.command()
@click.argument("call_id", metavar="ID", shell_complete=ids("deny"))
@click.option("--reason", help="The agent is told this.")
@with_options
async def deny(options: Options, call_id: str, reason: str | None) -> None:
    """Refuse a call that waits for approval."""
    async with open_operations(options) as operations:
        record = await operations.deny(await operations.queries.call_id_of(call_id), reason)
    report(options, record, f"Denied {named(record)}. Nothing was sent.")


@click.command()
@click.argument("call_id", metavar="ID", shell_complete=ids("resolve"))
@click.argument("outcome", type=click.Choice([each.value for each in VERDICTS]))
@click.option("--evidence", required=True, metavar="TEXT", help="What you checked, and what it showed.")
@with_options
async def resolve(options: Options, call_id: str, outcome: str, evidence: str) -> None:
    """Settle a call whose outcome is unknown. The first verdict stands.

    run_again also gives a second effect to a write whose answer nobody got.
    """
    async with open_operations(options) as operations:
        record = await operations.resolve(await operations.queries.call_id_of(call_id), outcome, evidence)
    again = run_again_as(record)
    report(options, record, f"Settled {named(record)} as {outcome}." + (f" It runs again as {again}." if again else ""))
