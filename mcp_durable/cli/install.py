"""`install` and `uninstall`: put the proxy in front of a client's servers, and take it out again."""

import contextlib
import difflib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import click

from mcp_durable.catalog import credentials, dialects, entry_form
from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.setup import UserFolders
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import finding, merging, own, places, plans, records, undoing, unmerging
from mcp_durable.catalog.install.backups import Backups
from mcp_durable.catalog.install.obstacles import Surroundings
from mcp_durable.catalog.install.plans import Rewrite
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.catalog.loading import user_catalog
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, say
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.plain import printable, redacted
from mcp_durable.platform import locks, paths, programs, shells

_SHARED = "the file is committed, and a wrapped entry names paths that only this machine has"


def _client_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for add in (
        click.option("--dry-run", is_flag=True, help="Show the change as a diff, and write nothing."),
        click.option("--file", type=click.Path(), help="The client's file, where it is not the usual one."),
        click.argument("client", type=click.Choice(list(DIALECTS), case_sensitive=False)),
    ):
        function = add(function)
    return function


def _user() -> UserFolders:
    return finding.user_folders(os.environ)


def _named_file(options: Options, file: str | None) -> Path | None:
    if file:
        return Path(paths.absolute(os.path.expanduser(file)))
    # MCP_DURABLE_CONFIG names a catalog to serve, which is no reason to rewrite it.
    if not click.get_current_context().meta.get("config"):
        return None
    if len(options.configs) > 1:
        raise ConfigError("Several --config files were given. Name the client's file with --file.")
    return Path(paths.absolute(options.configs[0]))


def _usual_files(dialect: Dialect, users: list[Path]) -> list[Path]:
    """These of the user's, or failing them the project's. Of several, those that have servers."""
    found = users or places.project_files(dialect, _user(), Path.cwd())
    if not found:
        usual, client = dialect.user_file(_user()), dialect.name
        brought = ", ".join(each.name for each in dialect.rules.extensions(_user()))
        raise ConfigError(
            f"{usual} does not exist. Add a server in {client} first, or name its file with --file."
            + (f" Those that extensions bring cannot be wrapped: {brought}." if brought else "")
        )
    return list(filter(places.may_have_servers, found)) or found[:1]


def _proxy(options: Options) -> Proxy:
    """Desktop clients have a short PATH, so they get an absolute command."""
    script = programs.running_script() or programs.our_script()
    program = (str(script),) if script else (sys.executable, "-m", "mcp_durable")
    return Proxy(program, str(options.home), os.environ)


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


@dataclass
class _Outcome:
    """Of one file."""

    before: Document
    plan: Rewrite
    backup: Path | None = None

    @property
    def differs(self) -> bool:
        return self.plan.document.text != self.before.text

    def diff(self, client: str) -> str | None:
        """Of what was not written."""
        if self.backup or not self.differs:
            return None
        return _diff(self.before, self.plan.document, dialects.recognise(self.before, client))


def _print_json(client: str, outcomes: list[_Outcome], verb: str, notes: list[str]) -> None:
    files = [
        {"file": str(each.before.path), "written": bool(each.backup), "backup": each.backup and str(each.backup)}
        for each in outcomes
    ]
    names = [name for each in outcomes for name in each.plan.changed]
    skipped = [asdict(entry) for each in outcomes for entry in each.plan.skipped]
    diff = "\n".join(filter(None, (each.diff(client) for each in outcomes))) or None
    first = next((each for each in files if each["written"]), files[0])
    print_json(first | {verb: names, "skipped": skipped, "notes": notes, "diff": diff, "files": files})


def _say_outcome(client: str, outcome: _Outcome, verb: str) -> None:
    path, names = outcome.before.path, printable(", ".join(outcome.plan.changed))
    if diff := outcome.diff(client):
        say(diff.expandtabs(4))
    for each in outcome.plan.skipped:
        say(printable(f"Skipped {each.name}: {each.reason}."))
    if outcome.backup:
        say(f"{verb.capitalize()} {names} in {path}." if names else f"Changed {path}.")
        say(f"Backup: {outcome.backup}")
    elif diff:
        say("Dry run: nothing was written." + (f" To be {verb}: {names}." if names else ""))
    else:
        say(f"Nothing to change in {path}" + ("." if any(dialects.listed(outcome.before)) else ": it has no servers."))


def _other_files(dialect: Dialect, done: list[Path]) -> Iterator[str]:
    """Notes on those that have servers, and were not worked on."""
    former = set(places.known_files(dialect, _user())) - set(places.user_files(dialect, _user()))
    for path in (*sorted(former), *places.project_files(dialect, _user(), Path.cwd())):
        if path not in done and places.may_have_servers(path):
            what = f"{path}, where older releases look," if path in former else path
            yield f"{what} has servers too. For those, add: --file {shells.quoted(str(path))}"


def _report(options: Options, client: str, outcomes: list[_Outcome], verb: str, notes: list[str]) -> None:
    notes += _other_files(DIALECTS[client], [each.before.path for each in outcomes])
    if any(each.backup for each in outcomes):
        notes.append(f"restart {client} to take this up.")
    if options.json:
        _print_json(client, outcomes, verb, notes)
        return
    for outcome in outcomes:
        _say_outcome(client, outcome, verb)
    for note in notes:
        say(printable(f"Note: {note}"))


