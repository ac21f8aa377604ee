"""All the servers that a command knows of: its catalog's, and those that clients reach through this home's proxy.

A client's entry is loaded as that client would start it in the command's folder.
"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_durable.catalog import dialects, entries, entry_form, proxies, startups, workspace
from mcp_durable.catalog.install import finding, places
from mcp_durable.catalog.install.finding import ClientEntry, ClientFile
from mcp_durable.catalog.model import ServerEntry, Skipped
from mcp_durable.catalog.startups import Startup
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.errors import ConfigError
from mcp_durable.platform import environments, homes, paths, shells


@dataclass(frozen=True)
class KnownServer:
    name: str
    """Its own, or `name@client` where another server has that name too."""
    entry: ServerEntry
    startup: Startup
    sources: list[ClientEntry] = field(default_factory=list)
    """The clients' entries that start it. A catalog's server has none."""

    @property
    def clients(self) -> list[str]:
        return list(dict.fromkeys(each.file.client for each in self.sources))


@dataclass(frozen=True)
class Inventory:
    own: Startup
    """The command's own catalog."""
    servers: list[KnownServer]
    skipped: list[Skipped]
    files: list[ClientFile]

    def startups(self) -> dict[Startup, list[KnownServer]]:
        """The command's own comes first, even if it has no servers."""
        grouped: dict[Startup, list[KnownServer]] = {self.own: []}
        for server in self.servers:
            grouped.setdefault(server.startup, []).append(server)
        return grouped


def install_command(file: ClientFile, environ: Mapping[str, str]) -> str:
    path = file.document.path
    is_usual = path in places.user_files(file.dialect, finding.user_folders(environ))
    words = ["mcp-durable", "install", file.client, *(() if is_usual else ("--file", str(path)))]
    return shells.command_line(
        words if paths.key(homes.home(None, environ)) == paths.key(file.home) else [*words, "--home", str(file.home)]
    )


def startup_from(entry: ClientEntry, folder: Path, environ: Mapping[str, str]) -> Startup:
    """Raises `Unusable` and `ConfigError`."""
    if not entry.is_trusted:
        command = install_command(entry.file, environ)
        raise Unusable(
            f"`install` did not write this entry of {entry.file.document.path}. Read it, then run: {command}"
        )
    proxy = entries.resolve(entry.listed.name, entry.form, entry.scope(folder, environ))
    serve = proxies.find_serve(proxy.command) or entry.serve
    ours = {name: value for name, value in environ.items() if name in startups.HOW_TO_RUN}
    given = replace(proxy, inherit_env=entry.file.dialect.passes_environment).environment()
    named = serve.options.get("--config") or proxy.env.get("MCP_DURABLE_CONFIG", "").split(os.pathsep)
    configs = [Path(os.path.expanduser(each)) for each in named if each]
    home, wrapper = entry.file.home, startups.wrapper_of(serve)
    variables = environments.merged(ours, given, serve.assignments)
    startup = startups.load(wrapper, configs, home=home, folder=Path(proxy.folder), environ=variables)
    if not wrapper:
        return startup
    # The client enforces its lists of tools, and a command is held to them too.
    ((name, server),) = startup.catalog.servers.items()
    server = replace(server, enabled_tools=proxy.enabled_tools, disabled_tools=proxy.disabled_tools)
    return replace(startup, catalog=replace(startup.catalog, servers={name: server}))


def _in_force(files: Sequence[ClientFile], folder: Path) -> list[ClientEntry]:
    """A project's entry takes the place of the user's of that name, as it does in the client."""
    found = [entry for file in files for entry in file.entries(folder)]

    def is_of_project(entry: ClientEntry) -> bool:
        return bool(entry.file.project or entry.listed.project)

    of_projects = {(each.file.client, each.listed.name) for each in found if is_of_project(each)}
    return [each for each in found if is_of_project(each) or (each.file.client, each.listed.name) not in of_projects]


def _elsewhere(files: Sequence[ClientFile], folder: Path) -> list[Skipped]:
    skipped = []
    for file in files:
        here = [each.listed.path for each in file.entries(folder)]
        for each in filter(file.is_ours, dialects.listed(file.document)):
            if each.path not in here:
                skipped.append(Skipped(each.name, f"it belongs to the project {each.project or file.project}", False))
    return skipped


def _as_written(server: KnownServer) -> tuple[object, ...]:
    """Equal where two clients, or a client and the catalog, start the same server."""
    entry = server.entry
    variables = server.sources[0].form.get("env", {}) if server.startup.wrapper else entry.env
    given = (
        {environments.key(name): entry.environment().get(name) for name in variables}
        if entry.command
        else entry.headers
    )
    lists = entry.enabled_tools, entry.disabled_tools
    return entry.name, entry.command, entry.url, entry.folder, sorted(given.items()), lists


def _each_once(servers: Sequence[KnownServer]) -> list[KnownServer]:
    kept: dict[str, KnownServer] = {}
    for server in servers:
        first = kept.setdefault(repr(_as_written(server)), server)
        if first is not server:
            first.sources.extend(server.sources)
    return list(kept.values())


def _named_apart(servers: Sequence[KnownServer], own: Startup) -> list[KnownServer]:
    """No name may mean two servers: one could be the bank in production, and the other its test."""
    counts, taken, named = Counter(each.name for each in servers), Counter[str](), []
    for server in servers:
        name = server.name
        if counts[name] > 1 and server.startup is not own:
            name = f"{name}@{server.clients[0]}"
        taken[name] += 1
        named.append(replace(server, name=name if taken[name] == 1 else f"{name}-{taken[name]}"))
    return named


def take(configs: Sequence[Path], *, home: Path, folder: Path, environ: Mapping[str, str]) -> Inventory:
    """With `configs`, those files are all that counts. Raises `ConfigError` for the command's own catalog."""
    own = startups.load((), configs, home=home, folder=folder, environ=environ)
    found = [] if configs else list(finding.client_files(home, folder, environ))
    files = [each for each in found if isinstance(each, ClientFile)]
    servers = [KnownServer(name, entry, own) for name, entry in own.catalog.servers.items()]
    # A project's file that `install` has worked on is the client's, and need not be trusted as a catalog too.
    installed = {paths.real(file.document.path) for file in files if file.left_by_install}
    never_trusted = installed - workspace.read_pins(home).keys()
    skipped = [each for each in own.catalog.skipped if each.name not in never_trusted]
    skipped += [each for each in found if isinstance(each, Skipped)] + _elsewhere(files, folder)
    for entry in _in_force(files, folder):
        name, path = entry.listed.name, entry.file.document.path
        if entry_form.is_disabled(entry.listed):
            skipped.append(Skipped(name, f"it is disabled in {path}", fault=False))
            continue
        try:
            startup = startup_from(entry, folder, environ)
        except (Unusable, ConfigError) as error:
            skipped.append(Skipped(name, f"{str(error).removesuffix('.')} ({path})"))
            continue
        servers += [KnownServer(each.name, each, startup, [entry]) for each in startup.catalog.servers.values()]
        skipped += startup.catalog.skipped
    return Inventory(own, _named_apart(_each_once(servers), own), list(dict.fromkeys(skipped)), files)
