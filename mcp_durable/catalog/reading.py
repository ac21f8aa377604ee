"""Which files make up a catalog, and the settings that they come to.

Each file is stamped before it is read, so a worker that compares stamps never misses an edit.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mcp_durable.catalog import copies, dialects, lapses, sections, sources
from mcp_durable.catalog import workspace as workspaces
from mcp_durable.catalog.clients import claude_code
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.model import Skipped, Stamp, stamp_of
from mcp_durable.catalog.settings import Settings
from mcp_durable.catalog.sources import Source
from mcp_durable.catalog.variables import Scope
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import object_at
from mcp_durable.platform import environments, paths


def user_catalog(home: Path) -> Path:
    return home / "catalog.json"


def in_workspace(document: Document, workspace: Path) -> tuple[list[Listed], list[Skipped]]:
    """The entries that apply in this directory, and those that belong to another."""
    project = claude_code.project_of(document.data, workspace)
    off = claude_code.disabled_servers(object_at(document.data, "projects", project or ""))
    here, elsewhere = [], []
    for each in dialects.listed(document):
        if each.project in (None, project):
            here.append(replace(each, switched_off=True) if each.name in off else each)
        else:
            elsewhere.append(Skipped(each.name, f"it belongs to the project {each.project}", fault=False))
    return here, elsewhere


@dataclass
class Reading:
    """The files of one catalog."""

    home: Path
    workspace: Path
    environ: Mapping[str, str]
    named: tuple[Path, ...] = ()
    sources: list[Source] = field(default_factory=list)
    watched: list[Path] = field(default_factory=list)
    stamps: dict[str, Stamp] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    trust: Literal["named", "user", "trusted_workspace"] = "named"

    def watch(self, files: Iterable[Path]) -> None:
        for path in files:
            self.watched.append(path)
            self.stamps.setdefault(str(path), stamp_of(str(path)))

    def scope(self, source: Source) -> Scope:
        return sources.scope_of(source, self.workspace, self.environ)

    def served(self) -> set[str]:
        """A file of settings alone starts nothing, so two proxies in a chain may share it."""
        documents = (each.document for each in self.sources)
        return {paths.real(each.path) for each in documents if any(dialects.listed(each))}

    def add_workspace(self) -> None:
        self.watch([workspaces.pins_file(self.home)])
        pins = workspaces.read_pins(self.home)
        for folder in workspaces.folders_down_to(self.workspace):
            for path in workspaces.candidates(folder):
                pin = object_at(pins, str(path))
                self.watched.append(path)  # with no pin, no edit of it changes what is served
                self.watch(map(Path, pin))
                source, skipped = workspaces.open_pinned(self.home, folder, path, pin)
                self.sources += [source] if source else []
                self.skipped += [skipped] if skipped else []
                if source and not source.lapsed:
                    self.trust = "trusted_workspace"

    # Settings

    def settings(self, *, salvage: bool) -> Settings:
        """A file that does not load raises `ConfigError`, or with `salvage` gives settings that have a `fault`."""
        try:
            if fault := next((each.fault for each in self.sources if each.fault), None):
                raise ConfigError(fault)
            return self._merged([(each.document, self.scope(each)) for each in self.sources])
        except ConfigError:
            if not salvage and not any(each.lapsed for each in self.sources):
                raise
        from mcp_durable.catalog.salvage import sound_parts

        self.sources = [self._with_copy(each) for each in self.sources]
        files, found = sound_parts([(each, self.scope(each)) for each in self.sources])
        return self._merged(files).with_fault(found)

    def _merged(self, files: Sequence[tuple[Document, Scope]]) -> Settings:
        settings = sections.settings_of(files)
        others = [file for file, source in zip(files, self.sources, strict=True) if not source.lapsed]
        if len(others) == len(files):
            return settings
        return lapses.stricter(settings, sections.settings_of(others))

    # Copies

    def _place_of_copy(self, path: Path, *, by_project: bool) -> Path:
        return copies.place(self.home, "served", path, self.workspace if by_project else "")

    def _with_copy(self, source: Source) -> Source:
        path, copy = source.document.path, source.copy
        if not source.found_in:
            places = (self._place_of_copy(path, by_project=each) for each in (True, False))
            copy = next(filter(None, map(copies.read, places)), None)
        return replace(source, copy=copy and copy.with_secrets_from(source.document))

    def keep_copies(self) -> None:
        """Of files that have loaded. A home that takes none costs only the servers of a file that breaks later."""
        for source in self.sources:
            document = source.document
            with suppress(OSError):
                if not source.found_in:
                    place = self._place_of_copy(document.path, by_project="projects" in document.data)
                    copies.write(place, copies.of(document, in_workspace(document, self.workspace)[0]))
                elif not source.lapsed and not source.copy:
                    pin = object_at(workspaces.read_pins(self.home), str(document.path))
                    workspaces.keep_trusted(self.home, document, pin)


def read(
    configs: Sequence[Path], home: Path, workspace: Path, environ: Mapping[str, str] | None, *, search: bool
) -> Reading:
    """The named files; or, with none, the user's own catalog and, with `search`, the workspace's."""
    workspace = Path(paths.absolute(workspace))
    named = tuple(Path(paths.absolute(workspace / path)) for path in configs)
    reading = Reading(
        home, workspace, environments.current() if environ is None else environments.merged(environ), named
    )
    reading.watch(named or [user_catalog(home)])
    reading.sources += [sources.opened(path) for path in reading.watched if named or os.path.lexists(path)]
    if not named:
        reading.trust = "user"
        if search:
            reading.add_workspace()
    return reading
