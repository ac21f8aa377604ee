"""`servers`: list the catalog, and edit the user's own."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import click

from mcp_durable.catalog import credentials, dialects, entries, entry_form, variables
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import own, registry, wrappers
from mcp_durable.catalog.install.inventory import KnownServer
from mcp_durable.catalog.install.registry_inputs import label_of
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.reading import in_workspace, user_catalog
from mcp_durable.catalog.sources import folder_of
from mcp_durable.catalog.variables import Unusable
from mcp_durable.cli.options import Options, shared_options, with_options
from mcp_durable.cli.output import print_json, say, table, warn
from mcp_durable.core.errors import ConfigError, Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable
from mcp_durable.platform import locks

catalog_option = click.option(
    "--catalog",
    type=click.Path(),
    help="The catalog to work on, in place of your own (catalog.json in the home).",
)
_force_option = click.option("--force", is_flag=True, help="Replace a server of the same name.")


def catalog_to_edit(options: Options, catalog: str | None) -> Path:
    if catalog is None and options.configs and user_catalog(options.home) not in options.configs:
        warn("Note: --config is only ever read. To change that file, name it with --catalog.")
    return Path(os.path.abspath(os.path.expanduser(catalog))) if catalog else user_catalog(options.home)


@click.group()
@shared_options
def servers() -> None:
    """List the servers in the catalog, or change your own catalog."""


def _listed(server: KnownServer) -> JsonObject:
    entry = server.entry
    reach = "command" if entry.command else "url"
    return {
        "name": server.name,
        "installed_in": [{"client": each.file.client, "file": str(each.file.document.path)} for each in server.sources],
        "transport": entry.transport,
        reach: credentials.shown(entry.command or [entry.url], entry.secrets),
        "cwd": entry.cwd,
        "env": sorted(entry.env),
        "headers": sorted(entry.headers),
        "credential_origin": sorted(entry.credential_origin),
        "enabled_tools": None if entry.enabled_tools is None else sorted(entry.enabled_tools),
        "disabled_tools": sorted(entry.disabled_tools),
    }


@servers.command("list")
@catalog_option
@with_options
def list_servers(options: Options, catalog: str | None) -> None:
    """Show the catalog's servers and those that `install` wrapped, and why any is not in use. Nothing is started."""
    if catalog:
        options = replace(options, configs=(*options.configs, catalog_to_edit(options, catalog)))
    loaded = options.inventory()
    known = sorted(loaded.servers, key=lambda each: each.name)
    found = list(map(_listed, known))
    if options.json:
        print_json({"servers": found, "skipped": [asdict(each) for each in loaded.skipped]})
        return
    if found:
        rows = (
            [
                each["name"],
                ", ".join(server.clients) or "catalog",
                each["transport"],
                each.get("command") or each["url"],
            ]
            for server, each in zip(known, found, strict=True)
        )
        click.echo(table(["SERVER", "IN", "TRANSPORT", "COMMAND OR URL"], rows))
    else:
        say("No servers. Run `mcp-durable install CLIENT`, or add some with `servers add` or `servers import`.")
    for each in loaded.skipped:
        say(printable(f"Skipped {each.name}: {each.reason}"))


def _typed_form(
    command: tuple[str, ...], url: str | None, sse: bool, env: tuple[str, ...], headers: tuple[str, ...]
) -> JsonObject:
    entries.command_line_form(command, url, headers, "sse" if sse else "http")  # refuses what `serve` would
    if url is not None and env:
        raise Unusable("--env goes with a command, not with --url")
    if url is not None:
        form: JsonObject = {
            "type": "sse" if sse else "http",
            "url": url,
            "headers": entries.split_headers(headers),
        }
    else:
        pairs = (each.partition("=") for each in env)
        values = {name: value if equals else f"${{{name}}}" for name, equals, value in pairs}
        form = {"command": command[0], "args": list(command[1:]), "env": values}
    return {key: value for key, value in form.items() if key in ("command", "url") or value}


