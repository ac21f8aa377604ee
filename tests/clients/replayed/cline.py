"""Cline's extension for VS Code, by its source: `McpHub`, which gives the TypeScript SDK a limit and a signal."""

import json

from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, stopped
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class Cline(TypeScriptSdkReplay):
    name = "Cline"
    shortened_by = "The entry's `timeout`"
    expected = {
        "timeout_while_running": (effects(2), ONCE),
        "timeout_after_the_end": (effects(2), ONCE),
        "kill": (effects(2), ONCE),
        "repeats": (effects(4), effects(4)),
        "stop": (stopped(2), stopped(1, answered=False)),
        "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
        "approval": (UNASKED, APPROVED),
    }

    install_name = "cline"
    file = ".cline/data/settings/cline_mcp_settings.json"
    timeout_key = "timeout"

    client_name = "Cline"

    def show(self, result):
        return json.dumps(result)

    def stop(self):
        self.pending.cancel("AbortError: This operation was aborted")
