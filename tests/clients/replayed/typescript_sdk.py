"""What a client gets from version 1 of the TypeScript SDK, unless it does otherwise."""

import signal

from tests.clients.replayed.replay import Replay

GRACE = 2


class TypeScriptSdkReplay(Replay):
    timeout_reason = "McpError: MCP error -32001: Request timed out"
    timeout_words = "MCP error -32001: Request timed out"

    def end_server(self):
        self.connection.close()
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not self.server_exits(within=GRACE):
                self.connection.kill("pid", number)
