"""`delegate`, `operator`, `envelopes` and `limit`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from mcp_durable.catalog.descriptions import descriptions
from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import named, open_operations, report
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, table
from mcp_durable.core import jsontext, principals
from mcp_durable.core.errors import Refusal
from mcp_durable.core.grants import Budget, Grant
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.model import checked
from mcp_durable.core.units import spoken_number
from mcp_durable.engine.callers import local_caller_with_kin, token_caller


def _budget_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, meaning in reversed(descriptions(Budget).items()):
        command = click.option(f"--{name.replace('_', '-')}", metavar="N", help=meaning)(command)
    return command


def _numbers(given: dict[str, str | None]) -> JsonObject:
    """Read here, so that a bad number is refused like any other bad grant."""

    def number(text: str) -> object:
        for kind in (int, float):
            try:
                return kind(text)
            except ValueError:
                continue
        return text

    return {name: number(text) for name, text in given.items() if text is not None}


def _permit(text: str) -> object:
    if not text.lstrip().startswith("{"):
        return text
    try:
        return jsontext.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"--scope {text[:80]} is neither a pattern nor JSON: {error}.", code="bad_value") from None


@click.command()
@click.option("--to", required=True, metavar="NAME", help="The delegatee.")
@click.option(
    "--scope",
    "scopes",
    required=True,
    multiple=True,
    metavar="PATTERN",
    help='Over server/tool. Repeatable. With conditions, as JSON: {"tool": PATTERN, "when": CONDITION}.',
)
@_budget_options
@click.option("--ttl", metavar="DURATION", help="How long it lives. By default, as long as its parent.")
@click.option("--from", "parent_token", metavar="TOKEN", help="The parent. By default, this workspace's root.")
@click.option("--isolate", is_flag=True, help="Give it upstream processes of its own.")
@with_options
async def delegate(
    options: Options,
    to: str,
    scopes: tuple[str, ...],
    ttl: str | None,
    parent_token: str | None,
    isolate: bool,
    **budget: str | None,
) -> None:
    """Issue an envelope with less authority than its parent."""
    grant = checked(
        Grant, {"to": to, "scope": [*map(_permit, scopes)], "ttl": ttl, "isolate": isolate, **_numbers(budget)}
    )
    async with open_operations(options) as operations:
        parent = await operations.journal.read(partial(local_caller_with_kin, folder=Path.cwd()))
        if (token := options.token if parent_token is None else parent_token) is not None:
            parent = await operations.journal.read(lambda tx: token_caller(tx, token))
        record = await operations.delegate(parent, grant)
    how = "Give it to the delegate as MCP_DURABLE_ENVELOPE or as a bearer token. It is not shown again:"
    report(options, record, f"Issued {named(record)}. {how}\n\n{record['token']}")


@click.command()
@click.argument("name")
@click.option("--role", "roles", multiple=True, metavar="ROLE", help="For rules that name their approvers. Repeatable.")
@click.option("--ttl", metavar="DURATION", help="How long it lives. By default, until it is cancelled.")
@with_options
async def operator(options: Options, name: str, roles: tuple[str, ...], ttl: str | None) -> None:
    """Issue a token for the console and the API of `serve --http`.

    Its holder acts as operator:NAME, and can call no tool. `cancel` revokes it.
    """
    grant = checked(Grant, {"to": name, "scope": [], "ttl": ttl})
    async with open_operations(options) as operations:
        record = await operations.appoint(grant, tuple(sorted(set(roles))))
    how = "Sign in at /console with it, or send it as a bearer token. It is not shown again:"
    report(options, record, f"Issued {named(record)} for an operator. {how}\n\n{record['token']}")


@click.command()
@click.argument("envelope_id", metavar="ID", shell_complete=ids(calls=False, envelopes=True))
@_budget_options
@with_options
async def limit(options: Options, envelope_id: str, **budget: str | None) -> None:
    """Change the budgets of a run or an envelope. They bind held calls too."""
    if not (numbers := _numbers(budget)):
        raise click.UsageError("Give at least one budget, such as --max-calls.")
    async with open_operations(options) as operations:
        budgets = checked(Budget, numbers)
        record = await operations.limit(await operations.queries.id_of(envelope_id), budgets)
    report(options, record, f"The budget of {named(record)} is now {jsontext.dumps(record['budget'])}.")


def _row(record: JsonObject) -> list[object]:
    spent, budget = record["spent"], record["budget"]
    used = [
        spoken_number(spent[name]) + (f"/{spoken_number(budget[f'max_{name}'])}" if f"max_{name}" in budget else "")
        for name in ("calls", "cost")
    ]
    scope = ", ".join(
        each if isinstance(each, str) else f"{each['tool']} (with conditions)" for each in record["scope"]
    )
    is_operator = record["principal"].startswith(principals.OPERATOR)
    if is_operator:
        scope = ""
    if record["roles"] and (is_operator or not record["depth"]):
        scope = f"roles: {', '.join(record['roles'])}"
    branch = "  " * (record["depth"] - 1) + "└ " if record["depth"] else ""
    who = f"run {record['run']}" if record["run"] else record["delegatee"]
    return [branch + record["id"], who, record["state"], record["epoch"], *used, scope]


@click.command()
@with_options
async def envelopes(options: Options) -> None:
    """Show the tree of envelopes, with what each has spent."""
    async with open_operations(options) as operations:
        records = await operations.queries.envelopes()
    if options.json:
        print_json(records)
    else:
        headings = ["ENVELOPE", "DELEGATEE", "STATE", "EPOCH", "CALLS", "COST", "SCOPE"]
        click.echo(table(headings, map(_row, records)) if records else "No envelopes.")
