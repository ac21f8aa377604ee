"""`tools`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from mcp_durable.catalog.install.inventory import Inventory
from mcp_durable.catalog.startups import Startup
from mcp_durable.cli.operating import open_operations, report
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say, table, warn
from mcp_durable.core.envelopes import Chain
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.core.rights import Rights
from mcp_durable.core.units import iso
from mcp_durable.engine.callers import local_caller
from mcp_durable.gateway import control_tools
from mcp_durable.gateway.methods.listing import as_listed
from mcp_durable.schemas import PROFILES
from mcp_durable.tools import finder, pins
from mcp_durable.tools.directory import Viewpoint
from mcp_durable.tools.finder import Survey
from mcp_durable.tools.survey import findings
from mcp_durable.upstream.contract import ClientIdentity
from mcp_durable.wire import revisions


def _with_profile(inventory: Inventory, profile: str) -> Inventory:
    def changed(startup: Startup) -> Startup:
        settings = startup.catalog.settings.model_copy(update={"schema_profile": profile})
        return replace(startup, catalog=replace(startup.catalog, settings=settings))

    startups = {each: changed(each) for each in inventory.startups()}
    servers = [replace(each, startup=startups[each.startup]) for each in inventory.servers]
    return replace(inventory, own=startups[inventory.own], servers=servers)


def _listed(surveys: Sequence[Survey], chain: Chain) -> Iterator[JsonObject]:
    for survey in surveys:
        rights = Rights.of(chain, survey.startup.catalog.settings.roles)
        yield from as_listed({each.name: each.tool for each in survey.tools()}, rights, survey.at.client)
    own, *installed = surveys
    if own.servers or not installed:
        yield from control_tools.listed(own.startup.catalog)


def _findings(inventory: Inventory, surveys: Sequence[Survey]) -> JsonObject:
    found: JsonObject = {"repairs": [], "withheld": [], "bytes_saved": 0, "problems": []}
    for survey in surveys:
        names = {each.listed: each.name for each in survey.tools()}
        part = findings(survey.view)
        for each in (*part["repairs"], *part["withheld"]):
            each["tool"] = names.get(each["tool"])
        for key in found:
            found[key] += part[key]
    found["problems"] += [{"server": each.name, "reason": each.reason} for each in inventory.skipped if each.fault]
    return found | {"unmatched_rules": finder.idle_rules(inventory, surveys)}


def _print(found: JsonObject, classes: dict[str, str]) -> None:
    def row(listed: JsonObject) -> list[object]:
        return [
            listed["name"],
            classes.get(listed["name"], "control"),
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
    """List the tools as a client gets them, with each repair.

    A server that a client reaches through `install` is listed too, with its name before each of its tools.
    """
    async with open_operations(options) as operations:
        if accept:
            accepted = await operations.accept_tools(accept)
            report(options, {"accepted": accepted}, printable(f"Accepted {', '.join(accepted)}."))
            return
        inventory = _with_profile(options.inventory(), profile) if profile else options.inventory()
        caller = local_caller(Path.cwd())
        at = Viewpoint(caller.principal, "", ClientIdentity(revision))
        async with finder.surveys_of(inventory, operations.journal, options.home, at) as surveys:
            await finder.list_all(surveys)
            found: JsonObject = {"tools": list(_listed(surveys, operations.actor.chain or caller.chain))}
            found |= _findings(inventory, surveys)
            classes = {each.name: str(each.tool.effect_class) for survey in surveys for each in survey.tools()}
        identities = list(dict.fromkeys(each.entry.identity for each in inventory.servers))
        changes = await operations.journal.write(
            lambda tx: [change for each in identities for change in pins.changes(tx, each)], locking=pins.LOCK
        )
    found["changes"] = [{**each, "at": iso(each["at"])} for each in changes]
    if options.json:
        print_json(found)
    else:
        _print(found, classes)