def _install_notes(outcome: _Outcome, proxy: Proxy) -> Iterator[str]:
    plan, path = outcome.plan, outcome.before.path
    for name in plan.may_need_login:
        catalog = next((each for each, forms in plan.catalogs.items() if name in forms), path)
        command = shells.command_line(["mcp-durable", "login", name, "--config", str(catalog), "--home", proxy.home])
        yield f"if you signed in to {name} in the client, do so again: {command}"
    for name, home in plan.other_homes.items():
        yield f"{name} keeps its home, {home}. To change that, uninstall first."
    for catalog, name in plan.taken_back:
        yield f"{name} leaves {catalog}, which hid it from a rule of the client's."
    for catalog in plan.catalogs:
        yield f"the servers move to {catalog}, and their tools become server__tool."
    if plan.changed and "durable" in outcome.before.data:
        yield f'the "durable" settings in {path} do not apply. Move them to {user_catalog(Path(proxy.home))}.'
    if plan.changed and any(part.startswith("archive-v") for part in Path(proxy.program[0]).parts):
        yield "this command runs from uv's cache, which may be cleared. Run `uv tool install`, then install again."


def _is_shared(path: Path, client: str) -> bool:
    return bool(places.project_of(path, DIALECTS[client], _user())) and places.is_committed(path)


def _planned(path: Path, client: str, proxy: Proxy, given: set[str], *, merge: bool, is_named: bool) -> _Outcome:
    document = documents.read(path)
    dialects.check_top_keys(document)
    if not is_named and _is_shared(path, client):
        reason = f"{_SHARED}. To wrap it all the same, add: --file {shells.quoted(str(path))}"
        skipped = [Skipped(each.name, reason, fault=False) for each in dialects.listed(document)]
        return _Outcome(document, Rewrite(document, skipped=skipped))
    dialect = dialects.recognise(document, client)
    around, home = Surroundings(document, dialect, _user(), Path.cwd(), given), Path(proxy.home)
    first = unmerging.take_back(document, dialect, around, Backups(home, path).installs())
    if merge:
        plan = merging.merge(first.document, dialect, proxy, around, user_catalog(home))
    else:
        plan = plans.wrap_each(first.document, dialect, proxy, around)
    return _Outcome(document, replace(plan, skipped=first.skipped + plan.skipped, taken_back=first.taken_back))


def _write(outcome: _Outcome, home: Path) -> None:
    plan = outcome.plan
    if plan.catalogs and not user_catalog(home).exists():
        own.save(own.opened(user_catalog(home)), {})
    for catalog, forms in plan.catalogs.items():
        own.save(own.opened(catalog), forms, alone=catalog in plan.fresh)
    outcome.backup = Backups(home, outcome.before.path).replace(outcome.before, plan.document, installing=True)
    for catalog, name in plan.taken_back:
        own.remove(catalog, name)


@click.command()
@_client_options
@click.option("--merge", is_flag=True, help="Make one entry of them all.")
@with_options
def install(options: Options, client: str, file: str | None, dry_run: bool, merge: bool) -> None:
    """Put the proxy in front of each of a client's servers.

    Names, toggles and permission rules stay as they are. An entry that would lose one is left alone, with the reason.
    It is safe to run again.
    """
    dialect, named, proxy = DIALECTS[client], _named_file(options, file), _proxy(options)
    files = [named] if named else _usual_files(dialect, places.user_files(dialect, _user()))
    with contextlib.nullcontext() if dry_run else locks.editing(options.home):
        # Every file is read before any is written, so one that does not load leaves all as they were.
        given: set[str] = set()
        outcomes = [_planned(path, client, proxy, given, merge=merge, is_named=bool(named)) for path in files]
        for outcome in outcomes:
            if outcome.differs and not dry_run:
                _write(outcome, options.home)
            if not dry_run and (named or not _is_shared(outcome.before.path, client)):
                records.keep(options.home, outcome.plan.document, client)
    for name, source in {each.name: each.file for each in dialect.rules.extensions(_user())}.items():
        reason = f"an extension brings it ({source}), so it stays a direct connection"
        outcomes[0].plan.skipped.append(Skipped(name, reason, fault=False))
    notes = [note for outcome in outcomes for note in _install_notes(outcome, proxy)]
    if named and outcomes[0].differs and _is_shared(named, client):
        notes.append(f"{_SHARED}. Do not commit this change.")
    _report(options, client, outcomes, "wrapped", list(dict.fromkeys(notes)))


@click.command()
@_client_options
@with_options
def uninstall(options: Options, client: str, file: str | None, dry_run: bool) -> int:
    """Undo `install`, keeping whatever else has changed in the client's file."""
    dialect, named, outcomes = DIALECTS[client], _named_file(options, file), []
    files = [named] if named else _usual_files(dialect, places.known_files(dialect, _user()))
    with contextlib.nullcontext() if dry_run else locks.editing(options.home):
        for document in list(map(documents.read, files)):
            backups = Backups(options.home, document.path)
            plan = undoing.unwrap(document, dialects.recognise(document, client), backups.installs())
            outcomes.append(outcome := _Outcome(document, plan))
            if outcome.differs and not dry_run:
                outcome.backup = backups.replace(document, plan.document, installing=False)
                records.keep(options.home, plan.document, client)
    bodies = (entry.body for each in outcomes if each.plan.changed for entry in dialects.listed(each.before))
    merged = filter(None, map(plans.merged_catalog, bodies))
    notes = [f"{each} is kept. What you changed there is not copied back." for each in merged]
    _report(options, client, outcomes, "restored", notes)
    return int(any(entry.fault for each in outcomes for entry in each.plan.skipped))
