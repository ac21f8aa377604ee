"""Cline. An entry is flat or under `transport`, and a URL with no `type` means SSE."""

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="cline",
    syntax="editor",
    user_files=lambda user: [
        user.applications / "Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        user.home / ".cline/data/settings/cline_mcp_settings.json",
    ],
    known_by=("cline_mcp_settings.json",),
    writes_stdio_type=True,
    http_type="streamableHttp",
    untyped_url="sse",
    call_timeout=CallTimeout("timeout", 1),
)
# The extension reports its timeouts. The command-line client, under the same name, says nothing.
PROFILE = Profile(title="Cline", names=("cline",), limit=60, tasks_only_on_request=True)


def flat(entry: JsonObject) -> JsonObject:
    return entry | object_at(entry, "transport")


def has_marks(data: JsonObject) -> bool:
    entries = map(object_at, object_at(data, "mcpServers").values())
    return any(flat(entry).get("type") == DIALECT.http_type for entry in entries)
