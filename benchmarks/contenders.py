"""Starts each proxy with its default settings, in front of the same upstream."""

import contextlib
import json
import shlex
import socket
import subprocess
import time

from benchmarks import usage
from benchmarks.clients import HttpClient, StdioClient
from benchmarks.usage import UPSTREAM
from tests.support import tools
from tests.support.proxy import COMMAND, Proxy, eventually, free_port

OURS, DIRECT, FASTMCP, MCP_PROXY = "mcp-durable", "direct", "FastMCP", "mcp-proxy"
SUPERGATEWAY, NPM_MCP_PROXY = "supergateway", "npm's mcp-proxy"

# FastMCP looks for a newer release when it prints its banner. Nothing here may leave loopback.
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false"}


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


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

    def processes(self):
        return usage.proxy_processes(self.world)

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
        if self.name == NPM_MCP_PROXY:
            return [*_npm_peer("mcp-proxy/dist/bin/mcp-proxy.mjs"), *address, "--", *self._upstream]
        if self.name == SUPERGATEWAY:
            if not has_only_loopback():
                raise RuntimeError("supergateway listens on every interface, so it runs only where there is one: lo.")
            serving = ["--outputTransport", "streamableHttp", "--stateful", "--port", str(port)]
            return [*_npm_peer("supergateway/dist/index.js"), *serving, "--stdio", shlex.join(self._upstream)]
        return [*self._upstream, *(["--http", str(port)] if port else [])]


def install_http_peers():
    """Ahead of time, since they are run where no registry can be reached."""
    tools.python_env("peers")
    tools.python_env("mcp-proxy")
    tools.node_modules("npm-peers")


def _npm_peer(script):
    return [tools.node(), tools.node_modules("npm-peers") / script]
