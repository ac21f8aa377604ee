"""Gemini CLI. Lists outside the entries allow or exclude servers by name."""

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, names_in
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="gemini",
    syntax="shell",
    user_files=lambda user: [user.home / ".gemini/settings.json"],
    project_files=(".gemini/settings.json",),
    known_by=(".gemini",),
    url_key="httpUrl",
    enabled_tools_keys=("includeTools",),
    disabled_tools_keys=("excludeTools",),
    call_timeout=CallTimeout("timeout", 1e-3),
)
PROFILE = Profile(
    title="Gemini CLI",
    names=("gemini-cli",),
    limit=600,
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
