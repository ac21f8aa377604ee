"""Each replay under a name that no profile knows, and wrapped by hand with no option: the general rules, alone."""

from pathlib import Path

from tests.clients.driver import PATIENCE
from tests.clients.outcomes import effects
from tests.clients.replayed import ClaudeDesktop, Cline, Cursor, VSCode, Zed


class Renamed:
    client_name = "a-new-editor"
    limit = 2

    def configure(self, short_limit):
        command, *arguments = self.server_command()
        return {"command": command, "args": arguments}


class RenamedVSCode(Renamed, VSCode):
    """As its forks are."""


class RenamedCursor(Renamed, Cursor):
    pass


class RenamedClaudeDesktop(Renamed, ClaudeDesktop):
    pass


class RenamedCline(Renamed, Cline):
    pass


class RenamedZed(Renamed, Zed):
    """The gap. It gives up in silence at a limit that nobody knows, so a late answer looks delivered."""

    expected = Zed.expected | {"timeout_after_the_end": (effects(2), effects(2))}

    def send(self, tool, arguments):
        retries_an_ended_write = arguments.get("on_cancel") == "answer" and Path(arguments["gate"]).exists()
        if retries_an_ended_write:
            # A retry that overtook the late answer would join the write.
            self.pending.wait(PATIENCE)
        super().send(tool, arguments)
