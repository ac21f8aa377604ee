"""Runs the installed `mcp-durable` in a world of its own. Tests get one from the `proxy` fixture.

def test_a_charge_is_recorded(proxy):
    result = proxy.connect().call("bank__charge", {"ref": "a", "amount": 5})
    assert proxy.show(call_id(result))["state"] == "completed"
    assert len(proxy.ledger.effects("charge")) == 1
"""

import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.support import observer
from tests.support.client import HttpClient, StdioClient
from tests.support.ledger import Ledger
from tests.support.waiting import TIMEOUT, Gate, eventually

__all__ = ["BANK", "COMMAND", "Gate", "HttpProxy", "Proxy", "call_id", "call_meta", "eventually", "free_port"]

WINDOWS = sys.platform == "win32"
COMMAND = str(Path(sys.executable).with_name("mcp-durable.exe" if WINDOWS else "mcp-durable"))
BANK = str(Path(__file__).with_name("bank.py"))
INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")
INHERITED += ("COMSPEC", "PATHEXT", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME") if WINDOWS else ()
READ_AT_START = ("PYTHON", "LD_PRELOAD", "TZ", "MCP_DURABLE_CRASH")
"""A command that is given such a variable needs a process of its own."""
_reserved = []


def call_meta(result):
    """What the proxy says about the call that a tool result stands for."""
    return result["_meta"]["mcp-durable/call"]


def call_id(result):
    return call_meta(result)["id"]


def free_port():
    """A port that refuses connections until a server takes it, with SO_REUSEADDR as servers do.

    It stays bound for a while. Otherwise the kernel could give it to another test before its server has started.
    """
    _reserved.append(reserved := socket.socket())
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    if len(_reserved) > 32:
        _reserved.pop(0).close()
    return reserved.getsockname()[1]


def http_status(url, path, method="GET"):
    """The status of a bare request to `path` on the server of `url`, or None if it does not answer."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.hostname, parts.port, timeout=TIMEOUT)) as link:
        try:
            link.request(method, path)
            return link.getresponse().status
        except (OSError, http.client.HTTPException):
            return None


class HttpProxy:
    """A running `serve --http`: `url` ends in /mcp, `base` does not, and `stderr` is its output so far."""

    def __init__(self, proxy, process, port, log):
        self.process, self.port, self._proxy, self._log = process, port, proxy, log
        self.base = f"http://127.0.0.1:{port}"
        self.url = f"{self.base}/mcp"

    @property
    def stderr(self):
        return self._log.read_text(errors="replace")

    def status(self, path):
        return http_status(self.url, path)

    def connect(self, revision="2025-11-25", **options):
        """An `HttpClient`; `options` are its own and those of `Client`."""
        self._proxy.clients.append(client := HttpClient(self.url, revision=revision, **options))
        return client


class Proxy:
    """All under `root`: the journal's `home`, the `workspace` (the working directory), `user_home`
    (HOME), the `catalog` file and the bank's `ledger`.

    `env` is the whole environment of what it starts; it names the home and the catalog. A value of
    None in a method's `env` removes that variable. Set `store` before `configure` to use PostgreSQL.
    """

    def __init__(self, directory):
        # The root's name is the marker by which `processes` knows its own.
        self.root = Path(directory).resolve() / f"world-{os.urandom(6).hex()}"
        self.home, self.workspace, self.user_home = (self.root / name for name in ("home", "workspace", "user"))
        self.workspace.mkdir(parents=True)
        self.desktop_switch = self.user_home / ".config" / "mcp-durable" / "no-desktop-notices"
        self.desktop_switch.parent.mkdir(parents=True)
        self.desktop_switch.touch()  # or a developer's desktop would be found, whatever the environment
        self.catalog = self.root / "catalog.json"
        self.ledger = Ledger(self.root / "ledger.jsonl")
        self.store = None
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.env |= {"HOME": str(self.user_home), "MCP_DURABLE_HOME": str(self.home)}
        if WINDOWS:
            self.env["USERPROFILE"] = str(self.user_home)
            self.env["APPDATA"] = str(self.user_home / "AppData" / "Roaming")
            self.env["LOCALAPPDATA"] = str(self.user_home / "AppData" / "Local")
        self.env["MCP_DURABLE_CONFIG"] = str(self.catalog)
        self.clients, self._children = [], []
        self._numbers = itertools.count(1)
        self._older = set(psutil.process_iter())

    def configure(self, servers=None, **durable):
        """Write the catalog: these `mcpServers` (by default a stdio `bank`) and `durable` settings."""
        if self.store:
            durable.setdefault("store", self.store)
        catalog = {"mcpServers": {"bank": self.bank()} if servers is None else servers, "durable": durable}
        draft = self.catalog.with_suffix(".draft")
        draft.write_text(json.dumps(catalog, indent=2))
        return draft.replace(self.catalog)

    def bank_command(self, *flags):
        """The bank's command line, as for `connect(args=["--", *proxy.bank_command()])`."""
        return [sys.executable, "-S", BANK, "--ledger", str(self.ledger.path), *map(str, flags)]

    def bank(self, *flags, transport="stdio"):
        """A catalog entry for a bank with these flags. An "http" or "sse" bank is started now."""
        command = self.bank_command(*flags)
        if transport == "stdio":
            return {"command": command[0], "args": command[1:]}
        return {"type": transport, "url": self.start_upstream(command, transport)}

    def start_upstream(self, command, transport="http"):
        """Start a server that takes `--http PORT_FILE` or `--sse PORT_FILE`, and return its URL."""
        port_file = self.root / f"port-{next(self._numbers)}"
        process, log = self.spawn([*command, f"--{transport}", port_file])
        eventually(lambda: port_file.exists() or process.poll() is not None, message=log.read_text)
        assert port_file.exists(), log.read_text()
        return f"http://127.0.0.1:{port_file.read_text()}/{'sse' if transport == 'sse' else 'mcp'}"

    def forget_sessions(self, entry):
        """Make the sessions of the HTTP bank in this catalog entry stale."""
        assert http_status(entry["url"], "/forget-sessions", "POST") == 200

    def gate(self):
        return Gate(self.root / f"gate-{next(self._numbers)}")

    def connect(self, revision="2025-11-25", *, args=(), env=None, cwd=None, own_worker=False, **options):
        """Start `serve` on stdio and return a `StdioClient`. `options` are those of `Client`."""
        if own_worker:
            env = {**(env or {}), "MCP_DURABLE_NO_SHARING": "1"}
        handshake = options.pop("handshake", True)
        place = self._place(args, env, cwd)
        client = StdioClient([COMMAND, "serve", *args], revision=revision, handshake=False, **place, **options)
        self.clients.append(client)
        self._children.append(client.process)
        if handshake:
            client.handshake()
        return client

    def serve_http(self, *extra, args=(), env=None, port=None):
        """Start `serve --http` with any more arguments, and return an `HttpProxy` once it is ready."""
        args, port = (*extra, *args), port or free_port()
        self._place(args, env, None)
        process, log = self.spawn([COMMAND, "serve", "--http", f"127.0.0.1:{port}", *args], env)
        server = HttpProxy(self, process, port, log)
        eventually(lambda: process.poll() is not None or server.status("/readyz") == 200, 60, log.read_text, 0.1)
        assert process.poll() is None, f"serve exited with {process.returncode}: {server.stderr}"
        return server

    def spawn(self, command, env=None):
        """Start any command in the background. Returns the process, and the file that has its output."""
        log = self.root / f"output-{next(self._numbers)}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self._environment(env),
                cwd=self.workspace,
                start_new_session=True,
            )
        self._children.append(process)
        return process, log

    def run(self, *args, env=None, cwd=None, input="", timeout=60):
        """Run `mcp-durable` with these arguments, and return the `CompletedProcess`, with text output."""
        command, place = [COMMAND, *map(str, args)], self._place(args, env, cwd)
        return subprocess.run(command, input=input, capture_output=True, encoding="utf-8", timeout=timeout, **place)

    def cli(self, *args, status=0, **options):
        """Run a command with `--json`, check its exit status, and return what it printed."""
        done = None
        if sys.platform == "linux" and args[0] in observer.COMMANDS and options.keys() <= {"env", "cwd"}:
            place = self._place(args, options.get("env"), options.get("cwd"))
            if not any(name.startswith(READ_AT_START) for name in place["env"]):
                done = observer.run(["--json", *map(str, args)], **place)
        done = done or self.run("--json", *args, **options)
        assert done.returncode == status, f"{args} exited with {done.returncode}: {done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def calls(self, *args):
        """Every call's record, newest first."""
        return self.cli("calls", "--limit", "0", *args)

    def show(self, id):
        return self.cli("show", id)

    def wait_for_state(self, id, state, timeout=TIMEOUT, **fields):
        """Wait until a call has this state, and any other `fields`, and return its record."""
        record = {}

        def reached():
            record.update(self.show(id))
            return all(record.get(key) == value for key, value in {"state": state, **fields}.items())

        eventually(reached, timeout, lambda: f"{state} {fields}; the call is {record}", interval=0.2)
        return record

    def processes(self):
        """Every live `psutil.Process` that this world caused, detached workers and upstreams included."""
        newer = (process for process in psutil.process_iter() if process not in self._older)
        return [process for process in newer if self._is_ours(process)]

    def workers(self):
        """The live workers as `psutil.Process`es, by what `status` reports."""
        pids = {worker["pid"] for worker in self.cli("status")["workers"]}
        return [process for process in self.processes() if process.pid in pids]

    def workspaces(self):
        """What `status` reports of each: there is one for each `serve`, until its calls are done."""
        return [each for worker in self.cli("status")["workers"] for each in worker["workspaces"]]

    def kill_all(self, spare=()):
        """End all `processes()` but the pids in `spare`, as a power cut would: none sees another die."""
        while victims := [process for process in self.processes() if process.pid not in spare]:
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in victims:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        end(process)
            time.sleep(0.02)

    def close(self):
        self.kill_all()
        for child in self._children:
            child.kill()
            child.wait(TIMEOUT)
        for client in self.clients:
            client.drop() if isinstance(client, HttpClient) else client.close()

    def _is_ours(self, process):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return False
            marks = (process.cwd(), *process.cmdline(), process.environ().get("HOME", ""))
        except psutil.Error:
            return False
        return any(self.root.name in mark for mark in marks)

    def _environment(self, changes):
        return {name: str(value) for name, value in {**self.env, **(changes or {})}.items() if value is not None}

    def _place(self, args, env, cwd):
        if not self.catalog.exists():
            self.configure({} if "--" in args or "--url" in args else None)
        return {"env": self._environment(env), "cwd": cwd or self.workspace}
