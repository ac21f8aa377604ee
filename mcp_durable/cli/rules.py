"""`rules`: see the rules in force, and turn on the one that asks before anything destructive."""

from dataclasses import replace
from pathlib import Path

import click

from mcp_durable.catalog.formats.documents import nearest
from mcp_durable.catalog.install import asking
from mcp_durable.catalog.install.inventory import Inventory
from mcp_durable.catalog.settings import Settings
from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import Options, shared_options, with_options
from mcp_durable.cli.output import print_json, say, table, warn
from mcp_durable.cli.servers import catalog_option, catalog_to_edit
from mcp_durable.core import jsontext, patterns
from mcp_durable.core.errors import NotFound
from mcp_durable.core.hints import selector
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable
from mcp_durable.engine.callers import local_caller
from mcp_durable.journal import Journal
from mcp_durable.platform import locks, shells
from mcp_durable.tools import explaining, finder
from mcp_durable.tools.directory import Viewpoint
from mcp_durable.tools.inventory import known_servers
from mcp_durable.upstream.contract import ClientIdentity


@click.group()
@shared_options
def rules() -> None:
    """See which rules are in force and why, or be asked before anything destructive."""


async def _of_servers(inventory: Inventory, journal: Journal, home: Path) -> tuple[list[JsonObject], list[str]]:
    """Every tool's explanation, and what is wrong with servers. One that does not start goes by its last listing."""
    explained, problems = [], []
    at = Viewpoint(local_caller(Path.cwd()).principal, "", ClientIdentity())
    async with finder.surveys_of(inventory, journal, home, at) as surveys:
        await finder.list_all(surveys)
        for survey in surveys:
            for server in survey.view.servers:
                name, pins = survey.servers[server.name].name, server.upstream.entry.pin
                tools = sorted(server.definitions or {})
                explained += [
                    explaining.explain(server.rulebook, each, server_pins=pins) | {"server": name} for each in tools
                ]
                if not server.fresh:
                    problems.append(f"{name} has not listed its tools now. {server.problem or ''}".strip())
    return explained, problems


async def _of_journal(journal: Journal, settings: Settings, besides: set[str]) -> list[JsonObject]:
    """The same for the servers that only the journal knows, such as one that was wrapped by hand."""
    listings = {each.name: each.listing for each in await journal.read(known_servers) if each.listing}
    others = sorted(listings.keys() - besides)
    return [each for name in others for each in explaining.rules_in_force(settings, name, listings[name])]


def _by_files_alone(inventory: Inventory, server: str, tool: str) -> JsonObject:
    """For a server that has never listed its tools. Raises `NotFound` if nothing names it."""
    known = next((each for each in inventory.servers if each.name == server), None)
    settings = (known.startup if known else inventory.own).catalog.settings
    named = {selector(pattern).names.partition("/")[0] for pattern in settings.tools}
    if known is None and server not in named | {each.name for each in inventory.skipped}:
        meant = nearest(server, [each.name for each in inventory.servers])
        advice = f"Did you mean {meant}?" if meant else "`mcp-durable servers list` shows them."
        raise NotFound(f"There is no server {server}. {advice}")
    rulebook = explaining.stored_rulebook(settings, known.entry.name if known else server, {})
    note = f"{server} has never listed its tools, so this leaves out its pack and its hints."
    return explaining.explain(rulebook, tool) | {"notes": [note]}


def _print(found: JsonObject) -> None:
    pack = f", with the {found['pack']} pack" if found["pack"] else ""
    say(
        printable(
            f"{found['server']}/{found['tool']}{pack}. Hints: {', '.join(found['hints']) or 'none'}.\n", keep="\n"
        )
    )
    rows = [(key, found["sources"][key]["words"], jsontext.dumps(value)) for key, value in found["rule"].items()]
    click.echo(table(["KEY", "FROM", "VALUE"], rows, whole=True))
    for note in found["notes"]:
        say("\n" + printable(note))


