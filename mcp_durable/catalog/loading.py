"""Loading a catalog: which files count, which of their entries can be served, and under what settings.

A fault in a file raises `ConfigError`. A fault in an entry costs that entry alone.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from mcp_durable.catalog import dialects, entries, entry_form, proxies, sections
from mcp_durable.catalog import workspace as workspaces
from mcp_durable.catalog.clients import claude_code
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.model import Catalog, ServerEntry, Skipped
from mcp_durable.catalog.settings import Settings
from mcp_durable.catalog.variables import Scope, Unusable
from mcp_durable.catalog.workspace import Source
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import object_at
from mcp_durable.core.plain import printable


def user_catalog(home: Path) -> Path:
    return home / "catalog.json"


def scope_of(source: Source, workspace: Path, environ: Mapping[str, str]) -> Scope:
    path = source.document.path
    scope = Scope(environ, workspace, workspace, path.parent, source.read)
    return replace(scope, folder=workspaces.folder_of(path, workspace, scope.user_home))


@dataclass
class _Reading:
    """The files of one catalog."""

    home: Path
    workspace: Path
    environ: Mapping[str, str]
    named: tuple[Path, ...] = ()
    sources: list[Source] = field(default_factory=list)
    watched: list[Path] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    trust: Literal["named", "user", "trusted_workspace"] = "named"

    def settings(self) -> Settings:
        return sections.settings_of([(each.document, self.scope(each)) for each in self.sources])

    def scope(self, source: Source) -> Scope:
        return scope_of(source, self.workspace, self.environ)

    def served(self) -> set[str]:
        """A file of settings alone starts nothing, so two proxies in a chain may share it."""
        documents = (each.document for each in self.sources)
        return {os.path.realpath(each.path) for each in documents if any(dialects.listed(each))}


def _add_workspace(reading: _Reading) -> None:
    candidates = workspaces.candidates(reading.workspace)
    reading.watched += [*candidates, workspaces.pins_file(reading.home)]
    present = [path for path in candidates if os.path.isfile(path)]
    pins = workspaces.read_pins(reading.home) if present else {}
    for path in present:
        pin = object_at(pins, str(path))
        reading.watched += map(Path, pin)
        found = workspaces.open_pinned(path, pin)
        if isinstance(found, Source):
            reading.sources.append(found)
            reading.trust = "trusted_workspace"
        elif found is not None:
            reading.skipped.append(found)


def _read(
    configs: Sequence[Path], home: Path, workspace: Path, environ: Mapping[str, str] | None, *, search: bool
) -> _Reading:
    workspace = Path(os.path.abspath(workspace))
    named = tuple(Path(os.path.abspath(workspace / path)) for path in configs)
    reading = _Reading(home, workspace, dict(os.environ if environ is None else environ), named)
    reading.watched += named or [user_catalog(home)]
    reading.sources += [Source(documents.read(path)) for path in reading.watched if named or os.path.lexists(path)]
    if not named:
        reading.trust = "user"
        if search:
            _add_workspace(reading)
    for source in reading.sources:
        dialects.check_top_keys(source.document)
    return reading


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


def _would_load(serve: proxies.Serve, entry: ServerEntry, reading: _Reading) -> Iterator[str]:
    """The catalogs that another proxy would read."""
    env = {**(reading.environ if entry.inherit_env else {}), **entry.env, **serve.assignments}
    scope = Scope(
        {**reading.environ, **env}, reading.workspace, Path(entry.cwd or reading.workspace), reading.workspace
    )
    named = serve.options.get("--config") or env.get("MCP_DURABLE_CONFIG", "").split(os.pathsep)
    paths = [scope.folder / scope.with_home(each) for each in named if each]
    if not paths and not serve.wraps:
        home = serve.option("--home") or env.get("MCP_DURABLE_HOME")
        paths = [user_catalog(scope.folder / scope.with_home(home) if home else reading.home)]
        paths += workspaces.candidates(scope.folder)
    return map(os.path.realpath, paths)


def _without_proxy(entry: ServerEntry, reading: _Reading) -> ServerEntry:
    """An entry that is this proxy becomes the server inside it. A chain to another proxy stays."""
    serve = proxies.find_serve(entry.command)
    if serve is None:
        return entry
    theirs = set(_would_load(serve, entry, reading))
    if not serve.wraps and theirs & reading.served():
        raise Unusable("it is this proxy itself, and would serve the same catalog again")
    ours = {os.path.realpath(each.document.path) for each in reading.sources}
    name, home = serve.option("--name"), serve.option("--home")
    own_journal = name is None and home is not None and Path(home) != reading.home
    if not serve.is_plain_wrapper or theirs - ours or own_journal:
        return entry
    transport: Literal["http", "sse"] = "sse" if "--sse" in serve.options else "http"
    form = entries.command_line_form(serve.command, serve.option("--url"), serve.options.get("--header", ()), transport)
    scope = Scope({**reading.environ, **entry.env}, reading.workspace, reading.workspace, reading.workspace)
    inner = entries.resolve(entry.name, form, scope)
    identity = entries.wrapped_identity(name, inner)  # the same server as the editor reaches
    unwrapped = replace(
        entry,
        identity=identity,
        resolved_identity=identity,
        # As behind the wrapper, the server inherits what the wrapper would have been given.
        inherit_env=inner.inherit_env,
        environ=entry.environment(),
        transport=inner.transport,
        command=inner.command,
        env=entry.env if inner.command else {},
        url=inner.url,
        headers=inner.headers,
        secrets=tuple(dict.fromkeys((*entry.secrets, *inner.secrets))),
        credential_origin=entry.credential_origin or inner.credential_origin,
    )
    return _without_proxy(unwrapped, reading)


def _entries(source: Source, reading: _Reading) -> Iterator[ServerEntry | Skipped]:
    document = source.document
    dialect, real_path = dialects.recognise(document), os.path.realpath(document.path)
    here, elsewhere = in_workspace(document, reading.workspace)
    reading.skipped += elsewhere
    if not dialects.sections(document) and document.data and "durable" not in document.data:
        reading.skipped.append(Skipped(str(document.path), 'it lists no servers: it has no "mcpServers"'))
    for each in here:
        if entry_form.is_disabled(each):
            yield Skipped(each.name, f"it is disabled in {document.path}", fault=False)
            continue
        try:
            form, scope = entry_form.translate(each, dialect), reading.scope(source)
            reading.watched += entries.included_files(form, scope)
            entry = replace(
                entries.resolve(each.name, form, scope),
                # By the path as named, so that pointing a link at a new copy changes nothing.
                identity=jsontext.digest([os.path.abspath(document.path), each.name, each.project]),
                resolved_identity=jsontext.digest([real_path, each.name, each.project]),
            )
            yield _without_proxy(entry, reading)
        except Unusable as error:
            # Finding a line reads the file again, which a file of nothing but faults must not multiply.
            few = len(here) * len(document.text) < 2**22
            yield Skipped(each.name, f"{error} ({document.where(*each.path) if few else document.path})")


def load_catalog(
    configs: Sequence[Path], *, home: Path, workspace: Path, environ: Mapping[str, str] | None = None
) -> Catalog:
    """The named files; or, with none, the user's own catalog and the workspace's trusted ones."""
    reading = _read(configs, home, workspace, environ, search=True)
    settings = reading.settings()
    found = {each.name: each for source in reading.sources for each in _entries(source, reading)}
    ancestors = [each for each in reading.environ.get(proxies.ANCESTORS, "").split(",") if each]
    marks = {jsontext.digest(path)[:16]: path for path in sorted(reading.served())}
    if again := [path for mark, path in marks.items() if mark in ancestors]:
        reason = (
            "a proxy that started this one already serves this catalog, so serving it again would never end. "
            f"Remove the entry that starts mcp-durable, or give it another --config (see {proxies.ANCESTORS})"
        )
        found = {path: Skipped(path, reason) for path in again}
    return Catalog(
        servers={name: each for name, each in found.items() if isinstance(each, ServerEntry)},
        settings=settings,
        workspace=reading.workspace,
        named_files=reading.named,
        watched_files=tuple(dict.fromkeys(reading.watched)),
        skipped=(*(each for each in found.values() if isinstance(each, Skipped)), *reading.skipped),
        trust=reading.trust,
        ancestry=",".join(dict.fromkeys([*ancestors, *marks])),
    )


def wrap(
    configs: Sequence[Path],
    *,
    home: Path,
    workspace: Path,
    name: str | None,
    command: Sequence[str] = (),
    url: str | None = None,
    headers: Sequence[str] = (),
    transport: Literal["http", "sse"] = "http",
    environ: Mapping[str, str] | None = None,
) -> Catalog:
    """One server from the command line. The files give their settings, and none of their servers."""
    reading = _read(configs, home, workspace, environ, search=False)
    if name is not None and (not name.strip() or printable(name) != name):
        raise ConfigError("--name is empty or holds a control character.")
    try:
        form = entries.command_line_form(command, url, headers, transport)
        entry = entries.resolve(
            "", form, Scope(reading.environ, reading.workspace, reading.workspace, reading.workspace)
        )
    except Unusable as error:
        raise ConfigError(f"The server cannot be wrapped: {error}.") from None
    identity = entries.wrapped_identity(name, entry)
    entry = replace(
        entry,
        name=name or entries.derived_name(entry),
        identity=identity,
        resolved_identity=identity,
        credential_origin=tuple(each.replace("catalog:", "command_line:") for each in entry.credential_origin),
    )
    return Catalog(
        servers={entry.name: entry},
        settings=reading.settings(),
        workspace=reading.workspace,
        named_files=reading.named,
        watched_files=tuple(reading.watched),
        wrapping=True,
        trust="command_line",
        ancestry=reading.environ.get(proxies.ANCESTORS, ""),
    )


def load_settings(
    configs: Sequence[Path], *, home: Path, workspace: Path, environ: Mapping[str, str] | None = None
) -> Settings:
    """The settings that `load_catalog` would give, without looking at any entry."""
    return _read(configs, home, workspace, environ, search=True).settings()
