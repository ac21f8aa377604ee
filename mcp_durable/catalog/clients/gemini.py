"""Gemini CLI. Lists outside the entries allow or exclude servers by name, and its policies match tools by name.

It keeps from a stdio server each variable whose name or value looks secret, and `CERT` in a name is enough.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import extensions, rules
from mcp_durable.catalog.clients.dialect import CREDENTIALS, CallTimeout, ClientOnly, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.rules import Gate, NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, names_in, objects_in, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

_LIMIT = 600
_TOOL_LISTS = ("core", "allowed", "confirmationRequired", "exclude")
_OWN_TOOL = re.compile(
    r"(?:glob|grep_search|search_file_content|list_directory|read_file|read_many_files|run_shell_command|write_file"
    r"|replace|google_web_search|web_fetch|write_todos|save_memory|activate_skill|ask_user|[A-Z]\w+Tool)(?:\(.*)?"
)


def _folder(user: UserFolders) -> Path:
    return user.named_by("GEMINI_CLI_HOME", user.home) / ".gemini"


def _managed_folder(user: UserFolders) -> Path:
    return user.managed("etc/gemini-cli", "Library/Application Support/GeminiCli", "ProgramData/gemini-cli")


def _layers(user: UserFolders) -> list[Path]:
    system = user.named_by("GEMINI_CLI_SYSTEM_SETTINGS_PATH", _managed_folder(user) / "settings.json")
    return [user.named_by("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", system.with_name("system-defaults.json")), system]


def _settings(setup: Setup) -> Iterator[tuple[Path, JsonObject]]:
    own = [_folder(setup.user) / "settings.json", setup.file, *setup.in_projects(".gemini/settings.json")]
    return settings(_layers(setup.user) + own)


def _is_on(sandbox: object) -> bool:
    """It is a switch, the name of a program, or an object with `enabled`."""
    if isinstance(sandbox, dict):
        return bool(sandbox.get("enabled"))
    return bool(sandbox) and str(sandbox).strip().lower() not in ("0", "false")


def _gates(setup: Setup) -> Iterator[Gate]:
    """Its sandbox holds its servers too, and there the proxy's program or its journal is out of reach."""
    if _is_on(setup.user.environ.get("GEMINI_SANDBOX")):
        yield rules.DirectOnly("the sandbox that GEMINI_SANDBOX turns on")
    for path, data in _settings(setup):
        if _is_on(object_at(data, "tools").get("sandbox")):
            yield rules.DirectOnly(f"the sandbox that {path} turns on")
        allowed = [{"serverName": name} for name in allowed_servers(data)]
        denied = [{"serverName": name} for name in excluded_servers(data)]
        yield rules.ServerLists(f"the list of servers in {path}", allowed or None, denied, {})


def _about_tools(file: Path, names: list[str]) -> Iterator[NameRule]:
    """A name with no server in it matches that tool of any server."""
    for name in names:
        if name.startswith("mcp_") or "__" in name:
            yield NameRule(file, name.removeprefix("mcp_").replace(".*", "*"))
        elif not _OWN_TOOL.fullmatch(name):
            yield NameRule(file, f"*_{name}")


def _policies(places: list[Path]) -> Iterator[NameRule]:
    for path, data in settings(file for place in places for file in (place, *matching(place, "*.toml"))):
        for rule in objects_in(data.get("rule")) + objects_in(data.get("safety_checker")):
            tools = names_in(rule.get("toolName")) or names_in([rule.get("toolName", "*")])
            if "mcpName" in rule:
                yield from (NameRule(path, f"{rule['mcpName']}_{tool}") for tool in tools)
            else:
                yield from _about_tools(path, tools)


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    folder = _folder(setup.user)
    folders = (folder, _managed_folder(setup.user), *folder.glob("extensions/*"))
    policies = [each / "policies" for each in (*folders, *(project / ".gemini" for project in setup.projects))]
    for path, data in _settings(setup):
        tools = [name for key in _TOOL_LISTS for name in names_in(object_at(data, "tools").get(key))]
        hooks = [hook for event in object_at(data, "hooks").values() for hook in objects_in(event)]
        tools += re.findall(r"mcp_[\w.*-]+", str([hook.get("matcher") for hook in hooks]))
        yield from _about_tools(path, tools + names_in(data.get("excludeTools")))
        named = names_in(data.get("policyPaths")) + names_in(data.get("adminPolicyPaths"))
        policies += [Path(re.sub(r"^~(?=/)", lambda _: str(setup.user.home), each)) for each in named]
    for path, data in settings([folder / "mcp-server-enablement.json"]):
        yield from rules.about_servers(path, (name for name in data if not object_at(data, name).get("enabled", True)))
    yield from _policies(policies)


def _extensions(user: UserFolders) -> Iterator[Brought]:
    return extensions.servers_in(matching(_folder(user), "extensions/*/gemini-extension.json"))


DIALECT = Dialect(
    name="gemini",
    syntax="shell",
    user_files=lambda user: [_folder(user) / "settings.json"],
    project_files=(".gemini/settings.json",),
    known_by=(".gemini",),
    url_key="httpUrl",
    remote_keys=("authProviderType",),
    oauth=OAuthKeys(implied={"redirect_uri": "http://localhost/oauth/callback"}, off={"enabled": False}),
    enabled_tools_keys=("includeTools",),
    disabled_tools_keys=("excludeTools",),
    call_timeout=CallTimeout("timeout", 1e-3, _LIMIT),
    client_only=(ClientOnly("authProviderType", CREDENTIALS, unless=("dynamic_discovery",)),),
    rules=Rules(_gates, _name_rules, layers=_layers, extensions=_extensions),
)
PROFILE = Profile(
    title="Gemini CLI",
    names=("gemini-cli",),
    limit=_LIMIT,
    timeout_reason="*Request timed out*",
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    keys = {key for entry in object_at(data, "mcpServers").values() for key in object_at(entry)}
    return bool({"httpUrl", "excludeTools", "includeTools", "trust"} & keys or {"mcp", "ui", "general"} & data.keys())


def allowed_servers(data: JsonObject) -> list[str]:
    """If there are any, no other server is started."""
    return names_in(object_at(data, "mcp").get("allowed")) + names_in(data.get("allowMCPServers"))


def excluded_servers(data: JsonObject) -> list[str]:
    return names_in(object_at(data, "mcp").get("excluded")) + names_in(data.get("excludeMCPServers"))
