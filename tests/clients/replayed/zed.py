"""Zed, by its source: the `context_server` crate, and the agent's `ContextServerTool`.

It says nothing at its limit, and nothing at Stop: its client can send a cancel, but its agent only drops the request.
"""

from tests.clients import rows
from tests.clients.replayed.replay import Replay, texts


class Zed(Replay):
    name = "Zed"
    shortened_by = "The entry's `timeout`"
    expected = rows.USUAL | rows.TIMEOUTS | rows.SILENT_STOP

    install_name = "zed"
    file = ".config/zed/settings.json"
    section = "context_servers"
    timeout_key = "timeout"

    client_name = "Zed"
    timeout_words = "Context server request timeout"

    def show(self, result):
        return "".join(texts(result))

    def end_server(self):
        self.connection.kill()
        self.connection.close()
