"""Cursor. Its entries have no `type`, and a `command` may be a whole command line."""

import re
from collections.abc import Iterator

from mcp_durable.catalog.clients import editor_state, extensions, rules
from mcp_durable.catalog.clients.dialect import Dialect, OAuthKeys, Rules
from mcp_durable.catalog.clients.rules import NameRule
from mcp_durable.catalog.clients.setup import Setup, matching, names_in, settings, texts
from mcp_durable.core.profiles import Profile

_SWITCHES = ("cursor/disabledMcpServers", "cursor/disabledGlobalMcpServers")


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    """Its permissions name a tool as SERVER:TOOL. A project's server has the project's name before its own."""
    folder = setup.user.home / ".cursor"
    files = [folder / "permissions.json", folder / "cli-config.json"]
    for path, data in settings(files + setup.in_projects(".cursor/permissions.json", ".cursor/cli.json")):
        patterns = names_in(data.get("mcpAllowlist")) + re.findall(r"Mcp\(([^)]*)\)", str(data.get("permissions")))
        yield from (NameRule(path, each if ":" in each else f"{each}:*") for each in patterns)
    for path, text in texts(matching(folder, "projects/*/mcp-disabled.json")):
        yield from rules.about_servers(path, re.findall(r'"([^"]+)"', text))
    projects = "|".join(re.escape(each.name) for each in setup.projects)
    server_id = rf'"(?:user|project-\d+-(?:{projects}))-([^":]+)'
    yield from editor_state.switched_servers(setup.user.applications / "Cursor/User", _SWITCHES, server_id)


DIALECT = Dialect(
    name="cursor",
    syntax="editor",
    user_files=lambda user: [user.home / ".cursor/mcp.json"],
    project_files=(".cursor/mcp.json",),
    known_by=(".cursor",),
    oauth=OAuthKeys({"client_id": "auth.CLIENT_ID", "client_secret": "auth.CLIENT_SECRET", "scopes": "auth.scopes"}),
    rules=Rules(
        by_name=_name_rules,
        extensions=lambda user: extensions.of_plugins(user.home / ".cursor/plugins", "cache/*/*/*/", "local/*/"),
    ),
)
# The shortest limit that is reported of it.
PROFILE = Profile(title="Cursor", names=("cursor",), limit=30)
