"""Claude Desktop. It expands no variables, so `${X}` in an argument is meant for the server."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="claude-desktop",
    syntax="none",
    user_files=lambda user: [user.applications / "Claude/claude_desktop_config.json"],
    known_by=("claude_desktop_config.json",),
)
# Newer builds wait 240 s. Some are reported to say nothing of a timeout, and none to pass Stop on.
PROFILE = Profile(title="Claude Desktop", names=("claude-ai", "claude-desktop", "local-agent-mode"), limit=60)


def has_marks(data: JsonObject) -> bool:
    return "globalShortcut" in data or "preferences" in data
