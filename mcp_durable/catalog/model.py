"""A catalog once it is read: no dialect and no variable is left in it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject


@dataclass(frozen=True)
class ServerEntry:
    """How to reach one upstream. Fields that may hold secrets stay out of its `repr`."""

    name: str
    identity: str
    """The same for every worker that means this server: its catalog and name, or its command line."""
    transport: Literal["stdio", "http", "sse"]
    """`http` is Streamable HTTP, falling back to SSE where the server speaks only that."""
    command: tuple[str, ...] = field(default=(), repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    inherit_env: bool = False
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    oauth: JsonObject | None = field(default_factory=dict, repr=False)
    """`client_id`, `client_secret`, `scopes` and `redirect_uri`, each optional. `None` turns OAuth off."""
    era: Literal["auto", "modern", "legacy"] = "auto"
    startup_timeout: float = 60.0
    trust_annotations: bool = True
    pin: bool = False
    enabled_tools: frozenset[str] | None = None
    disabled_tools: frozenset[str] = frozenset()
    credential_origin: tuple[str, ...] = ()
    """Where its credentials come from, such as `env:BANK_TOKEN`. Never their values."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Values to blank out of any text that is logged or shown."""

    def digest(self, key: bytes) -> str:
        """Changes with whatever decides who receives a call, and on whose authority."""
        return jsontext.digest([self.command, self.env, self.cwd, self.url, self.headers], key)

    def offers(self, tool: str) -> bool:
        return tool not in self.disabled_tools and (self.enabled_tools is None or tool in self.enabled_tools)


@dataclass(frozen=True)
class Skipped:
    """An entry or a file that is not in use, and why."""

    name: str
    reason: str
    fault: bool = True
    """False when the user meant it, as with a disabled server."""


@dataclass(frozen=True)
class Catalog:
    servers: dict[str, ServerEntry]
    settings: Settings
    workspace: Path
    named_files: tuple[Path, ...] = ()
    """What `--config` named, absolute. With the workspace, enough to load this catalog again."""
    watched_files: tuple[Path, ...] = ()
    """Every file, present or not, whose change may change this catalog."""
    skipped: tuple[Skipped, ...] = ()
    wrapping: bool = False
    """One server given on the command line, whose tools keep their names."""
    trust: Literal["named", "user", "trusted_workspace", "command_line"] = "named"
    ancestry: str = ""
    """What every child process gets as `MCP_DURABLE_ANCESTORS`: the catalogs served here and above."""

    @cached_property
    def whereabouts(self) -> JsonObject:
        """What a checkpoint keeps of it."""
        trust = "command_line" if self.wrapping else self.trust
        return {"catalog": [str(path) for path in self.named_files], "cwd": str(self.workspace), "trust": trust}
