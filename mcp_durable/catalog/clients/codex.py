"""Codex. Its file is TOML and expands no variables; an entry names the variables that it wants instead.

It rejects its whole file if an entry with a command has a key of a remote one, or the other way round.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_durable.catalog.clients import extensions, rules
from mcp_durable.catalog.clients.dialect import CREDENTIALS, CallTimeout, ClientOnly, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import Gate, NameRule, Server
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

SECTION = "mcp_servers"
_LIMIT = 300
_ELSEWHERE = "the client starts it in another environment"


def _folder(user: UserFolders) -> Path:
    return user.named_by("CODEX_HOME", user.home / ".codex")


def _managed_folder(user: UserFolders) -> Path:
    return user.managed("etc/codex", "etc/codex", "ProgramData/OpenAI/Codex")


@dataclass(frozen=True)
class _Requirements:
    """An administrator's list of the servers that may run, each with its program or its URL."""

    source: str
    servers: JsonObject

    def admits(self, server: Server) -> bool:
        """A pattern for the arguments or for the URL is taken to match."""
        identity = object_at(self.servers, server.name, "identity")
        if server.url:
            return identity.get("url") == server.url or isinstance(identity.get("url"), dict)
        return server.command[0] in (identity.get("command"), object_at(identity, "command").get("executable"))

    singles_out = admits


def _gates(setup: Setup) -> Iterator[Gate]:
    for path, data in settings([_managed_folder(setup.user) / "requirements.toml"]):
        if SECTION in data:
            yield _Requirements(f'"{SECTION}" in {path}', object_at(data, SECTION))


def _layers(user: UserFolders) -> list[Path]:
    """Profiles, roles and an administrator's settings, which may each change an entry of the user's."""
    managed = matching(_managed_folder(user), "config.toml", "managed_config.toml")
    return managed + matching(_folder(user), "*.config.toml", "agents/*.toml")


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    """Its hooks match tools by name."""
    own = matching(_folder(setup.user), "config.toml", "hooks.json")
    return rules.qualified_names_in(
        [*own, *_layers(setup.user), *setup.in_projects(".codex/config.toml", ".codex/hooks.json")]
    )


DIALECT = Dialect(
    name="codex",
    syntax="none",
    user_files=lambda user: [_folder(user) / "config.toml"],
    project_files=(".codex/config.toml",),
    env_names_key="env_vars",
    remote_keys=("http_headers", "env_http_headers", "bearer_token_env_var", "http_headers_helper"),
    oauth=OAuthKeys(
        paths={key: f"oauth.{key}" for key in ("client_id", "client_secret", "callback_port")}
        | {"redirect_uri": "oauth.callback_url", "scopes": "scopes", "resource": "oauth_resource"},
        file_wide={"callback_port": "mcp_oauth_callback_port", "redirect_uri": "mcp_oauth_callback_url"},
    ),
    enabled_tools_keys=("enabled_tools",),
    disabled_tools_keys=("disabled_tools",),
    startup_timeout_keys=(("startup_timeout_ms", 1e-3), ("startup_timeout_sec", 1)),
    call_timeout=CallTimeout("tool_timeout_sec", 1, _LIMIT),
    client_only=(
        ClientOnly("http_headers_helper", CREDENTIALS),
        ClientOnly("environment_id", _ELSEWHERE, unless=("local",)),
        ClientOnly("experimental_environment", _ELSEWHERE, unless=("local",)),
    ),
    rules=Rules(
        _gates,
        _name_rules,
        projects=lambda data: object_at(data, "projects"),
        joins_entries=True,
        layers=_layers,
        extensions=lambda user: extensions.of_plugins(_folder(user), "plugins/cache/*/*/*/"),
    ),
)
# It says the same for a timeout as for Stop, or in some builds nothing.
PROFILE = Profile(title="Codex", names=("codex",), limit=_LIMIT, shows_only_structured=True, tasks_only_on_request=True)


def variable_names(items: Any) -> Any:
    """An item of `env_vars` is a name, or an object that has one."""
    return [object_at(item).get("name", item) for item in items] if isinstance(items, list) else items


def add_header(entry: JsonObject, name: str, template: str, literal: str) -> None:
    """Where `template` reads a variable, Codex says so with a key of its own. Otherwise the header is `literal`."""
    if bearer := re.fullmatch(r"Bearer \$\{(\w+)\}", template):
        entry["bearer_token_env_var"] = bearer[1]
    elif variable := re.fullmatch(r"\$\{(\w+):-\}", template):
        entry.setdefault("env_http_headers", {})[name] = variable[1]
    else:
        entry.setdefault("http_headers", {})[name] = literal
