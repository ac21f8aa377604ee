"""What the drivers of frameworks share: the route, and a program whose model does as the test says.

Each program is in `programs/`, and runs in its framework's pinned environment. A framework has no file for
`mcp-durable install` to change, so the proxy is told nothing about its client.
"""

import json
import multiprocessing
import re
import signal
import subprocess
from functools import cached_property
from pathlib import Path

from tests.clients import rows
from tests.clients.driver import PATIENCE, Driver
from tests.clients.outcomes import effects
from tests.support import tools
from tests.support.waiting import eventually

PROGRAMS = Path(__file__).with_name("programs")
RAISED = "The run raised"
"""How the text begins that stands in for an answer when the framework ended its run with an exception."""


def pinned(pins, package):
    return re.search(rf"^{package}==(\S+)", (tools.PINS / f"{pins}.txt").read_text(), re.MULTILINE)[1]


class Framework(Driver):
    pins = None
    """The name of its environment."""
    program = None
    environment = {}
    """The variables that turn its telemetry off."""

    @classmethod
    def install(cls):
        tools.python_env(cls.pins)

    def server(self):
        """How the program reaches the bank on this route."""
        command, *arguments = self.server_command()
        return {"command": command, "args": arguments}

    def use(self, short_limit=False, interactive=False):
        """A program has no interactive mode."""
        super().use(short_limit)

    def start(self, short_limit, interactive):
        self._channel, far_end = multiprocessing.Pipe()
        self._log = self.world.root / "program.log"
        settings = {"server": self.server(), "limit": self.limit if short_limit else None, "channel": far_end.fileno()}
        command = [tools.python_env(self.pins) / "python", PROGRAMS / self.program, json.dumps(settings)]
        with far_end, self._log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[far_end.fileno()],
                env=self.world.env | self.environment,
                cwd=self.world.workspace,
                start_new_session=True,
            )

    def send(self, tool, arguments, **more):
        self._channel.send({"tool": tool, "arguments": arguments, **more})

    def read(self):
        assert self._channel.poll(PATIENCE), f"The model was shown nothing. {self._describe()}"
        try:
            return self._channel.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(f"The program has ended. {self._describe()}") from None

    def stop(self):
        self.process.send_signal(signal.SIGUSR1)
        assert self.read() == "The run was stopped."

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(PATIENCE)

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def close(self):
        self.process.kill()
        self.process.wait(PATIENCE)
        self._channel.close()

    def _describe(self):
        return f"{self.name} printed:\n{self._log.read_text(errors='replace')[-4000:]}"


class HttpFramework(Framework):
    """One that reaches the bank over Streamable HTTP. The bank and the proxy outlive each start of the program."""

    def server(self):
        return {"url": self._url}

    @cached_property
    def _url(self):
        bank = self.world.start_upstream(self.world.bank_command(*self.bank_flags))
        if not self.proxied:
            return bank
        return self.world.serve_http("--name", "bank", "--url", bank).url


class StatelessFramework(HttpFramework):
    """One that speaks 2026-07-28, where a closed stream is all that says a timeout, a Stop or a kill."""

    expected = rows.USUAL | rows.TIMEOUTS | {"stop": rows.CANCELLED, "ctrl_c": rows.CANCELLED}
    expected["kill"] = (effects(2), effects(1, answered=False))

    def kill(self):
        """Also wait until the bank has heard of it. Otherwise the cancel would race with the write's answer."""
        ledger = self.world.ledger
        write = ledger.entries("received")[-1]["arguments"]
        super().kill()
        eventually(lambda: ledger.entries("cancelled", arguments=write), PATIENCE, "the bank to see a cancel")
