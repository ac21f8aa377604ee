"""Starts each proxy with its default settings, in front of the same upstream."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.clients import HttpClient, StdioClient
from tests.support import tools
from tests.support.proxy import COMMAND, Proxy, eventually, free_port

OURS, DIRECT, FASTMCP, MCP_PROXY = "mcp-durable", "direct", "FastMCP", "mcp-proxy"
UPSTREAM = [sys.executable, "-S", str(Path(__file__).with_name("upstream.py"))]

# FastMCP looks for a newer release when it prints its banner. Nothing here may leave loopback.
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}


class Contender:
    """One proxy with a home of its own (`world.home`). Use it in a `with` block, and call `start`."""

    def __init__(self, name, directory, transport="stdio", servers=1, tools_each=2):
        self.name, self.transport = name, transport
        self.world = Proxy(directory)
        self.log = self.world.root / "stderr.log"
        self.tool_count = servers * tools_each
        self._upstream = [*UPSTREAM, str(tools_each)]
        entry = {"command": self._upstream[0], "args": self._upstream[1:]}
        self.world.catalog.write_text(json.dumps({"mcpServers": {f"lean{n}": entry for n in range(servers)}}))
        self.process = self.client = None

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.stop()
        if isinstance(error, Exception) and self.log.exists() and (said := self.log.read_text()[-2000:]):
            error.add_note(f"{self.name} wrote:\n{said}")

    def start(self):
        """Start it, and return the seconds until a `tools/list` has every tool."""
        port = free_port() if self.transport == "http" else None
        command = self._command(port)
        pipe = subprocess.DEVNULL if port else subprocess.PIPE
        place = {"env": self.world.env | OFFLINE, "cwd": self.world.workspace}
        began = time.perf_counter()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, **place)
        self.client = eventually(lambda: self._dial(port), 60) if port else StdioClient(self.process)
        self.client.open()
        eventually(lambda: self._listed() == self.tool_count, 120, f"{self.name} to list every tool")
        return time.perf_counter() - began

    def stop(self):
        if self.process and self.transport == "stdio":
            # A clean exit, so that the next start is not a recovery.
            with contextlib.suppress(OSError, AssertionError):
                self.process.stdin.close()
                eventually(lambda: not self.world.processes(), 5)
        elif self.client:
            self.client.close()
        self.world.kill_all()
        if self.process:
            self.process.wait()
        self.process = self.client = None

    def private_memory(self):
        """The bytes that the proxy's processes share with no other. Upstreams do not count."""
        return sum(process.memory_full_info().uss for process in self._processes())

    def peak_memory(self):
        """The sum of those processes' highest resident sizes, as Linux reports them."""
        reports = (Path(f"/proc/{process.pid}/status").read_text() for process in self._processes())
        return sum(int(report.partition("VmHWM:")[2].split()[0]) * 1024 for report in reports)

    def _processes(self):
        return [process for process in self.world.processes() if process.cmdline()[:3] != UPSTREAM]

    def _listed(self):
        return sum(not name.startswith("durable_") for name in self.client.list_tools())

    def _dial(self, port):
        if self.process.poll() is not None:
            raise ConnectionError(f"{self.name} exited with {self.process.returncode}.")
        with contextlib.suppress(ConnectionRefusedError):
            return HttpClient(port)

    def _command(self, port):
        address = ["--host", "127.0.0.1", "--port", str(port)]
        if self.name == OURS:
            return [COMMAND, "serve", *(["--http", f"127.0.0.1:{port}"] if port else [])]
        if self.name == FASTMCP:
            command = [tools.python_env("peers") / "fastmcp", "run", self.world.catalog, "--no-banner"]
            return [*command, *(["--transport", "http", *address] if port else [])]
        if self.name == MCP_PROXY:
            return [tools.python_env("mcp-proxy") / "mcp-proxy", *address, "--", *self._upstream]
        return [*self._upstream, *(["--http", str(port)] if port else [])]
