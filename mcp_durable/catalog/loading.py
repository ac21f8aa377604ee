"""Loading a catalog: which entries of its files can be served, and under what settings.

A fault in an entry costs that entry alone. A fault in a file raises `ConfigError`, unless the catalog is for `serving`:
then its servers are kept where they can be, and its settings have a `fault`.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mcp_durable.catalog import copies, dialects, entries, entry_form, proxies
from mcp_durable.catalog import workspace as workspaces
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.model import Catalog, ServerEntry, Skipped
from mcp_durable.catalog.reading import Reading, in_workspace, read, user_catalog
from mcp_durable.catalog.settings import Settings
from mcp_durable.catalog.sources import Source
from mcp_durable.catalog.variables import Scope, Unusable
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.core.units import HOUR
from mcp_durable.platform import environments, paths

__all__ = ["load_catalog", "load_settings", "user_catalog", "wrap"]


def _would_load(serve: proxies.Serve, entry: ServerEntry, reading: Reading) -> Iterator[str]:
    """The catalogs that another proxy would read."""
    env = environments.merged(reading.environ if entry.inherit_env else {}, entry.env, serve.assignments)
    environ, folder = environments.merged(reading.environ, env), Path(entry.cwd or reading.workspace)
    scope = Scope(environ, reading.workspace, folder, reading.workspace)
    named = serve.options.get("--config") or env.get("MCP_DURABLE_CONFIG", "").split(os.pathsep)
    files = [scope.folder / scope.with_home(each) for each in named if each]
    if not files and not serve.wraps:
        home = serve.option("--home") or env.get("MCP_DURABLE_HOME")
        files = [user_catalog(scope.folder / scope.with_home(home) if home else reading.home)]
        files += [path for each in workspaces.folders_down_to(scope.folder) for path in workspaces.candidates(each)]
    return map(paths.real, files)


def _without_proxy(entry: ServerEntry, reading: Reading) -> ServerEntry:
    """An entry that is this proxy becomes the server inside it. A chain to another proxy stays."""
    serve = proxies.find_serve(entry.command)
    if serve is None:
        return entry
    theirs = set(_would_load(serve, entry, reading))
    if not serve.wraps and theirs & reading.served():
        raise Unusable("it is this proxy itself, and would serve the same catalog again")
    ours = {paths.real(each.document.path) for each in reading.sources}
    name, home = serve.option("--name"), serve.option("--home")
    own_journal = name is None and home is not None and paths.key(home) != paths.key(reading.home)
    if not serve.is_plain_wrapper or theirs - ours or own_journal:
        return entry
    transport: Literal["http", "sse"] = "sse" if "--sse" in serve.options else "http"
    form = entries.command_line_form(
        serve.command, serve.option("--url"), serve.options.get("--header", ()), transport, serve.login
    )
    environ = environments.merged(reading.environ, entry.env)
    scope = Scope(environ, reading.workspace, reading.workspace, reading.workspace)
    inner = entries.resolve(entry.name, form, scope)
    identity = entries.wrapped_identity(name, inner)  # the same server as the editor reaches
    unwrapped = replace(
        entry,
        identity=identity,
        resolved_identity=identity,
        # As behind the wrapper, a local server inherits what the wrapper would have been given.
        inherit_env=inner.inherit_env,
        environ=entry.environment() if inner.command else inner.environ,
        transport=inner.transport,
        command=inner.command,
        env=entry.env if inner.command else {},
        url=inner.url,
        headers=inner.headers,
        oauth=inner.oauth,
        secrets=tuple(dict.fromkeys((*entry.secrets, *inner.secrets))),
        credential_origin=entry.credential_origin or inner.credential_origin,
    )
    return _without_proxy(unwrapped, reading)


def _resolved(listed: Listed, form: JsonObject, source: Source, reading: Reading) -> ServerEntry:
    """Raises `Unusable`."""
    path, scope = source.document.path, reading.scope(source)
    reading.watch(entries.included_files(form, scope))
    entry = replace(
        entries.resolve(listed.name, form, scope),
        # By the path as named, so that pointing a link at a new copy changes nothing.
        identity=jsontext.digest([paths.key(path), listed.name, listed.project]),
        resolved_identity=jsontext.digest([os.path.realpath(path), listed.name, listed.project]),
    )
    entry = _without_proxy(entry, reading)
    if entry.command and not entry.cwd and scope.workspace != reading.workspace:
        return replace(entry, cwd=str(scope.workspace))  # its command means what it does where it was trusted
    return entry


def _entries_of_copy(source: Source, reading: Reading) -> Iterator[ServerEntry | Skipped]:
    """A name that a lapsed file had stays taken: an earlier file's server may be the one that it kept away."""
    for each in source.copy.servers if source.copy else ():
        try:
            if entry_form.is_disabled(each):
                yield Skipped(each.name, f"it was not in use in {source.document.path}", fault=False)
            elif source.lapsed:
                raise Unusable(f"{source.document.path} is no longer trusted: {source.lapsed}")
            elif copies.lacks_a_secret(each.body):
                raise Unusable(f"a secret of its entry is in a file that does not load. {source.fault}")
            else:
                yield _resolved(each, each.body, source, reading)
        except Unusable as error:
            yield Skipped(each.name, str(error))


