"""Goose. Its file is YAML, and it calls its servers extensions, as it does the tools that are built into it.

It expands variables only in a URL and in headers, and only those that the entry names: in `envs`, or in `env_keys` for
the ones that its keyring or its environment holds.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcp_durable.catalog.clients.dialect import CREDENTIALS, CallTimeout, ClientOnly, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import DirectOnly, Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, names_in, objects_in, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

SECTION = "extensions"
BUILT_IN = ("builtin", "platform", "frontend", "inline_python")
_LIMIT = 300
_ALLOW_LIST = "GOOSE_ALLOWLIST"
_VARIABLE = re.compile(r"\$\{\s*(\w+)\s*\}|\$(\w+)|\$\{")


def _folder(user: UserFolders) -> Path:
    if root := user.environ.get("GOOSE_PATH_ROOT"):
        return Path(root, "config")
    return user.applications / "Block/goose/config" if user.platform == "win32" else user.xdg / "goose"


def _gates(setup: Setup) -> list[Gate]:
    """It can fetch a list of allowed commands from an address. Ours is taken to be missing from it."""
    places = (setup.user.environ, *(data for _, data in settings([setup.file], about=_ALLOW_LIST)))
    if any(each.get(_ALLOW_LIST) for each in places):
        return [DirectOnly(f"the list of commands at {_ALLOW_LIST}")]
    return []


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    for path, data in settings([_folder(setup.user) / "permission.yaml", setup.file.with_name("permission.yaml")]):
        yield from (NameRule(path, tool) for tools in object_at(data, "user").values() for tool in names_in(tools))


DIALECT = Dialect(
    name="goose",
    syntax="none",
    user_files=lambda user: [_folder(user) / "config.yaml"],
    writes_stdio_type=True,
    command_key="cmd",
    needs_args=True,
    env_key="envs",
    env_names_key="env_keys",
    passes_environment=True,
    new_entry=lambda name: {"enabled": True, "name": name, "description": "Servers behind mcp-durable"},
    http_type="streamable_http",
    url_key="uri",
    oauth=OAuthKeys({"client_id": "client_id", "scopes": "scopes"}),
    enabled_tools_keys=("available_tools",),
    call_timeout=CallTimeout("timeout", 1, _LIMIT),
    client_only=(
        ClientOnly("client_secret_key", CREDENTIALS),
        ClientOnly("socket", "only the client reaches it through a socket"),
    ),
    direct_only=(
        ClientOnly(
            "type", "Goose no longer starts an SSE server, and would start a wrapped one", ("stdio", "streamable_http")
        ),
    ),
    rules=Rules(gates=_gates, by_name=_name_rules),
)
PROFILE = Profile(
    title="Goose",
    names=("goose",),
    limit=_LIMIT,
    timeout_reason="timed out",
    stop_reason="operation cancelled",
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    """Gemini CLI has `extensions` too."""
    return any({"type", "cmd", "uri"} & entry.keys() for entry in objects_in(object_at(data, SECTION)))


def flat(entry: JsonObject) -> JsonObject:
    """To Goose an empty allow-list allows every tool."""
    common = {key: value for key, value in entry.items() if (key, value) != ("available_tools", [])}
    if "cmd" in common:
        common["command"] = common.pop("cmd")
    return common


def template(text: str, entry: JsonObject, values: Mapping[str, str]) -> str:
    """A URL or a header in our syntax. Variables that are not among these `values` stay references."""
    named = {*object_at(entry, "envs"), *names_in(entry.get("env_keys"))}

    def ours(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name in named and name not in values:
            return f"${{{name}}}"
        return values.get(name, found[0]).replace("${", "$${")

    return _VARIABLE.sub(ours, text)
