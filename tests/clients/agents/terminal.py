"""A terminal for an agent's interactive mode: a tmux server of its own, which the test types into and reads."""

import subprocess

import psutil

from tests.clients.driver import PATIENCE
from tests.support import tools
from tests.support.waiting import eventually


class Terminal:
    def __init__(self, command, env, cwd):
        # A socket's path is short, so this one is named from the working directory.
        self._tmux = [tools.program("tmux"), "-u", "-f", "/dev/null", "-S", "../tmux.socket"]
        self._env, self._cwd = env, cwd
        keep_screen = ("set-option", "-g", "remain-on-exit", "on", ";")
        session = ("new-session", "-d", "-x", "160", "-y", "50", "-P", "-F", "#{pane_pid}")
        self.process = psutil.Process(int(self._run(*keep_screen, *session, *command)))

    def screen(self):
        return self._run("capture-pane", "-p")

    def wait_for(self, words, times=1):
        eventually(
            lambda: self.screen().count(words) >= times,
            PATIENCE,
            lambda: f"{words!r} on this screen:\n{self.screen()}",
            interval=0.1,
        )

    def type(self, text):
        self._run("send-keys", "-l", text)

    def press(self, key):
        self._run("send-keys", key)

    def close(self):
        """As when its window is closed."""
        self._run("kill-server")

    def _run(self, *words):
        command = [str(word) for word in (*self._tmux, *words)]
        return subprocess.run(command, env=self._env, cwd=self._cwd, check=True, capture_output=True, text=True).stdout
