"""Windsurf."""

from mcp_durable.catalog.clients.dialect import Dialect

DIALECT = Dialect(
    name="windsurf",
    syntax="editor",
    user_files=lambda user: [user.home / ".codeium/windsurf/mcp_config.json"],
    known_by=("windsurf",),
    url_key="serverUrl",
    disabled_tools_keys=("disabledTools",),
)
