"""Windsurf."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="windsurf",
    syntax="editor",
    user_files=lambda user: [user.home / ".codeium/windsurf/mcp_config.json"],
    known_by=("windsurf",),
    url_key="serverUrl",
    disabled_tools_keys=("disabledTools",),
)
# Nothing reliable is known of how it gives up, so it gets the general rules.
PROFILE = Profile(title="Windsurf", names=("windsurf",))
