"""Cline's extension for VS Code, by its source: `McpHub`, which gives the TypeScript SDK a limit and a signal."""

import json

from tests.clients import rows
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class Cline(TypeScriptSdkReplay):
    name = "Cline"
    shortened_by = "The entry's `timeout`"
    expected = rows.USUAL | rows.TIMEOUTS | {"stop": rows.CANCELLED}

    install_name = "cline"
    file = ".cline/data/settings/cline_mcp_settings.json"
    timeout_key = "timeout"

    client_name = "Cline"

    def show(self, result):
        return json.dumps(result)

    def stop(self):
        self.pending.cancel("AbortError: This operation was aborted")
