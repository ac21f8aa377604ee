"""Why an entry must stay as it is: the proxy could not reach its server, or a rule of the client's would stop binding.

Each client's file in `clients/` finds its rules, and nothing here names a client. A rule that cannot be read counts as
an obstacle, since it may say anything.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from mcp_durable.catalog import dialects, entry_form, oauth, variables
from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.rules import Gate, NameRule, Server
from mcp_durable.catalog.clients.setup import Setup, UserFolders, settings
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import places, remote
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import environments, paths
from mcp_durable.platform.repositories import repository_of

T = TypeVar("T")


class Unreadable(Unusable):
    """We cannot tell, so a wrapper stays as it is too."""


def reachable_form(entry: Listed, dialect: Dialect) -> JsonObject:
    """The entry in our form, if the proxy can reach the server as the client did. Raises `Unusable`."""
    form, flat = entry_form.translate(entry, dialect), entry_form.flattened(entry.body)
    if key := next((key for key in dialect.direct_only if key.is_in(flat)), None):
        raise Unusable(key.reason)
    if "url" in form and (unknown := oauth.not_carried(flat, dialect)):
        raise Unusable(f'`login` cannot honour its OAuth setting "{unknown[0]}"')
    if "url" in form and not form["url"].lower().startswith(("http://", "https://", "$")):
        raise Unusable("only the client reaches a URL that is not HTTP")
    if "PYTHONHOME" in environments.by_key(form.get("env", {})):
        raise Unusable("its PYTHONHOME is for another Python, and would keep the proxy's own from starting")
    return form


def check_secrets(form: JsonObject) -> None:
    """Only the editor could start such a server: not `login`, and not a worker that resumes a call."""
    if held := next(filter(None, map(variables.editor_held, entry_form.templates(form))), None):
        raise Unusable(f"the editor holds its secret {held}. Use a variable in its place, and install again")


def _server(name: str, body: JsonObject, dialect: Dialect) -> Server:
    flat = entry_form.flattened(body)
    if entry_form.transport_of(flat, dialect) == "stdio":
        return Server(name, command=tuple(entry_form.command_of(flat)))
    return Server(name, url=entry_form.url_of(flat))


def _own_name(entry: Listed) -> str:
    """Goose and Continue know an entry by the `name` in it, which may not be its key."""
    return str(object_at(entry.body).get("name") or entry.name)


def _or_unusable(read: Callable[[], T]) -> T:
    try:
        return read()
    except ConfigError as error:
        raise Unreadable(f"a file that may restrict it does not load. {error.message.removesuffix('.')}") from None


class Surroundings:
    """All that lies around one file of one client. Each `check` raises `Unusable`."""

    def __init__(self, document: Document, dialect: Dialect, user: UserFolders, folder: Path, given: set[str]) -> None:
        """`given` has the names of the merged entries that this run makes, in all its files."""
        self._given = set() if dialect.rules.has_profiles else given
        self._document, self._dialect, self._user, self._folder = document, dialect, user, folder
        self._gates = cache(self._read_gates)
        self._name_rules = cache(self._read_name_rules)
        self._neighbours = cache(self._read_neighbours)

    @cached_property
    def _readers(self) -> list[Dialect]:
        """Several clients read a project's `.mcp.json`."""
        sharing = (each for each in DIALECTS.values() if places.project_of(self._document.path, each, self._user))
        return [self._dialect, *(each for each in sharing if each.name != self._dialect.name)]

    @cached_property
    def _twins(self) -> dict[Server, Path]:
        """The servers of plugins that an equal entry keeps off, each with no name."""
        found = {}
        for each in self._dialect.rules.extensions(self._user) if self._dialect.rules.drops_twins else ():
            with suppress(Unusable):
                found[_server("", each.entry, self._dialect)] = each.file
        return found

    def _setup(self, project: str | None) -> Setup:
        path = self._document.path
        if project:
            folders = [Path(project)]
        elif own := places.project_of(path, self._dialect, self._user):
            folders = [own]
        else:
            folders = [self._folder, *map(Path, self._dialect.rules.projects(self._document.data))]
        existing = [each for each in folders if os.path.isdir(each)]
        return Setup(self._user, path, tuple(dict.fromkeys([*folders, *map(repository_of, existing)])))

    def _read_gates(self, project: str | None) -> list[Gate]:
        return [gate for each in self._readers for gate in each.rules.gates(self._setup(project))]

    def _read_name_rules(self, project: str | None) -> list[NameRule]:
        return [rule for each in self._readers for rule in each.rules.by_name(self._setup(project))]

    def _read_neighbours(self, project: str | None) -> list[tuple[Path, Listed]]:
        """The entries that the client may have together with one of this file's."""
        dialect, setup = self._dialect, self._setup(project)
        others = [*dialect.rules.layers(self._user), *setup.in_projects(*dialect.project_files)]
        if places.project_of(setup.file, dialect, self._user) or not dialect.rules.has_profiles:
            others += places.user_files(dialect, self._user)
        found = [(setup.file, each) for each in dialects.listed(self._document)]
        others = [each for each in others if paths.real(each) != paths.real(setup.file)]
        for path, _ in settings(others):
            found += [(path, each) for each in dialects.listed(documents.read(path))]
        return [(path, each) for path, each in found if not each.project or Path(each.project) in setup.projects]

    def _namesakes(self, entry: Listed) -> Iterator[tuple[Path, Listed]]:
        for path, other in _or_unusable(lambda: self._neighbours(entry.project)):
            if other.name == entry.name and (path, other.section) != (self._document.path, entry.section):
                yield path, other

    def free_name(self, wanted: str, project: str | None) -> str:
        """For a merged entry. Of two entries with one name, the client would start one."""
        taken = self._given | {each.name for _, each in _or_unusable(lambda: self._neighbours(project))}
        while wanted in taken:
            wanted += "-proxy"
        if project is None:
            self._given.add(wanted)
        return wanted

    def singles_out(self, entry: Listed) -> bool:
        """A rule was written for this entry's very command, which therefore must not change."""
        server = _server(entry.name, entry.body, self._dialect)
        return any(gate.singles_out(server) for gate in _or_unusable(lambda: self._gates(entry.project)))

    def is_on_an_allow_list(self, entry: Listed) -> bool:
        server, stranger = _server(entry.name, entry.body, self._dialect), Server("", command=("",))
        gates = _or_unusable(lambda: self._gates(entry.project))
        return any(gate.admits(server) and not gate.admits(stranger) for gate in gates)

    def check_gates(self, entry: Listed, name: str, body: JsonObject) -> None:
        """That the client would start this other entry in its place wherever it starts this one, and nowhere else."""
        before, after = _server(entry.name, entry.body, self._dialect), _server(name, body, self._dialect)
        for gate in _or_unusable(lambda: self._gates(entry.project)):
            if gate.admits(before) and not gate.admits(after):
                raise Unusable(f"{gate.source} allows it as it is, and would switch it off behind the proxy")
            if gate.admits(after) and not gate.admits(before):
                raise Unusable(f"{gate.source} keeps it off as it is, and would let it start behind the proxy")
        if twin := self._twins.get(replace(before, name="")):
            raise Unusable(f"a plugin has the same server ({twin}), which would start too if this entry changed")

    def check_layers(self, entry: Listed) -> None:
        """That no other file has a part of how its server is reached."""
        if not self._dialect.rules.joins_entries:
            return
        whole = {"command"} if self._dialect.command_is_list else {"command", "args"}
        for path, other in self._namesakes(entry):
            keys = object_at(other.body).keys()
            if whole <= keys and whole <= entry.body.keys():
                continue  # whichever wins, it brings its whole command line
            if keys & {"command", "args", *remote.KEYS}:
                raise Unusable(f"the client joins it with the entry of that name in {path}")

    def rule_about(self, server: str, project: str | None) -> Path | None:
        """The file of a rule that depends on this name."""
        rules = _or_unusable(lambda: self._name_rules(project))
        return next((rule.file for rule in rules if rule.concerns(server)), None)

    def check_name(self, entry: Listed) -> None:
        """That it is on, and that nothing depends on its name or on those of its tools."""
        server = _server(entry.name, entry.body, self._dialect)
        for gate in _or_unusable(lambda: self._gates(entry.project)):
            if not gate.admits(server):
                raise Unusable(f"{gate.source} keeps it off")
        if namesake := next(self._namesakes(entry), None):
            raise Unusable(f"the client relates it by name to an entry in {namesake[0]}")
        own_name = _own_name(entry)
        siblings = (each for each in dialects.listed(self._document) if each.section == entry.section)
        if any(_own_name(each) == own_name and each.name != entry.name for each in siblings):
            raise Unusable("another entry has its name, and the client starts only one of the two")
        for name in (entry.name, own_name, "".join(own_name.split())):  # Goose drops a name's spaces
            if file := self.rule_about(name, entry.project):
                raise Unusable(f"a rule in {file} depends on its name or on those of its tools")
