"""`tools`."""

from dataclasses import replace
from pathlib import Path

import click

from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say, table, warn
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.core.rights import Rights
from mcp_durable.core.units import iso
from mcp_durable.engine.callers import local_caller
from mcp_durable.gateway.methods.listing import tools_for
from mcp_durable.schemas import PROFILES
from mcp_durable.tools import pins
from mcp_durable.tools.directory import View, Viewpoint
from mcp_durable.tools.survey import findings, surveying
from mcp_durable.upstream.contract import ClientIdentity
from mcp_durable.wire import revisions

_PATIENCE = 30.0


def _print(found: JsonObject, view: View) -> None:
    def row(listed: JsonObject) -> list[object]:
        tool = view.tools.get(listed["name"])
        return [
            listed["name"],
            tool.effect_class if tool else "control",
            " ".join(str(listed.get("description", "")).split())[:100],
        ]

    click.echo(table(["TOOL", "CLASS", "DESCRIPTION"], map(row, found["tools"])))
    if found["repairs"]:
        rows = [
            (each["tool"], "yes" if each["lossless"] else "no", each["path"], each["detail"])
            for each in found["repairs"]
        ]
        click.echo("\n" + table(["REPAIRED", "LOSSLESS", "AT", "REPAIR"], rows))
        say(f"\nThe repairs {'save' if found['bytes_saved'] >= 0 else 'add'} {abs(found['bytes_saved'])} bytes.")
    for each in found["withheld"]:
        say("\n" + printable(f"Withheld: {each['server']}/{each['name'] or ''}: {each['reason']}"))
    for each in found["changes"]:
        if each["pending"]:
            say("\n" + printable(f"{each['server']}/{each['tool']} changed at {each['at']}:") + f"\n{each['diff']}")
    for each in found["problems"]:
        warn("\n" + printable(f"{each['server']}: {each['reason']}"))
    for pattern in found["unmatched_rules"]:
        warn(f"\nThe rule {pattern!r} matches no tool. Rules are patterns over server/tool.")


@click.command()
@click.option("--profile", type=click.Choice(PROFILES), help="Repair for this profile instead of the configured one.")
@click.option(
    "--revision",
    type=click.Choice([revisions.MODERN, *revisions.LEGACY]),
    default=revisions.LEGACY[0],
    show_default=True,
    help="List as for a client of this revision.",
)
@click.option("--accept", metavar="PATTERN", help="Accept the changed definitions of pinned tools (server/tool).")
@with_options
async def tools(options: Options, profile: str | None, revision: str, accept: str | None) -> None:
    """List the tools as a client gets them, with each repair."""
    async with open_operations(options) as operations:
        if accept:
            accepted = await operations.accept_tools(accept)
            report(options, {"accepted": accepted}, printable(f"Accepted {', '.join(accepted)}."))
            return
        catalog, client = options.catalog(), ClientIdentity(revision)
        if profile:
            catalog = replace(catalog, settings=catalog.settings.model_copy(update={"schema_profile": profile}))
        caller = local_caller(Path.cwd())
        rights = Rights.of(operations.actor.chain or caller.chain, catalog.settings.roles)
        async with surveying(catalog, operations.journal, options.home) as directory:
            view = await directory.listing(Viewpoint(caller.principal, "", client), patience=_PATIENCE)
            found = {"tools": tools_for(view, catalog, rights, client), **findings(directory, view)}
        identities = [entry.identity for entry in catalog.servers.values()]
        changes = await operations.journal.write(
            lambda tx: [change for each in identities for change in pins.changes(tx, each)], locking=pins.LOCK
        )
    found["changes"] = [{**each, "at": iso(each["at"])} for each in changes]
    if options.json:
        print_json(found)
    else:
        _print(found, view)
