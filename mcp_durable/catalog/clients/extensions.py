"""The servers that a client's extensions or plugins bring. `install` cannot wrap them, and says so."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mcp_durable.catalog.clients.setup import matching, settings
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at

_IN_A_PLUGIN = (".mcp.json", "mcp.json", "plugin.json", ".*-plugin/plugin.json")


class Brought(NamedTuple):
    name: str
    file: Path
    entry: JsonObject = {}
    """Where its file gives one."""


def manifests(paths: Iterable[Path]) -> Iterator[tuple[Path, JsonObject]]:
    """One that does not load brings the client no server either."""
    for path in paths:
        with suppress(ConfigError):
            yield from settings([path])


def servers_in(paths: Iterable[Path]) -> Iterator[Brought]:
    """Under `mcpServers`, or at the top of the file."""
    for path, data in manifests(paths):
        bare = [name for name in data if {"command", "type"} & object_at(data, name).keys() and "mcp" in path.name]
        servers = object_at(data, "mcpServers") | {name: data[name] for name in bare}
        yield from (Brought(name, path, object_at(entry)) for name, entry in servers.items())


def of_plugins(folder: Path, *patterns: str) -> Iterator[Brought]:
    """`patterns` are globs for the plugins' own folders."""
    return servers_in(matching(folder, *(f"{each}{name}" for each in patterns for name in _IN_A_PLUGIN)))
