"""Claude Desktop, by logs and reports that its users have published. Its Stop does not reach a server."""

from tests.clients import rows
from tests.clients.driver import PATIENCE
from tests.clients.replayed.replay import BY_OPTION
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class ClaudeDesktop(TypeScriptSdkReplay):
    name = "Claude Desktop"
    shortened_by = BY_OPTION
    expected = rows.USUAL | rows.TIMEOUTS | rows.SILENT_STOP

    install_name = "claude-desktop"
    file = ".config/Claude/claude_desktop_config.json"

    client_name = "claude-ai"
    timeout_reason = "Error: MCP error -32001: Request timed out"

    def end_server(self):
        self.connection.close()
        assert self.server_exits(within=PATIENCE), "The server outlived its input."
