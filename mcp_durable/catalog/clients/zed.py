"""Zed. Its older entries have an object as their `command`, and an extension's entry has none."""

from pathlib import Path

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, UserFolders
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import Profile

SECTION = "context_servers"


def _user_files(user: UserFolders) -> list[Path]:
    if user.platform == "darwin":
        return [user.home / ".config/zed/settings.json"]
    if user.platform == "win32":
        return [user.applications / "Zed/settings.json"]
    return [user.xdg / "zed/settings.json"]


DIALECT = Dialect(
    name="zed",
    syntax="none",
    user_files=_user_files,
    project_files=(".zed/settings.json",),
    call_timeout=CallTimeout("timeout", 1, file_wide=("context_server_timeout",), most=600),
)
# It says nothing of a timeout. Its agent may say nothing of Stop either, but a cancel with no reason is always that.
PROFILE = Profile(title="Zed", names=("zed",), limit=60, stop_reason="", tasks_only_on_request=True)


def with_plain_command(entry: JsonObject) -> JsonObject:
    if not isinstance(command := entry.get("command"), dict):
        return entry
    return entry | {"command": command.get("path"), "args": command.get("args"), "env": command.get("env")}


def is_from_extension(entry: JsonObject) -> bool:
    return "settings" in entry or entry.get("source") == "extension"
