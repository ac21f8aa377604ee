"""Claude Desktop. It expands no variables, so `${X}` in an argument is meant for the server."""

from collections.abc import Iterator

from mcp_durable.catalog.clients import extensions
from mcp_durable.catalog.clients.dialect import Dialect, Rules
from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.setup import UserFolders, matching
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import Profile


def _extensions(user: UserFolders) -> Iterator[Brought]:
    for path, manifest in extensions.manifests(matching(user.applications, "Claude/Claude Extensions/*/manifest.json")):
        yield Brought(str(manifest.get("name", path.parent.name)), path)


DIALECT = Dialect(
    name="claude-desktop",
    syntax="none",
    user_files=lambda user: [user.applications / "Claude/claude_desktop_config.json"],
    known_by=("claude_desktop_config.json",),
    rules=Rules(extensions=_extensions),
)
# Newer builds wait 240 s. Some are reported to say nothing of a timeout, and none to pass Stop on.
PROFILE = Profile(title="Claude Desktop", names=("claude-ai", "claude-desktop", "local-agent-mode"), limit=60)


def has_marks(data: JsonObject) -> bool:
    return "globalShortcut" in data or "preferences" in data
