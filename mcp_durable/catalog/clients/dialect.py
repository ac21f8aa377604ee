"""The form in which a client's file says what we know of it. The defaults are what most clients do."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.rules import Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders
from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.core.units import DAY

Syntax = Literal["none", "braces", "shell", "editor", "opencode", "secrets"]
"""How variables are written: not at all, `${X}`, `$X` too, `${env:X}`, `{env:X}`, or `${{ secrets.X }}`."""


def _nothing(*_: object) -> list[Any]:
    return []


@dataclass(frozen=True)
class CallTimeout:
    """Where a client's file says how long it waits for a tool call."""

    key: str
    """In an entry."""
    unit: float
    """In seconds."""
    default: float | None = None
    """In seconds, where no key says. `None` is for ever."""
    file_wide: tuple[str, ...] = ()
    """The path of a default for every entry."""
    least: float = 1e-3
    """In seconds. The client ignores a shorter one."""
    most: float = 365 * DAY
    """In seconds. It waits no longer, whatever is written. People write a huge number for "never"."""

    def seconds(self, entry: JsonObject, file: JsonObject) -> float | None:
        """`None` also for a value that the client would refuse or ignore."""
        value = entry.get(self.key)
        if value is None and self.file_wide:
            value = object_at(file, *self.file_wide[:-1]).get(self.file_wide[-1])
        if not is_number(value) or value < self.least / self.unit:
            return None
        return float(min(value, self.most / self.unit)) * self.unit


class ClientOnly(NamedTuple):
    """A key of an entry that asks for something which only the client can do."""

    path: str
    """Keys joined by dots."""
    reason: str
    unless: tuple[object, ...] = ()
    """Values that ask for nothing, beside a missing or an empty one."""

    def is_in(self, entry: JsonObject) -> bool:
        return value_at(entry, self.path) not in (None, "", {}, [], *(self.unless or (False,)))


def value_at(data: JsonObject, path: str) -> Any:
    *outer, key = path.split(".")
    return object_at(data, *outer).get(key)


def put_at(data: JsonObject, path: str, value: object) -> None:
    *outer, key = path.split(".")
    for each in outer:
        data = data.setdefault(each, {})
    data[key] = value


CREDENTIALS = 'only the client can produce its credentials. Give them in "headers" instead'


@dataclass(frozen=True)
class OAuthKeys:
    """Where an entry has its OAuth settings."""

    paths: Mapping[str, str] = field(default_factory=dict)
    """By our name for each, where that is not `oauth.clientId` and so on."""
    scopes_are_text: bool = False
    file_wide: Mapping[str, str] = field(default_factory=dict)
    """The keys, at the top of the file, of defaults for every entry."""
    implied: Mapping[str, object] = field(default_factory=dict)
    """The redirect that it uses where none is written."""
    off: object = False
    """The value of `oauth` that turns it off."""
    holds_state: bool = False
    """What stands under `oauth` is the client's own record of a login, and no setting."""


@dataclass(frozen=True)
class Rules:
    """What a client keeps outside an entry, and `install` must not disturb. Each may raise `ConfigError`."""

    gates: Callable[[Setup], Iterable[Gate]] = _nothing
    by_name: Callable[[Setup], Iterable[NameRule]] = _nothing
    projects: Callable[[JsonObject], Iterable[str]] = _nothing
    """The folders that its file knows of."""
    has_profiles: bool = False
    """Each of the user's files is in force by itself."""
    joins_entries: bool = False
    """Entries of one name in several files are merged key by key."""
    layers: Callable[[UserFolders], list[Path]] = _nothing
    """Files that may have such entries, and that are not ours to change."""
    tool_switches: Callable[[JsonObject, str, str], Iterable[tuple[JsonObject, str, object]]] = _nothing
    """Given its file, a server and a tool: each table that has a switch for that server's tools, the tool's key there,
    and the value that it needs to be offered beside the others. `None` where it needs none."""
    extensions: Callable[[UserFolders], Iterable[Brought]] = _nothing
    """The servers that extensions bring."""
    drops_twins: bool = False
    """It starts none of those that has the command or the URL of an entry."""


@dataclass(frozen=True)
class Dialect:
    name: str
    syntax: Syntax
    user_files: Callable[[UserFolders], list[Path]]
    """Where it looks for the user's servers, today's usual place first."""
    reads_every_file: bool = False
    """Otherwise it reads the first that exists, and the others are where older releases looked."""
    project_files: tuple[str, ...] = ()
    """Globs."""
    known_by: tuple[str, ...] = ()
    """The name of a file, or of its folder, that says the file is this client's."""

    stdio_type: str = "stdio"
    writes_stdio_type: bool = False
    """Its own entries give their `type` also when they have a command."""
    command_key: str = "command"
    command_is_list: bool = False
    needs_args: bool = False
    """It refuses a command with no `args`."""
    env_key: str = "env"
    env_names_key: str | None = None
    """A list of variables to pass on under their own names."""
    passes_environment: bool = False
    """A stdio server gets all the client's variables, and not just a few."""
    new_entry: Callable[[str], JsonObject] = lambda name: {}
    """What an entry of this name needs beside its command."""

    http_type: str = "http"
    url_key: str = "url"
    """For Streamable HTTP. With SSE it is always `url`."""
    untyped_url: Literal["http", "sse"] = "http"
    headers_path: str = "headers"
    remote_keys: tuple[str, ...] = ()
    """Others that only an entry with a URL may have."""
    oauth: OAuthKeys = OAuthKeys()

    enabled_tools_keys: tuple[str, ...] = ()
    disabled_tools_keys: tuple[str, ...] = ()
    approved_tools_keys: tuple[str, ...] = ()
    """Tools that it runs without asking."""
    startup_timeout_keys: tuple[tuple[str, float], ...] = ()
    """Each with its unit in seconds."""
    call_timeout: CallTimeout | None = None

    client_only: tuple[ClientOnly, ...] = ()
    """No catalog can serve such an entry."""
    direct_only: tuple[ClientOnly, ...] = ()
    """A catalog can, but the client would lose something if the entry were wrapped."""
    rules: Rules = Rules()

    def user_file(self, folders: UserFolders) -> Path:
        """The first that exists, or else the usual one."""
        files = self.user_files(folders)
        return next((file for file in files if file.exists()), files[0])