def _entries(source: Source, reading: Reading) -> Iterator[ServerEntry | Skipped]:
    document = source.document
    if source.lapsed or (source.fault and not dialects.sections(document)):
        yield from _entries_of_copy(source, reading)
        return
    dialect = dialects.recognise(document)
    here, elsewhere = in_workspace(document, reading.workspace)
    reading.skipped += elsewhere
    if not dialects.sections(document) and document.data and "durable" not in document.data:
        reading.skipped.append(Skipped(str(document.path), 'it lists no servers: it has no "mcpServers"'))
    for each in here:
        if entry_form.is_disabled(each):
            yield Skipped(each.name, f"it is disabled in {document.path}", fault=False)
            continue
        try:
            yield _resolved(each, entry_form.translate(each, dialect), source, reading)
        except Unusable as error:
            # Finding a line reads the file again, which a file of nothing but faults must not multiply.
            few = len(here) * len(document.text) < 2**22
            yield Skipped(each.name, f"{error} ({document.where(*each.path) if few else document.path})", error.fault)


def _settings(reading: Reading, *, serving: bool) -> Settings:
    settings = reading.settings(salvage=serving)
    if serving and not settings.fault:
        reading.keep_copies()
    return settings


def load_catalog(
    configs: Sequence[Path],
    *,
    home: Path,
    workspace: Path,
    environ: Mapping[str, str] | None = None,
    serving: bool = False,
) -> Catalog:
    """The named files; or, with none, the user's own catalog and the workspace's trusted ones."""
    reading = read(configs, home, workspace, environ, search=True)
    settings = _settings(reading, serving=serving)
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
        stamps=reading.stamps,
        skipped=(*(each for each in found.values() if isinstance(each, Skipped)), *reading.skipped),
        trust=reading.trust,
        ancestry=",".join(dict.fromkeys([*ancestors, *marks])),
        environ=reading.environ,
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
    login: Sequence[str] | None = (),
    environ: Mapping[str, str] | None = None,
    serving: bool = False,
) -> Catalog:
    """One server from the command line. The files give their settings, and none of their servers."""
    reading = read(configs, home, workspace, environ, search=False)
    if name is not None and (not name.strip() or printable(name) != name):
        raise ConfigError("--name is empty or holds a control character.")
    try:
        form = entries.command_line_form(command, url, headers, transport, login)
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
        startup_timeout=HOUR,  # how long to wait is for its client to say
        credential_origin=tuple(each.replace("catalog:", "command_line:") for each in entry.credential_origin),
    )
    return Catalog(
        servers={entry.name: entry},
        settings=_settings(reading, serving=serving),
        workspace=reading.workspace,
        named_files=reading.named,
        watched_files=tuple(reading.watched),
        stamps=reading.stamps,
        wrapping=True,
        trust="command_line",
        ancestry=reading.environ.get(proxies.ANCESTORS, ""),
        environ=reading.environ,
    )


def load_settings(
    configs: Sequence[Path],
    *,
    home: Path,
    workspace: Path,
    environ: Mapping[str, str] | None = None,
    wrapping: bool = False,
) -> Settings:
    """For finding and reading the journal. They may have a `fault`, and then nothing may be deleted on their word.

    With `wrapping`, those that a wrapped server gets. Raises `ConfigError` where the fault leaves no journal to read.
    """
    settings = read(configs, home, workspace, environ, search=not wrapping).settings(salvage=True)
    if (fault := settings.fault) and ("store" in fault.unknown or not (settings.store or home.exists())):
        raise ConfigError(fault.message)
    return settings
