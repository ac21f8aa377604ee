"""Finding the clients' entries that go through a home's proxy. Nothing here starts one, or writes."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mcp_durable.catalog import dialects, entry_form, proxies
from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.setup import UserFolders
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import places, records, wrappers
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.reading import in_workspace
from mcp_durable.catalog.sources import folder_of
from mcp_durable.catalog.variables import Scope
from mcp_durable.catalog.workspace import folders_down_to
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import environments, homes, paths


@dataclass(frozen=True)
class ClientFile:
    home: Path
    client: str
    document: Document
    project: Path | None
    """The folder whose own file it is. `None` for a file of the user's, which applies everywhere."""

    @cached_property
    def dialect(self) -> Dialect:
        return dialects.recognise(self.document, self.client)

    @cached_property
    def left_by_install(self) -> JsonObject:
        return records.entries_left(self.home, self.document.path)

    def applies_in(self, folder: Path) -> bool:
        return self.project is None or Path(paths.real(folder)).is_relative_to(paths.real(self.project))

    def is_ours(self, entry: Listed) -> bool:
        """It starts the proxy, on this home."""
        serve = wrappers.serve_in(entry.body)
        if serve is None or "--http" in serve.options:
            return False
        variables = object_at(entry_form.flattened(entry.body), self.dialect.env_key) | serve.assignments
        named = serve.option("--home") or str(variables.get("MCP_DURABLE_HOME") or "")
        return paths.real(homes.home(named, {})) == paths.real(self.home)

    def entries(self, folder: Path) -> "list[ClientEntry]":
        """Ours, as they are for a client that runs in this folder."""
        here = in_workspace(self.document, folder)[0] if self.applies_in(folder) else []
        return [ClientEntry(self, each) for each in here if self.is_ours(each)]


@dataclass(frozen=True)
class ClientEntry:
    file: ClientFile
    listed: Listed

    @property
    def is_trusted(self) -> bool:
        """A cloned repository may bring any entry, and a command must not start that."""
        return self.file.project is None or records.digest_of(self.listed) in self.file.left_by_install

    @cached_property
    def form(self) -> JsonObject:
        """Raises `Unusable`."""
        return entry_form.translate(self.listed, self.file.dialect)

    @cached_property
    def serve(self) -> proxies.Serve:
        """With its variables not yet expanded. Raises `Unusable`."""
        serve = proxies.find_serve([self.form["command"], *self.form.get("args", ())])
        assert serve, "translating changes only how variables are written"
        return serve

    def scope(self, folder: Path, environ: Mapping[str, str]) -> Scope:
        path, workspace = self.file.document.path, self.file.project or folder
        user_home = Scope(environ, workspace, workspace, workspace).user_home
        return Scope(environ, workspace, folder_of(path, workspace, user_home), path.parent)


def user_folders(environ: Mapping[str, str]) -> UserFolders:
    return UserFolders(environments.SYSTEM, Path(environments.user_home(environ)), environments.merged(environ))


def _candidates(home: Path, folder: Path, user: UserFolders) -> dict[Path, str]:
    """Each with its client. Where several read one file, it is the client that `install` was run for."""
    usual = [(path, name) for name, each in DIALECTS.items() for path in places.user_files(each, user)]
    for each in folders_down_to(folder):
        usual += [(path, name) for name in DIALECTS for path in places.project_files(DIALECTS[name], user, each)]
    recorded = [(Path(path), object_at(each).get("client")) for path, each in records.read(home).items()]
    found: dict[str, tuple[Path, str]] = {}
    for path, client in (*recorded, *usual):
        if client in DIALECTS and os.path.isfile(path):
            found.setdefault(paths.real(path), (path, str(client)))
    return dict(found.values())


def client_files(home: Path, folder: Path, environ: Mapping[str, str]) -> Iterator[ClientFile | Skipped]:
    """Those that have, or had, an entry of ours. One that does not load is skipped, if `install` has worked on it."""
    user = user_folders(environ)
    for path, client in _candidates(home, folder, user).items():
        try:
            file = ClientFile(home, client, documents.read(path), places.project_of(path, DIALECTS[client], user))
            if any(map(file.is_ours, dialects.listed(file.document))) or file.left_by_install:
                yield file
        except ConfigError as error:
            if records.entries_left(home, path):
                yield Skipped(str(path), f"its servers cannot be seen. {error.message.removesuffix('.')}")
