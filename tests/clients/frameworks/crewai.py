"""CrewAI, on stdio. It starts a server for each call, and tries a call three times by itself, in silence."""

import signal

from tests.clients import rows
from tests.clients.driver import PATIENCE
from tests.clients.frameworks.framework import Framework, pinned
from tests.clients.outcomes import ONCE, effects, stopped, went_on
from tests.support.bank_tools import TOOLS
from tests.support.waiting import eventually


class CrewAI(Framework):
    name = "CrewAI, on stdio"
    version = pinned("crewai", "crewai")
    limit = 3
    shortened_by = "Its MCP client's `execution_timeout`, which an agent's settings do not reach"
    # No write ends unseen on the direct route, where the server is ended with the call. It has no Stop but Ctrl-C.
    expected = rows.USUAL | {"timeout_while_running": (effects(4), ONCE), "ctrl_c": (stopped(2), went_on(1))}

    pins = "crewai"
    program = "crew.py"
    environment = {"CREWAI_DISABLE_TELEMETRY": "true", "CREWAI_TRACING_ENABLED": "false", "OTEL_SDK_DISABLED": "true"}

    def use(self, short_limit=False, interactive=False):
        """Each call has a client of its own, so a new limit needs no new start."""
        self._next_limit = self.limit if short_limit else None
        super().use()

    def send(self, tool, arguments):
        # The model's retry has the default limit, so that a loaded machine cannot make it time out as well.
        limit, self._next_limit = self._next_limit, None
        definition, _ = TOOLS[tool]
        super().send(tool, arguments, description=definition["description"], limit=limit)

    def interrupt(self):
        """One Ctrl-C leaves it waiting for the call's thread, so its user presses it again."""

        def has_exited():
            self.process.send_signal(signal.SIGINT)
            return self.process.poll() is not None

        eventually(has_exited, PATIENCE, "CrewAI to exit", interval=0.3)


class CrewAIWithALongWrite(CrewAI):
    """Its slow write outlasts the default limit of 30 s, and ends during CrewAI's own second try."""

    def send(self, tool, arguments):
        super().send(tool, arguments | {"sleep": 35} if "sleep" in arguments else arguments)
