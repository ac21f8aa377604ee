"""Claude Code. Beside the user's servers, its file has servers for each project, and those switched off there."""

import os
from pathlib import Path

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, names_in
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import NEVER, Profile

DIALECT = Dialect(
    name="claude-code",
    syntax="braces",
    user_files=lambda user: [user.named_by("CLAUDE_CONFIG_DIR", user.home) / ".claude.json"],
    project_files=(".mcp.json",),
    known_by=(".claude.json", ".mcp.json"),
    writes_stdio_type=True,
    call_timeout=CallTimeout("timeout", 1e-3, least=1),
)
# It would give up in silence after 30 minutes with no progress, which our heartbeats prevent.
PROFILE = Profile(
    title="Claude Code",
    names=("claude-code",),
    limit=NEVER,
    timeout_reason="*Request timed out*",
    stop_reason="AbortError*",
    ends_servers_by_sigint=True,
    shows_only_structured=True,
    shows_links=True,
    tasks_only_on_request=True,
)


def has_marks(data: JsonObject) -> bool:
    return "projects" in data or "numStartups" in data


def project_sections(data: JsonObject) -> list[tuple[str, ...]]:
    projects = object_at(data, "projects")
    return [("projects", name, "mcpServers") for name in projects if object_at(projects, name, "mcpServers")]


def project_of(data: JsonObject, workspace: Path) -> str | None:
    """It files a directory under its own path, or under its repository's."""
    projects = object_at(data, "projects")
    if not projects:
        return None
    here = Path(os.path.realpath(workspace))
    repository = next((each for each in (here, *here.parents) if os.path.exists(each / ".git")), here)
    by_path = {Path(os.path.realpath(name)): name for name in projects if "\0" not in name}
    return by_path.get(here) or by_path.get(repository)


def disabled_servers(project: JsonObject) -> list[str]:
    return names_in(project.get("disabledMcpServers"))
