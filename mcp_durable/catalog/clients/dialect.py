"""The form in which a client's file says what we know of it. The defaults are what most clients do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.core.units import DAY

Syntax = Literal["none", "braces", "shell", "editor", "opencode"]
"""How variables are written: not at all, `${X}`, `$X` too, `${env:X}`, or `{env:X}`."""


@dataclass(frozen=True)
class UserFolders:
    """Where one user's programs keep their settings."""

    platform: str
    home: Path
    environ: Mapping[str, str]

    def named_by(self, variable: str, default: Path) -> Path:
        return Path(self.environ.get(variable) or default)

    @property
    def xdg(self) -> Path:
        return self.named_by("XDG_CONFIG_HOME", self.home / ".config")

    @property
    def applications(self) -> Path:
        """For a desktop application."""
        if self.platform == "darwin":
            return self.home / "Library/Application Support"
        if self.platform == "win32":
            return self.named_by("APPDATA", self.home / "AppData/Roaming")
        return self.xdg


@dataclass(frozen=True)
class CallTimeout:
    """Where a client's file says how long it waits for a tool call."""

    key: str
    """In an entry."""
    unit: float
    """In seconds."""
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


@dataclass(frozen=True)
class Dialect:
    name: str
    syntax: Syntax
    user_files: Callable[[UserFolders], list[Path]]
    """Where it looks for the user's servers, the usual place first."""
    project_files: tuple[str, ...] = ()
    known_by: tuple[str, ...] = ()
    """The name of a file, or of its folder, that says the file is this client's."""

    stdio_type: str = "stdio"
    writes_stdio_type: bool = False
    """Its own entries give their `type` also when they have a command."""
    command_is_list: bool = False
    env_key: str = "env"

    http_type: str = "http"
    url_key: str = "url"
    """For Streamable HTTP. With SSE it is always `url`."""
    untyped_url: Literal["http", "sse"] = "http"

    enabled_tools_keys: tuple[str, ...] = ()
    disabled_tools_keys: tuple[str, ...] = ()
    startup_timeout_keys: tuple[tuple[str, float], ...] = ()
    """Each with its unit in seconds."""
    call_timeout: CallTimeout | None = None

    def user_file(self, folders: UserFolders) -> Path:
        """The first that exists, or else the usual one."""
        files = self.user_files(folders)
        return next((file for file in files if file.exists()), files[0])


def names_in(value: object) -> list[str]:
    """A list of servers' names, whatever else was written there."""
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []
