"""`install` and `uninstall`: put the proxy in front of a client's servers, and take it out again."""

import contextlib
import difflib
import os
import shlex
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from mcp_durable.catalog import credentials, dialects, entry_form
from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.dialect import Dialect, UserFolders
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import own, plans
from mcp_durable.catalog.install.backups import Backups
from mcp_durable.catalog.install.plans import Rewrite
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.catalog.loading import user_catalog
from mcp_durable.catalog.variables import Unusable
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform import locks


def _client_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for add in (
        click.option("--dry-run", is_flag=True, help="Show the change as a diff, and write nothing."),
        click.option("--file", type=click.Path(), help="The client's file, where it is not the usual one."),
        click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False)),
    ):
        function = add(function)
    return function


def _project_files(client: str) -> list[Path]:
    return [Path.cwd() / name for name in DIALECTS[client].project_files if os.path.isfile(name)]


def _file(options: Options, client: str, file: str | None) -> Path:
    if file:
        return Path(os.path.abspath(os.path.expanduser(file)))
    # MCP_DURABLE_CONFIG names a catalog to serve, which is no reason to rewrite it.
    if click.get_current_context().meta.get("config"):
        if len(options.configs) > 1:
            raise ConfigError("Several --config files were given. Name the client's file with --file.")
        return options.configs[0]
    usual = DIALECTS[client].user_file(UserFolders(sys.platform, Path.home(), os.environ))
    found = [path for path in (usual, *_project_files(client)) if path.exists()]
    if not found:
        raise ConfigError(f"{usual} does not exist. Add a server in {client} first, or name its file with --file.")
    return found[0]


def _proxy(options: Options) -> Proxy:
    """Desktop clients have a short PATH, so they get an absolute command."""
    scripts = Path(sysconfig.get_path("scripts"))
    places = (Path(os.path.abspath(sys.argv[0])), scripts / "mcp-durable", scripts / "mcp-durable.exe")
    script = next((each for each in places if each.stem == "mcp-durable" and each.is_file()), None)
    own_home = click.get_current_context().meta.get("home") or os.environ.get("MCP_DURABLE_HOME")
    program = (str(script),) if script else (sys.executable, "-m", "mcp_durable")
    return Proxy(program, str(options.home) if own_home else None)


def _secrets(document: Document, dialect: Dialect) -> Iterator[str]:
    for entry in dialects.listed(document):
        with contextlib.suppress(Unusable):
            for secret in credentials.in_form(entry_form.translate(entry, dialect)):
                yield from (secret, jsontext.dumps(secret)[1:-1])


def _diff(before: Document, after: Document, dialect: Dialect) -> str:
    name = str(before.path)
    lines = difflib.unified_diff(before.text.splitlines(), after.text.splitlines(), name, name, n=1, lineterm="")
    header, changes = (text := "\n".join(lines)).partition("\n@@")[0], text[text.find("\n@@") :]
    secrets = (*_secrets(before, dialect), *_secrets(after, dialect), *credentials.in_text(changes))
    return header + redacted(changes, credentials.worth_hiding(secrets))


def _report(
    options: Options,
    client: str,
    before: Document,
    plan: Rewrite,
    backup: Path | None,
    verb: str,
    notes: list[str],
) -> None:
    unwritten = backup is None and plan.document.text != before.text
    diff = _diff(before, plan.document, dialects.recognise(before, client)) if unwritten else None
    notes += [
        f"{path} has servers too. For those, add: --file {shlex.quote(str(path))}"
        for path in _project_files(client)
        if path != before.path
    ]
    if backup:
        notes.append(f"restart {client} to take this up.")
    if options.json:
        skipped = [asdict(each) for each in plan.skipped]
        where = {"file": str(before.path), "written": backup is not None, "backup": backup and str(backup)}
        print_json(where | {verb: plan.changed, "skipped": skipped, "notes": notes, "diff": diff})
        return
    if diff:
        say(diff.expandtabs(4))
    for each in plan.skipped:
        say(printable(f"Skipped {each.name}: {each.reason}."))
    names = printable(", ".join(plan.changed))
    if backup:
        say(f"{verb.capitalize()} {names} in {before.path}.\nBackup: {backup}")
    else:
        say(f"Dry run: nothing was written. To be {verb}: {names}." if diff else f"Nothing to change in {before.path}.")
    for note in notes:
        say(f"Note: {note}")


def _install_notes(plan: Rewrite, proxy: Proxy) -> list[str]:
    catalog = shlex.quote(str(next(iter(plan.catalogs), plan.document.path)))
    home = f" --home {shlex.quote(proxy.home)}" if proxy.home else ""
    notes = [
        f"if you signed in to {name} in the client, do so again: "
        f"mcp-durable login {shlex.quote(name)} --config {catalog}{home}"
        for name in plan.may_need_login
    ]
    notes += [
        f"the servers move to {path}. Their tools become server__tool, so the client's permission rules need renaming."
        for path in plan.catalogs
    ]
    if plan.changed and any(part.startswith("archive-v") for part in Path(proxy.program[0]).parts):
        notes.append(
            "this command runs from uv's cache, which may be cleared. Run `uv tool install`, then install again."
        )
    return notes


@click.command()
@_client_options
@click.option("--merge", is_flag=True, help="Make one entry of them all.")
@with_options
def install(options: Options, client: str, file: str | None, dry_run: bool, merge: bool) -> None:
    """Put the proxy in front of each of a client's servers.

    Names, toggles and permission rules stay as they are. It is safe to run again.
    """
    path, proxy, backup = _file(options, client, file), _proxy(options), None
    with contextlib.nullcontext() if dry_run else locks.editing(options.home):
        document = documents.read(path)
        dialects.check_top_keys(document)
        dialect = dialects.recognise(document, client)
        if merge:
            plan = plans.merge(document, dialect, proxy, user_catalog(options.home))
        else:
            plan = plans.wrap_each(document, dialect, proxy)
        if plan.changed and not dry_run:
            if plan.catalogs and not user_catalog(options.home).exists():
                own.save(own.opened(user_catalog(options.home)), {})
            for catalog, forms in plan.catalogs.items():
                own.save(own.opened(catalog), forms, alone=catalog in plan.fresh)
            backup = Backups(options.home, path).replace(document, plan.document, installing=True)
    notes = _install_notes(plan, proxy)
    if plan.changed and "durable" in document.data:
        notes.append(f'the "durable" settings in this file do not apply. Move them to {user_catalog(options.home)}.')
    _report(options, client, document, plan, backup, "wrapped", notes)


@click.command()
@_client_options
@with_options
def uninstall(options: Options, client: str, file: str | None, dry_run: bool) -> int:
    """Undo `install`, keeping whatever else has changed in the client's file."""
    path, backup = _file(options, client, file), None
    with contextlib.nullcontext() if dry_run else locks.editing(options.home):
        document, backups = documents.read(path), Backups(options.home, path)
        plan = plans.unwrap(document, dialects.recognise(document, client), backups.installs())
        if plan.document.text != document.text and not dry_run:
            backup = backups.replace(document, plan.document, installing=False)
    merged = filter(None, (plans.merged_catalog(each.body) for each in dialects.listed(document)))
    notes = [f"{each} is kept. What you changed there is not copied back." for each in merged if plan.changed]
    _report(options, client, document, plan, backup, "restored", notes)
    return int(any(each.fault for each in plan.skipped))
