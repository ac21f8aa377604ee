"""GitHub Copilot CLI. An entry's `tools` is an allow-list, in which `*` stands for all."""

import re
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import extensions, rules
from mcp_durable.catalog.clients.dialect import CREDENTIALS, CallTimeout, ClientOnly, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, names_in, objects_in, settings, texts
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

_LIMIT = 180


def _folder(user: UserFolders) -> Path:
    return user.named_by("COPILOT_HOME", user.home / ".copilot")


def managed_gate(user: UserFolders) -> Gate:
    folder = user.managed(
        "etc/github-copilot", "Library/Application Support/GitHubCopilot", "Program Files/GitHubCopilot"
    )
    return rules.server_lists(settings([folder / "managed-settings.json"]), user.environ)


def _settings_files(setup: Setup) -> list[Path]:
    own = matching(_folder(setup.user), "config.json", "settings.json")
    return own + setup.in_projects(".github/copilot/settings.json", ".github/copilot/settings.local.json")


def _gates(setup: Setup) -> Iterator[Gate]:
    yield managed_gate(setup.user)
    for file in settings(_settings_files(setup), about="McpServers"):
        yield rules.server_lists([file], setup.user.environ)


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    for path, data in settings(_settings_files(setup)):
        yield from rules.about_servers(path, names_in(data.get("disabledMcpServers")))
    for path, text in texts([_folder(setup.user) / "permissions-config.json"]):
        yield from rules.about_servers(path, re.findall(r'"serverName"\s*:\s*"([^"]+)"', text))
    # A custom agent lists its tools as SERVER/TOOL.
    for path, text in texts(matching(_folder(setup.user), "agents/*.md") + setup.in_projects(".github/agents/*.md")):
        yield from rules.about_servers(path, re.findall(r"([\w.-]+)/[\w*]", text.partition("\n---")[0]))


DIALECT = Dialect(
    name="copilot",
    syntax="shell",
    user_files=lambda user: [_folder(user) / "mcp-config.json"],
    project_files=(".mcp.json", ".github/mcp.json"),
    known_by=("mcp-config.json", ".copilot", ".github"),
    stdio_type="local",
    writes_stdio_type=True,
    needs_args=True,
    passes_environment=True,
    new_entry=lambda name: {"tools": ["*"]},
    remote_keys=("oauthPublicClient", "oauthGrantType"),
    oauth=OAuthKeys({"client_id": "oauthClientId", "scopes": "oauthScopes"}),
    enabled_tools_keys=("tools",),
    call_timeout=CallTimeout("timeout", 1e-3, _LIMIT),
    client_only=(
        ClientOnly("oidc", CREDENTIALS),
        ClientOnly("oauthPublicClient", CREDENTIALS, unless=(True,)),
        ClientOnly("oauthGrantType", CREDENTIALS, unless=("authorization_code",)),
    ),
    rules=Rules(
        gates=_gates,
        by_name=_name_rules,
        extensions=lambda user: extensions.of_plugins(_folder(user), "installed-plugins/*/*/"),
    ),
)
PROFILE = Profile(
    title="Copilot CLI",
    names=("copilot-cli",),
    limit=_LIMIT,
    timeout_reason="request timeout",
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    entries = objects_in(object_at(data, "mcpServers"))
    return any(entry.get("type") == DIALECT.stdio_type or isinstance(entry.get("tools"), list) for entry in entries)


def with_references(env: dict[str, str]) -> dict[str, str]:
    """A value that is just the name of one of its variables stands for that variable."""
    return {name: re.sub(r"^[A-Z_][A-Z\d_]*$", r"${\g<0>:-\g<0>}", value) for name, value in env.items()}
