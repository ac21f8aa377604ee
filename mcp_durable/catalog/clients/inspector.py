"""The MCP Inspector."""

from mcp_durable.catalog.clients.dialect import CallTimeout, Dialect, OAuthKeys
from mcp_durable.core.profiles import Profile

_LIMIT = 60
DIALECT = Dialect(
    name="inspector",
    syntax="none",
    user_files=lambda user: [user.home / ".mcp-inspector/mcp.json"],
    known_by=(".mcp-inspector",),
    writes_stdio_type=True,
    http_type="streamable-http",
    oauth=OAuthKeys(scopes_are_text=True),
    startup_timeout_keys=(("connectionTimeout", 1e-3),),
    call_timeout=CallTimeout("requestTimeout", 1e-3, _LIMIT),
)
PROFILE = Profile(
    title="MCP Inspector",
    names=("inspector",),
    limit=_LIMIT,
    timeout_reason="*Request timed out*",
    stop_reason="Tool call cancelled by user",
    tasks_only_on_request=True,
)
