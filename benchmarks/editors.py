"""Wrapped servers as `install` leaves them: one `serve -- COMMAND` for each server in each window, on one home."""

import contextlib
import multiprocessing
import subprocess
import time

from benchmarks import usage
from benchmarks.clients import StdioClient
from benchmarks.usage import UPSTREAM
from tests.support.proxy import COMMAND, Proxy, eventually


class Editors:
    """Use it in a `with` block. `clients` has one for each server that was started."""

    def __init__(self, directory):
        self.world = Proxy(directory)
        self.world.configure({})
        self.log = self.world.root / "stderr.log"
        self.clients = []
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.world.kill_all()
        for process in self._started:
            process.wait()
        if isinstance(error, Exception) and self.log.exists() and (said := self.log.read_text()[-2000:]):
            error.add_note(f"mcp-durable wrote:\n{said}")

    def start(self, name, window=0, *, wrapped=True):
        """Start a server in a window's folder, and return the seconds until it has listed its tools."""
        folder = self.world.workspace / f"window-{window}"
        (folder / ".git").mkdir(parents=True, exist_ok=True)  # so each is a workspace, whatever lies above it
        command = [COMMAND, "serve", "--name", name, "--", *UPSTREAM] if wrapped else UPSTREAM
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        began = time.perf_counter()
        with self.log.open("ab") as log:
            self._started.append(subprocess.Popen(command, stderr=log, env=self.world.env, cwd=folder, **pipes))
        self.clients.append(client := StdioClient(self._started[-1]))
        client.open()
        assert {"read", "write"} <= set(client.list_tools())
        return time.perf_counter() - began

    def open_windows(self, windows, servers):
        """Start that many servers in each window, and have each answer a read and a write."""
        for window in range(windows):
            for server in range(servers):
                self.start(f"lean{server}", window)
        for client in self.clients:
            client.round_trip("read")
            client.round_trip("write")

    def processes(self):
        return usage.proxy_processes(self.world)


@contextlib.contextmanager
def repeating(call):
    """Makes `call` over and over meanwhile, in a process of its own, so that this one never waits for its parsing.

    Yields the count of the calls that have ended. A call that fails makes the block fail.
    """
    forking = multiprocessing.get_context("fork")
    begun, enough, ended = forking.Event(), forking.Event(), forking.Value("i", 0, lock=False)

    def repeat():
        begun.set()
        while not enough.is_set():
            call()
            ended.value += 1

    process = forking.Process(target=repeat, daemon=True)
    process.start()
    eventually(begun.is_set)
    try:
        yield lambda: ended.value if process.is_alive() else _failed()
    finally:
        enough.set()
        process.join(120)
    if process.exitcode != 0:
        _failed()


def _failed():
    raise RuntimeError("The neighbour's call failed. Its error is printed above.")
