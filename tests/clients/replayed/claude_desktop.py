"""Claude Desktop, by logs and reports that its users have published. Its Stop does not reach a server."""

from tests.clients.driver import PATIENCE
from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, went_on
from tests.clients.replayed.replay import BY_OPTION
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class ClaudeDesktop(TypeScriptSdkReplay):
    name = "Claude Desktop"
    shortened_by = BY_OPTION
    expected = {
        "timeout_while_running": (effects(2), ONCE),
        "timeout_after_the_end": (effects(2), ONCE),
        "kill": (effects(2), ONCE),
        "repeats": (effects(4), effects(4)),
        "stop": (went_on(2), went_on(1)),
        "stop_with_a_late_retry": (went_on(2), went_on(2)),
        "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
        "approval": (UNASKED, APPROVED),
    }

    install_name = "claude-desktop"
    file = ".config/Claude/claude_desktop_config.json"

    client_name = "claude-ai"
    timeout_reason = "Error: MCP error -32001: Request timed out"

    def end_server(self):
        self.connection.close()
        assert self.server_exits(within=PATIENCE), "The server outlived its input."
