"""Claude Desktop. It expands no variables, so `${X}` in an argument is meant for the server."""

from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog.clients import extensions
from mcp_durable.catalog.clients.dialect import Dialect, Rules
from mcp_durable.catalog.clients.extensions import Brought
from mcp_durable.catalog.clients.setup import UserFolders, matching
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import Profile


def _folders(user: UserFolders) -> list[Path]:
    return [each / "Claude" for each in (*user.of_package("Claude"), user.applications)]


def _extensions(user: UserFolders) -> Iterator[Brought]:
    files = [path for folder in _folders(user) for path in matching(folder, "Claude Extensions/*/manifest.json")]
    for path, manifest in extensions.manifests(files):
        yield Brought(str(manifest.get("name", path.parent.name)), path)


DIALECT = Dialect(
    name="claude-desktop",
    syntax="none",
    user_files=lambda user: [folder / "claude_desktop_config.json" for folder in _folders(user)],
    known_by=("claude_desktop_config.json",),
    rules=Rules(extensions=_extensions),
)
# Newer builds wait 240 s. Some are reported to say nothing of a timeout, and none to pass Stop on.
PROFILE = Profile(title="Claude Desktop", names=("claude-ai", "claude-desktop", "local-agent-mode"), limit=60)


def has_marks(data: JsonObject) -> bool:
    return "globalShortcut" in data or "preferences" in data