@servers.command()
@click.argument("name")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--url", help="A remote server, in place of a command.")
@click.option("--sse", is_flag=True, help="The URL speaks the older SSE transport.")
@click.option("--env", multiple=True, metavar="NAME[=VALUE]", help="A variable for the command. Repeatable.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="For the URL. Repeatable.")
@_force_option
@catalog_option
@with_options
def add(
    options: Options,
    name: str,
    command: tuple[str, ...],
    url: str | None,
    sse: bool,
    env: tuple[str, ...],
    headers: tuple[str, ...],
    force: bool,
    catalog: str | None,
) -> None:
    """Add a server: `add NAME -- COMMAND...` or `add NAME --url URL`.

    Write a secret as '${VARIABLE}', in single quotes, to keep it out of the file.
    """
    try:
        form = _typed_form(command, url, sse, env, headers)
        own.check(name, form)
    except Unusable as error:
        raise ConfigError(f"The server was not added: {error}.") from None
    path = catalog_to_edit(options, catalog)
    with locks.editing(options.home):
        document = own.opened(path)
        if object_at(document.data, "mcpServers").get(name, form) != form and not force:
            raise Refusal(f'{path} already has a server "{name}". Pick another name, or use --force.', code="exists")
        own.save(document, {name: form})
    if options.json:
        print_json({"catalog": str(path), "added": [name]})
    else:
        say(f"Added {name} to {path}.")


@servers.command()
@click.argument("name")
@catalog_option
@with_options
def remove(options: Options, name: str, catalog: str | None) -> None:
    """Remove a server."""
    path = catalog_to_edit(options, catalog)
    with locks.editing(options.home):
        own.remove(path, name)
    if options.json:
        print_json({"catalog": str(path), "removed": [name]})
    else:
        say(f"Removed {name} from {path}.")


def _from_registry(
    source: Document, server: JsonObject, name: str, remote: bool, settings: tuple[str, ...]
) -> registry.Imported:
    given: dict[str, list[str]] = {}
    for label, equals, value in (each.partition("=") for each in settings):
        if not equals:
            raise click.BadParameter("write it as NAME=VALUE.", param_hint="--set")
        given.setdefault(label_of(label), []).append(value)
    try:
        imported = registry.entry_of(server, name, given, prefer_remote=remote)
        own.check(name, imported.form)
    except Unusable as error:
        raise ConfigError(f"{source.path} cannot be imported: {printable(str(error))}.") from None
    return imported


def _offered(source: Document, name: str | None) -> Iterator[tuple[str, JsonObject] | Skipped]:
    dialects.check_top_keys(source)
    dialect, folder = dialects.recognise(source), folder_of(source.path, Path(), str(Path.home()))
    here, elsewhere = in_workspace(source, Path.cwd())
    yield from (each for each in elsewhere if name in (None, each.name))
    for entry in (each for each in here if name in (None, each.name)):
        if (serve := wrappers.serve_in(entry.body)) and not serve.wraps:
            yield Skipped(entry.name, "it is mcp-durable itself", fault=False)
            continue
        try:
            own.check(entry.name, form := entry_form.translate(entry, dialect))
            if held := next(filter(None, map(variables.editor_held, entry_form.templates(form))), None):
                raise Unusable(f"only the editor can resolve {held}. Add this server with `servers add`")
        except Unusable as error:
            yield Skipped(entry.name, str(error))
        else:
            yield entry.name, entry_form.moved(form, source.path.parent, str(folder) if folder.name else None)


def _preview(name: str, form: JsonObject, notes: list[str]) -> JsonObject:
    read = (each for text in entry_form.templates(form) for each in variables.environment_names(text).items())
    unset = {variable for variable, has_default in read if not has_default and variable not in os.environ}
    if any(variables.PRINCIPAL in value for value in form.get("headers", {}).values()):
        unset.discard("principal")
    return {"name": name, "does": credentials.described(form), "unset_variables": sorted(unset), "notes": notes}


@servers.command("import")
@click.argument("file", type=click.Path())
@click.option("--name", help="Import only this server; for a server.json, the name to give it.")
@click.option("--remote", is_flag=True, help="From a server.json, take the remote server before a package.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="A value that a server.json leaves to you. Repeatable.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be saved, and save nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Without a terminal, nothing is asked anyway.")
@_force_option
@catalog_option
@with_options
def import_servers(
    options: Options,
    file: str,
    name: str | None,
    remote: bool,
    settings: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    force: bool,
    catalog: str | None,
) -> int:
    """Copy the servers of any client's file, or of an MCP Registry server.json."""
    source, path = documents.read(Path(os.path.abspath(os.path.expanduser(file)))), catalog_to_edit(options, catalog)
    offered: list[tuple[str, JsonObject] | Skipped]
    notes: list[str] = []
    if server := registry.described(source.data):
        name = name or registry.name_of(server)
        form, notes = _from_registry(source, server, name, remote, settings)
        offered = [(name, form)]
    elif settings:
        raise click.UsageError("--set goes with an MCP Registry server.json.")
    else:
        offered = list(_offered(source, name))
    if not offered:
        raise ConfigError(f"{source.path} lists no server" + (f' named "{name}".' if name else "s."))
    skipped = [each for each in offered if isinstance(each, Skipped)]
    forms = dict(each for each in offered if not isinstance(each, Skipped))
    existing = object_at(own.opened(path).data, "mcpServers")
    for taken in [each for each in forms if each in existing and not force]:
        differs = existing[taken] != forms.pop(taken)
        reason = "the catalog has another of this name. Use --force" if differs else "the catalog already has it"
        skipped.append(Skipped(taken, reason, fault=differs))
    previews, show = [_preview(*each, notes) for each in forms.items()], warn if options.json else say
    for each in previews:
        unset = [f"needs the variable {variable}, which is not set here" for variable in each["unset_variables"]]
        show(f"{each['name']}: " + "\n    ".join([*each["does"], *unset, *map(printable, notes)]))
    for skip in skipped:
        show(printable(f"Skipped {skip.name}: {skip.reason}"))
    saving = bool(forms) and not dry_run
    if saving and not yes and sys.stdin.isatty() and not click.confirm(f"Save to {path}?", err=True):
        raise Refusal("Nothing was saved.")
    if saving:
        with locks.editing(options.home):
            own.save(own.opened(path), forms)
    if options.json:
        print_json(
            {
                "catalog": str(path),
                "saved": saving,
                "servers": previews,
                "skipped": [asdict(each) for each in skipped],
            }
        )
    else:
        say(f"Saved to {path}." if saving else "Nothing was saved.")
    return int(not forms and any(each.fault for each in skipped))
