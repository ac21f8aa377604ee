"""`trust`: allow a workspace's catalog, as it is now."""

import os
from pathlib import Path

import click

from mcp_durable.catalog import credentials, dialects, entries, entry_form, sections, variables, workspace
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.loading import scope_of
from mcp_durable.catalog.variables import Unusable
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError, NotFound
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform import locks


def _places(target: Path) -> tuple[Path, list[Path]]:
    """The workspace, and the catalogs in it that are meant."""
    if target.is_dir():
        return Path(os.path.realpath(target)), workspace.candidates(target)
    for name in workspace.CATALOG_NAMES:
        if target.as_posix().endswith(f"/{name}"):
            root = Path(os.path.realpath(target.parents[name.count("/")]))
            return root, [root / name]
    if not target.exists():
        raise ConfigError(f"{target} does not exist. Name a workspace, or a catalog in one.")
    raise ConfigError(
        f"{target} is not a file that is looked for in a workspace ({', '.join(workspace.CATALOG_NAMES)}). "
        "Name it with --config, which needs no trust."
    )


def _review(document: Document, root: Path) -> tuple[JsonObject, JsonObject]:
    """What the user is agreeing to, and the pin for it."""
    dialects.check_top_keys(document)
    scope, dialect = scope_of(workspace.Source(document), root, os.environ), dialects.recognise(document)
    servers, included = [], []
    for each in dialects.listed(document):
        try:
            form = entry_form.translate(each, dialect)
        except Unusable as error:
            servers.append({"name": each.name, "does": [f"nothing: {error}"]})
            continue
        servers.append({"name": each.name, "does": credentials.described(form)})
        try:
            included += entries.included_files(form, scope)
        except Unusable as error:
            servers[-1]["does"] = [*servers[-1]["does"], f"a file that it names is not trusted: {error}"]
    settings = document.data.get("durable")
    named = (each for text in entry_form.templates(settings) for each in variables.references(text))
    included += [scope.path(each[5:], scope.beside) for each in named if each.startswith("file:")]
    written = jsontext.dumps(settings)
    report = {
        "file": str(document.path),
        "servers": servers,
        "files": [str(each) for each in dict.fromkeys(included)],
        "settings": redacted(written, credentials.worth_hiding(credentials.in_text(written))) if settings else None,
    }
    return report, workspace.pin_of(document, included)


def _show(report: JsonObject) -> None:
    say(f"Trusted {printable(report['file'])}")
    for server in report["servers"]:
        first, *rest = map(printable, server["does"])
        say("\n      ".join([f"  {printable(server['name'])}: {first}", *rest]))
    for file in report["files"]:
        say(f"  with {printable(file)}")
    if report["settings"]:
        say(f"  settings, which win over your own: {report['settings']}")


def _revoke(options: Options, places: list[Path]) -> None:
    with locks.editing(options.home):
        pins = workspace.read_pins(options.home)
        revoked = [str(place) for place in places if pins.pop(str(place), None) is not None]
        if revoked:
            workspace.write_pins(options.home, pins)
    if options.json:
        print_json({"revoked": revoked})
    else:
        say("\n".join(f"No longer trusted: {each}" for each in revoked) or "Nothing here was trusted.")


@click.command()
@click.argument("path", required=False, type=click.Path())
@click.option("--revoke", is_flag=True, help="Take the trust back.")
@with_options
def trust(options: Options, path: str | None, revoke: bool) -> None:
    """Trust the catalogs in a workspace, as they are now.

    PATH is a workspace (by default this directory) or one catalog in it. Any later edit ends the trust.
    """
    target = Path(os.path.abspath(os.path.expanduser(path or ".")))
    root, places = _places(target)
    if revoke:
        _revoke(options, places)
        return
    found = [documents.read(place) for place in places if os.path.isfile(place) or not target.is_dir()]
    reviews = [_review(each, root) for each in found if workspace.declares_anything(each)]
    if not reviews:
        raise NotFound(f"There is no catalog in {target}. Looked for: {', '.join(workspace.CATALOG_NAMES)}.")
    # Once trusted, settings that do not load would stop every command in this workspace.
    sections.settings_of([(each, scope_of(workspace.Source(each), root, os.environ)) for each in found])
    with locks.editing(options.home):
        pins = workspace.read_pins(options.home) | {report["file"]: pin for report, pin in reviews}
        workspace.write_pins(options.home, pins)
    if options.json:
        print_json({"trusted": [report for report, _ in reviews]})
        return
    for report, _ in reviews:
        _show(report)
    say("An edit to any of these files ends the trust. To end it now: mcp-durable trust --revoke")
