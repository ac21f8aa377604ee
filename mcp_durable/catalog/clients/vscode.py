"""VS Code. Its older files have the servers under `mcp.servers`. Only the editor can resolve an `${input:…}`."""

from mcp_durable.catalog.clients.dialect import Dialect

SECTION = "servers"
DIALECT = Dialect(
    name="vscode",
    syntax="editor",
    user_files=lambda user: [user.applications / "Code/User/mcp.json"],
    project_files=(".vscode/mcp.json",),
    writes_stdio_type=True,
)
