"""Claude Desktop. It expands no variables, so `${X}` in an argument is meant for the server."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.jsontext import JsonObject

DIALECT = Dialect(
    name="claude-desktop",
    syntax="none",
    user_files=lambda user: [user.applications / "Claude/claude_desktop_config.json"],
    known_by=("claude_desktop_config.json",),
)


def has_marks(data: JsonObject) -> bool:
    return "globalShortcut" in data or "preferences" in data
