"""What the drivers of terminal agents share: the route, a scripted model, and a headless or interactive process.

The proxied route is made as a user makes it: the agent's own file names the bank, and `install` rewrites that file.
"""

import contextlib
import json
import os
import signal
from abc import abstractmethod

import psutil

from tests.clients import rows
from tests.clients.agents.terminal import Terminal
from tests.clients.driver import PATIENCE, Driver
from tests.support import tools
from tests.support.waiting import eventually

PROMPT = "use the bank"
API_KEY = "made-up-key-for-a-scripted-model"

_PINS = json.loads((tools.NODE_PINS["terminal-agents"] / "package.json").read_text())["dependencies"]


def pinned(package):
    return _PINS[package]


def installed(pattern):
    """A file of the pinned packages. Those of other platforms are not installed, so a pattern finds this one's."""
    return min(tools.node_modules("terminal-agents").glob(pattern))


def write_json(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2))


@contextlib.contextmanager
def editing_json(path):
    data = json.loads(path.read_text())
    yield data
    write_json(path, data)


def entry_of(command):
    return {"command": command[0], "args": command[1:]}


class TerminalAgent(Driver):
    expected = rows.USUAL | rows.TIMEOUTS | rows.WORKER_ENDS | {"stop": rows.CANCELLED, "ctrl_c": rows.CANCELLED}

    install_name = None
    """Its name for `mcp-durable install`."""
    model_class = None
    ready_words = None
    """What its screen shows once it takes a prompt."""
    stopped_words = None
    """What its screen shows once Esc has stopped the turn."""

    def __init__(self, world, proxied):
        super().__init__(world, proxied)
        self.terminal = self.process = None
        # One for all its starts. Its address is in the server's environment, where a change means another server.
        self.model = self.model_class(self._describe)

    @abstractmethod
    def configure(self, bank, limit):
        """Write its files, with this command as the server `bank`. `limit` is in seconds, or None for its default."""

    @abstractmethod
    def restrict(self, commands, url):
        """Add to its files the servers of `test_installed.py`, restricted in its own ways."""

    @abstractmethod
    def environment(self):
        """The variables that point it at the scripted model, and keep it from looking for others."""

    @abstractmethod
    def command(self, interactive):
        """The command line that starts it."""

    @classmethod
    def install(cls):
        tools.node_modules("terminal-agents")
        tools.program("tmux")

    def start(self, short_limit, interactive):
        self.configure(self.world.bank_command(*self.bank_flags), self.limit if short_limit else None)
        if self.proxied:
            assert self.world.cli("install", self.install_name)["wrapped"] == ["bank"]
        self.launch(interactive)

    def launch(self, interactive=False):
        """Start it on its files as they are."""
        self.terminal = None
        # Its user's shell knows nothing of the proxy, and its temporary files stay in the world.
        env = {name: value for name, value in self.world.env.items() if not name.startswith("MCP_DURABLE")}
        env |= {"TMPDIR": str(self.world.root), "LANG": "C.UTF-8", **self.environment()}
        if interactive:
            self.terminal = Terminal(self.command(interactive), env, self.world.workspace)
            self.process = self.terminal.process
            self.terminal.wait_for(self.ready_words)
            self._prompt()
        else:
            child, self._log = self.world.spawn(self.command(interactive), dict.fromkeys(self.world.env) | env)
            self.process = psutil.Process(child.pid)

    def send(self, tool, arguments):
        self.model.send(tool, arguments)

    def read(self):
        return self.model.read()

    def stop(self):
        earlier = self.terminal.screen().count(self.stopped_words)
        self.press_escape()
        self.terminal.wait_for(self.stopped_words, times=earlier + 1)
        self._prompt()

    def press_escape(self):
        self.terminal.press("Escape")

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)
        self._wait_for_exit()

    def kill(self):
        # An agent may be a launcher and its child, both the same program.
        program = self.process.exe()
        for process in [self.process, *self.process.children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.exe() == program:
                    process.kill()
        self._wait_for_exit()

    def close(self):
        if self.process is None:
            return
        if self.terminal:
            self.terminal.close()
        elif self.model.has_turn:
            self.model.finish()
        elif not self._has_exited():
            self.kill()
        self._wait_for_exit()
        self.model.finish()

    def _prompt(self):
        self.terminal.type(PROMPT)
        eventually(self._submit, PATIENCE, lambda: f"the prompt to be taken. {self._describe()}", interval=0.3)

    def _submit(self):
        """An Enter that is read together with the text counts as pasted. One more, on an empty line, does no harm."""
        if self.model.has_turn:
            return True
        if self.model.asked_too_soon.is_set():
            self.model.asked_too_soon.clear()
            self.terminal.type(PROMPT)
        else:
            self.terminal.press("Enter")
        return False

    def _wait_for_exit(self):
        eventually(self._has_exited, PATIENCE, lambda: f"{self.name} to exit. {self._describe()}")

    def _has_exited(self):
        try:
            return self.process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    def _describe(self):
        output = self.terminal.screen() if self.terminal else self._log.read_text(errors="replace")
        return f"{self.name} shows:\n{output[-4000:]}"
