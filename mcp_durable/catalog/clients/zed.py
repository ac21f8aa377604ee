"""Zed. Its older entries have an object as their `command`, and an extension's entry has none."""

from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import rules
from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, objects_in, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

SECTION = "context_servers"
_LIMIT = 60


def _user_files(user: UserFolders) -> list[Path]:
    if user.platform == "darwin":
        return [user.home / ".config/zed/settings.json"]
    if user.platform == "win32":
        return [user.applications / "Zed/settings.json"]
    return [user.xdg / "zed/settings.json"]


def _profiles(data: JsonObject) -> list[JsonObject]:
    """Each of its agent's profiles switches tools on and off."""
    return objects_in(object_at(data, "agent", "profiles"))


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    for path, data in settings([*_user_files(setup.user), setup.file, *setup.in_projects(".zed/settings.json")]):
        yield from rules.about_servers(path, (name for each in _profiles(data) for name in object_at(each, SECTION)))
        permissions = object_at(data, "agent", "tool_permissions", "tools")
        yield from (NameRule(path, tool.removeprefix("mcp:")) for tool in permissions if tool.startswith("mcp:"))


def _tool_switches(data: JsonObject, server: str, tool: str) -> Iterator[tuple[JsonObject, str, object]]:
    for profile in _profiles(data):
        table = object_at(profile, SECTION, server, "tools")
        is_allow_list = True in table.values() and not profile.get("enable_all_context_servers")
        yield table, tool, is_allow_list or None


DIALECT = Dialect(
    name="zed",
    syntax="none",
    user_files=_user_files,
    project_files=(".zed/settings.json",),
    passes_environment=True,
    oauth=OAuthKeys({key: f"oauth.{key}" for key in ("client_id", "client_secret")}),
    call_timeout=CallTimeout("timeout", 1, _LIMIT, file_wide=("context_server_timeout",), most=600),
    rules=Rules(by_name=_name_rules, tool_switches=_tool_switches),
)
# It says nothing of a timeout. Its agent may say nothing of Stop either, but a cancel with no reason is always that.
PROFILE = Profile(title="Zed", names=("zed",), limit=_LIMIT, stop_reason="", tasks_only_on_request=True)


def with_plain_command(entry: JsonObject) -> JsonObject:
    if not isinstance(command := entry.get("command"), dict):
        return entry
    return entry | {"command": command.get("path"), "args": command.get("args"), "env": command.get("env")}


def is_from_extension(entry: JsonObject) -> bool:
    return "settings" in entry or entry.get("source") == "extension"
