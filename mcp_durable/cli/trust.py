"""`trust`: allow a workspace's catalog, as it is now."""

import os
from pathlib import Path

import click

from mcp_durable.catalog import credentials, dialects, entries, entry_form, sections, variables, workspace
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.sources import Source, scope_of
from mcp_durable.catalog.variables import Unusable
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError, NotFound
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform import locks, paths


def _once_trusted(home: Path, places: list[Path]) -> list[Path]:
    pins = workspace.read_pins(home)
    return [each for each in places if str(each) in pins or workspace.place_of_copy(home, each).exists()]


def _nearest_with_catalogs(home: Path, folder: Path) -> Path:
    """This folder, or one above it in its repository."""
    for each in reversed(workspace.folders_down_to(folder)):
        places = workspace.candidates(each)
        if any(map(os.path.isfile, places)) or _once_trusted(home, places):
            return each
    return folder


def _places(target: Path) -> tuple[Path, list[Path]]:
    """The workspace, and the catalogs in it that are meant."""
    if target.is_dir():
        return Path(paths.real(target)), workspace.candidates(target)
    for name in workspace.CATALOG_NAMES:
        if target.as_posix().endswith(f"/{name}"):
            root = Path(paths.real(target.parents[name.count("/")]))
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
    scope, dialect = scope_of(Source(document), root, os.environ), dialects.recognise(document)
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
    written = jsontext.dumps(_without_notify_secrets(settings))
    report = {
        "file": str(document.path),
        "servers": servers,
        "files": [str(each) for each in dict.fromkeys(included)],
        "settings": redacted(written, credentials.worth_hiding(credentials.in_text(written))) if settings else None,
    }
    return report, workspace.pin_of(document, included)


def _without_notify_secrets(settings: object) -> object:
    """Any part of such a URL may be a token, its host too."""
    if not (isinstance(settings, dict) and "notify" in settings):
        return settings
    urls = entry_form.templates(settings["notify"])
    return settings | {"notify": [f"{url.partition('://')[0]}://***" if "://" in url else "***" for url in urls]}


def _show(report: JsonObject) -> None:
    say(f"Trusted {printable(report['file'])}")
    for server in report["servers"]:
        first, *rest = map(printable, server["does"])
        say("\n      ".join([f"  {printable(server['name'])}: {first}", *rest]))
    for file in report["files"]:
        say(f"  with {printable(file)}")
    if report["settings"]:
        say(f"  settings, which win over your own: {report['settings']}")


def _store(home: Path, trusted: list[tuple[Document, JsonObject]], revoked: list[Path]) -> None:
    """The pins go last, since they are what workers watch."""
    with locks.editing(home):
        pins = workspace.read_pins(home)
        for document, pin in trusted:
            workspace.keep_trusted(home, document, pin)
            pins[str(document.path)] = pin
        for place in revoked:
            workspace.place_of_copy(home, place).unlink(missing_ok=True)
            pins.pop(str(place), None)
        workspace.write_pins(home, pins)


def _show_revoked(revoked: list[Path]) -> None:
    for each in revoked:
        say(printable(f"No longer trusted, and its rules no longer apply: {each}"))


def _revoke(options: Options, places: list[Path]) -> None:
    if revoked := _once_trusted(options.home, places):
        _store(options.home, [], revoked)
    if options.json:
        print_json({"revoked": list(map(str, revoked))})
    elif revoked:
        _show_revoked(revoked)
    else:
        say("Nothing here was trusted.")


@click.command()
@click.argument("path", required=False, type=click.Path())
@click.option("--revoke", is_flag=True, help="Take the trust back, and with it the rules that were trusted.")
@with_options
def trust(options: Options, path: str | None, revoke: bool) -> None:
    """Trust the catalogs in a workspace, as they are now.

    PATH is a workspace or one catalog in it. By default it is this directory, or the nearest above it in its
    repository that has a catalog. A later edit stops the catalog's servers, and leaves its rules as they were trusted.
    """
    target = Path(paths.absolute(os.path.expanduser(path or ".")))
    if path is None:
        target = _nearest_with_catalogs(options.home, target)
    root, places = _places(target)
    if revoke:
        _revoke(options, places)
        return
    found = [documents.read(place) for place in places if os.path.isfile(place) or not target.is_dir()]
    reviews = {each.path: (each, *_review(each, root)) for each in found if workspace.declares_anything(each)}
    emptied = [place for place in _once_trusted(options.home, places) if place not in reviews]
    if not reviews and not emptied:
        raise NotFound(f"There is no catalog in {target}. Looked for: {', '.join(workspace.CATALOG_NAMES)}.")
    # Once trusted, settings that do not load would stop every write in this workspace.
    sections.settings_of([(each, scope_of(Source(each), root, os.environ)) for each in found])
    _store(options.home, [(document, pin) for document, _, pin in reviews.values()], emptied)
    reports = [report for _, report, _ in reviews.values()]
    if options.json:
        print_json({"trusted": reports, "revoked": list(map(str, emptied))})
        return
    _show_revoked(emptied)
    for report in reports:
        _show(report)
    if reports:
        say("A change to any of these files ends the trust. To end it now: mcp-durable trust --revoke")
