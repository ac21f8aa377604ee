"""Cursor, by logs that its users have published. They show the TypeScript SDK.

No report says what its Stop sends, so the replay takes the harder case, and sends nothing.
"""

from tests.clients import rows
from tests.clients.replayed.replay import BY_OPTION
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class Cursor(TypeScriptSdkReplay):
    name = "Cursor"
    shortened_by = BY_OPTION
    expected = rows.USUAL | rows.TIMEOUTS | rows.SILENT_STOP

    install_name = "cursor"
    file = ".cursor/mcp.json"

    client_name = "cursor-vscode"
    capabilities = {"roots": {"listChanged": False}}
