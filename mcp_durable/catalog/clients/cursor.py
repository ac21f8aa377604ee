"""Cursor. Its entries have no `type`, and a `command` may be a whole command line."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.profiles import Profile

DIALECT = Dialect(
    name="cursor",
    syntax="editor",
    user_files=lambda user: [user.home / ".cursor/mcp.json"],
    project_files=(".cursor/mcp.json",),
    known_by=(".cursor",),
)
# The shortest limit that is reported of it.
PROFILE = Profile(title="Cursor", names=("cursor",), limit=30)
