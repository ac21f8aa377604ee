"""A catalog once it is read: no dialect and no variable is left in it.

An entry holds all that is needed to reach its server, the environment and folder that it was loaded with included.
It answers three questions about that server: which one it is (`identity`), where its calls go (`target`), and on
whose authority (`credential`).
"""

import os
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from mcp_durable.catalog import credentials, forwarded, targets
from mcp_durable.catalog.proxies import ANCESTORS
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import environments, programs
from mcp_durable.platform.repositories import repository_of

_OURS_TO_PASS = ("MCP_DURABLE_HOME", "MCP_DURABLE_CONFIG")  # our other variables may hold tokens

SAME_CREDENTIAL = "MCP_DURABLE_SAME_CREDENTIAL"
"""Set by a command that has checked a wrapped server's secrets one by one: the digest that they had in its editor."""

Stamp = tuple[int, ...] | None


def stamp_of(path: str) -> Stamp:
    """Changes when the file is written, replaced, removed or made unreadable."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True)
class ServerEntry:
    """How to reach one upstream. Fields that may hold secrets stay out of its `repr`."""

    name: str
    identity: str
    """The same for every worker that means this server: its catalog as named and its name, or its command line."""
    transport: Literal["stdio", "http", "sse"]
    """`http` is Streamable HTTP, falling back to SSE where the server speaks only that."""
    command: tuple[str, ...] = field(default=(), repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    inherit_env: bool = False
    cwd: str | None = None
    url: str = field(default="", repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    around_principal: dict[str, list[str]] = field(default_factory=dict, repr=False)
    """For each header that carries `${principal}`: the text before, between and after."""
    oauth: JsonObject | None = field(default_factory=dict, repr=False)
    """Any of `oauth.KEYS`. `None` turns OAuth off."""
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
    resolved_identity: str = field(default="", compare=False)
    """`identity` with the catalog's links followed, as journals of formats 1 and 2 have it."""
    environ: Mapping[str, str] = field(default_factory=environments.current, repr=False)
    """The proxy's own environment when the entry was loaded."""
    folder: str = field(default_factory=os.getcwd)
    """Where its process starts: the real path of `cwd`, or else of the workspace."""

    @property
    def network(self) -> dict[str, str]:
        """The variables by which a remote server is reached."""
        return forwarded.network_in(self.environ, self.folder)

    @cached_property
    def blanked(self) -> tuple[str, ...]:
        """What to blank out of its server's own words: its secrets, and the short ones too."""
        variables = self.environment() if self.command else self.headers
        return (*self.secrets, *credentials.short_ones(self.command, variables, self.url))

    def environment(self, ancestry: str = "") -> MutableMapping[str, str]:
        """All the variables that its process gets. An envelope token is never among them."""
        variables = environments.merged(self._inherited(), self.env)
        variables.pop("MCP_DURABLE_ENVELOPE", None)
        if ancestry:
            variables[ANCESTORS] = ancestry
        return variables

    def start_environment(self, ancestry: str = "") -> Mapping[str, str]:
        """The same, with a longer `PATH` where that is what its program needs to be found."""
        return programs.within_reach(self.command[0], self.environment(ancestry), self.folder)

    def _inherited(self) -> dict[str, str]:
        withheld = set(map(environments.key, self.environ.get(forwarded.WITHHELD, "").split(",")))

        def is_passed(key: str) -> bool:
            if key in environments.ALWAYS_PASSED:
                return True
            is_ours_alone = key.startswith("MCP_DURABLE_") and key not in _OURS_TO_PASS
            return self.inherit_env and not is_ours_alone and key not in withheld

        return {name: value for name, value in self.environ.items() if is_passed(environments.key(name))}

    @cached_property
    def _separated(self) -> tuple[JsonObject, list[tuple[str, str]]]:
        """Where its calls go, and the credentials that were taken out of that."""
        separator = targets.Separator()
        if self.transport == "stdio":
            given = environments.by_key(self.environment() if self.inherit_env else self.env)
            lasting = targets.lasting_variables(given, self.environ, inherits=self.inherit_env)
            target = {"command": separator.command(self.command), "env": separator.named(lasting)}
            return {**target, "folder": self.folder}, separator.credentials
        headers = {name.lower(): value for name, value in self.headers.items()}
        remote = {"url": separator.text("url", self.url), "headers": separator.named(headers)}
        client = [
            (name, value)
            for name, value in sorted((self.oauth or {}).items())
            if name in ("client_id", "client_secret")
        ]
        return remote, [*separator.credentials, *client]

    def target(self, key: bytes) -> str:
        """Changes with whatever decides who receives a call. A new credential, login or window leaves it alone."""
        return jsontext.digest(["target", self._separated[0]], key)

    def target_in_repository(self, key: bytes) -> str:
        """Like `target`, but equal from every folder of a repository, unless the entry names something in its own."""
        if self.transport != "stdio" or self.cwd or self._names_a_relative_path():
            return self.target(key)
        return jsontext.digest(["target", {**self._separated[0], "folder": str(repository_of(Path(self.folder)))}], key)

    def _names_a_relative_path(self) -> bool:
        program, *words = self.command
        words += [] if programs.is_bare(program) else [program]
        words += [word.partition("=")[2] for word in words]
        words += self.env.values()
        return any(word and not os.path.isabs(word) and os.path.lexists(Path(self.folder, word)) for word in words)

    def credential(self, key: bytes) -> str:
        """Changes with the credentials that `target` leaves out, and with nothing else."""
        return self.environ.get(SAME_CREDENTIAL) or jsontext.digest(["credential", self._separated[1]], key)

    def format_2_digest(self, key: bytes) -> str:
        """What journals of formats 1 and 2 hold in place of those two. It must never change."""
        return jsontext.digest([self.command, self.env, self.cwd, self.url, self.headers], key)

    def headers_for(self, principal: str) -> dict[str, str]:
        return self.headers | {name: principal.join(parts) for name, parts in self.around_principal.items()}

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
    stamps: Mapping[str, Stamp] = field(default_factory=dict, compare=False)
    """Of those that decide what is served, each from just before it was read."""
    skipped: tuple[Skipped, ...] = ()
    awaiting_restart: tuple[str, ...] = ()
    """The settings that were edited, and are here as its worker started with them."""
    wrapping: bool = False
    """One server given on the command line, whose tools keep their names."""
    trust: Literal["named", "user", "trusted_workspace", "command_line"] = "named"
    ancestry: str = ""
    """What every child process gets as `MCP_DURABLE_ANCESTORS`: the catalogs served here and above."""
    environ: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """What it was loaded with. A worker's own environment is not its launchers'."""
