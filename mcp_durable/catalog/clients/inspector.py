"""The MCP Inspector."""

from mcp_durable.catalog.clients.dialect import Dialect

DIALECT = Dialect(
    name="inspector",
    syntax="none",
    user_files=lambda user: [user.home / ".mcp-inspector/mcp.json"],
    known_by=(".mcp-inspector",),
    writes_stdio_type=True,
    http_type="streamable-http",
    startup_timeout_keys=(("connectionTimeout", 1e-3),),
)
