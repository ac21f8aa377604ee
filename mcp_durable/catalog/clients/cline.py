"""Cline. An entry is flat or under `transport`, and a URL with no `type` means SSE."""

from pathlib import Path

from mcp_durable.catalog.clients.dialect import CallTimeout, ClientOnly, Dialect, OAuthKeys
from mcp_durable.catalog.clients.setup import UserFolders
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

_LIMIT = 60


def _user_files(user: UserFolders) -> list[Path]:
    """It has copied the servers out of the editor's storage, and left the old file there."""
    data = user.named_by("CLINE_DATA_DIR", user.named_by("CLINE_DIR", user.home / ".cline") / "data")
    return [
        user.named_by("CLINE_MCP_SETTINGS_PATH", data / "settings/cline_mcp_settings.json"),
        user.applications / "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    ]


DIALECT = Dialect(
    name="cline",
    syntax="editor",
    user_files=_user_files,
    known_by=("cline_mcp_settings.json",),
    writes_stdio_type=True,
    http_type="streamableHttp",
    untyped_url="sse",
    oauth=OAuthKeys(
        {"client_id": "oauthClient.clientId", "client_secret": "oauthClient.clientSecret"}, holds_state=True
    ),
    approved_tools_keys=("autoApprove", "alwaysAllow"),
    call_timeout=CallTimeout("timeout", 1, _LIMIT),
    direct_only=(ClientOnly("remoteConfigured", "an organization manages it, and knows it by its URL"),),
)
# The extension reports its timeouts. The command-line client, under the same name, says nothing.
PROFILE = Profile(title="Cline", names=("cline",), limit=_LIMIT, tasks_only_on_request=True)


def flat(entry: JsonObject) -> JsonObject:
    return entry | object_at(entry, "transport")


def has_marks(data: JsonObject) -> bool:
    entries = map(object_at, object_at(data, "mcpServers").values())
    return any(flat(entry).get("type") == DIALECT.http_type for entry in entries)
