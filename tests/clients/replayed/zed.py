"""Zed, by its source: the `context_server` crate, and the agent's `ContextServerTool`.

It says nothing at its limit, and nothing at Stop: its client can send a cancel, but its agent only drops the request.
"""

from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, went_on
from tests.clients.replayed.replay import Replay, texts


class Zed(Replay):
    name = "Zed"
    shortened_by = "The entry's `timeout`"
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