@rules.command()
@click.argument("name", metavar="SERVER/TOOL")
@with_options
async def explain(options: Options, name: str) -> None:
    """Show the rule in force for one tool, and where each part of it came from."""
    inventory = options.inventory()
    named = finder.servers_named_in(inventory, name)
    server = max((each.name for each in named), key=len, default=name.partition("/")[0])
    tool = name[len(server) :].removeprefix("/" if name.startswith(f"{server}/") else "__")
    if not tool:
        raise click.UsageError("Name a server and one of its tools, as in files/write_file.")
    async with open_operations(options) as operations:
        operations.actor.require_operator("read the rules")
        journal, settings = operations.journal, inventory.own.catalog.settings
        explained, problems = await _of_servers(replace(inventory, servers=named), journal, options.home)
        explained += [] if named else await _of_journal(journal, settings, set())
    tools = {each["tool"]: each for each in explained if each["server"] == server}
    if tools and tool not in tools:
        meant = nearest(tool, list(tools))
        advice = f"Did you mean {server}/{meant}?" if meant else "`mcp-durable rules list` shows its tools."
        raise NotFound(f"{server} has no tool {tool}. {advice}")
    found = tools.get(tool) or _by_files_alone(inventory, server, tool)
    found["notes"] += problems
    if options.json:
        print_json(found)
    else:
        _print(found)


def _row(found: JsonObject) -> list[str]:
    rule = {key: value for key, value in found["rule"].items() if value}
    asks = ""
    if "approval" in rule:
        asks = "sometimes" if object_at(rule, "approval").get("when") else "always"
    undo = object_at(rule, "compensate").get("tool", "")
    others = [key for key in rule if key not in ("effect", "approval", "compensate", "no_undo")]
    return [f"{found['server']}/{found['tool']}", found["effect"], asks, undo, ", ".join(others)]


@rules.command("list")
@click.argument("pattern", default="*")
@with_options
async def list_rules(options: Options, pattern: str) -> None:
    """Show in brief the rule in force for every tool, or for those that fit a PATTERN such as 'git/*'."""
    inventory = options.inventory()
    wanted = [each for each in inventory.servers if patterns.reaches(selector(pattern).names, each.name)]
    async with open_operations(options) as operations:
        operations.actor.require_operator("read the rules")
        explained, problems = await _of_servers(replace(inventory, servers=wanted), operations.journal, options.home)
    found = [each for each in explained if selector(pattern).matches(f"{each['server']}/{each['tool']}", each["hints"])]
    if options.json:
        print_json({"rules": found, "problems": problems})
        return
    click.echo(table(["TOOL", "EFFECT", "ASKS", "UNDONE BY", "ALSO"], map(_row, found)) if found else "No tools.")
    for problem in problems:
        warn(printable(problem))


@rules.command()
@click.argument("what", type=click.Choice(["destructive"]))
@click.option("--off", is_flag=True, help="Stop asking.")
@catalog_option
@with_options
def ask(options: Options, what: str, off: bool, catalog: str | None) -> None:
    """Hold every destructive call for your approval: `rules ask destructive`.

    A tool is destructive unless it says that it is not, or that it only reads.
    """
    path = catalog_to_edit(options, catalog)
    with locks.editing(options.home):
        changed = asking.turn_off(path) if off else asking.turn_on(path)
        exceptions = asking.exceptions(path)
    if options.json:
        print_json({"catalog": str(path), "asking": not off, "changed": changed, "exceptions": exceptions})
    elif off:
        say(f"Removed the rule from {path}." if changed else f"{path} has no such rule.")
    else:
        say(f"You are asked before anything {what}. The rule {'is now' if changed else 'was already'} in {path}.")
        say(f"See which tools that is: mcp-durable rules list {shells.quoted(asking.PATTERN)}")
        for pattern in exceptions:
            say(printable(f'Your rule "{pattern}" has an approval of its own, which holds for its tools.'))
