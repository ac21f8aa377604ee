"""Cline. An entry is flat or under `transport`, and a URL with no `type` means SSE."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.jsontext import JsonObject, object_at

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
)


def flat(entry: JsonObject) -> JsonObject:
    return entry | object_at(entry, "transport")


def has_marks(data: JsonObject) -> bool:
    entries = map(object_at, object_at(data, "mcpServers").values())
    return any(flat(entry).get("type") == DIALECT.http_type for entry in entries)
