"""VS Code. Its older files have the servers under `mcp.servers`. Only the editor can resolve an `${input:…}`."""

from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.core.profiles import NEVER, Profile

SECTION = "servers"
DIALECT = Dialect(
    name="vscode",
    syntax="editor",
    user_files=lambda user: [user.applications / "Code/User/mcp.json"],
    project_files=(".vscode/mcp.json",),
    writes_stdio_type=True,
)
# It makes a task of every call that can be one, and then its Stop reaches no server.
PROFILE = Profile(
    title="VS Code",
    names=("visual-studio-code", "code-oss", "vscodium"),
    limit=NEVER,
    stop_reason="",
    shows_only_structured=True,
)
