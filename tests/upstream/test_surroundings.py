"""A wrapped process starts in the surroundings that it would have directly, and has as long to end."""

import os
import signal
import sys

import pytest

from mcp_durable.upstream import process, stdio
from tests.holds.kit import words
from tests.support.client import StdioClient
from tests.support.waiting import eventually
from tests.upstream.kit import HELLO, SCRIPT, alive

LISTS = """    tool = {"name": "tell", "inputSchema": {"type": "object"}}
    if method == "tools/list": send(id=id, result={"tools": [tool]})
    elif method == "tools/call": send(id=id, result={"content": [{"type": "text", "text": str(told)}]})
    elif id is not None: send(id=id, result={})"""
ON_SIGTERM = """def save(*_): time.sleep(0.3); open("saved", "w").close(); os._exit(0)
signal.signal(signal.SIGTERM, save)
told = os.getpid()"""


def server(before, after=""):
    return [sys.executable, "-S", "-c", SCRIPT.format(handle=LISTS, before=before, after=after, hello=HELLO)]


def test_a_server_saves_after_its_input_ends_and_its_successor_finds_that(proxy):
    command = server('told = os.path.exists("saved")', 'if not told: time.sleep(3); open("saved", "w").close()')
    for saved in ("False", "True"):
        client = proxy.connect(args=["--", *command])
        assert words(client.call("tell")) == saved
        client.close()
    eventually(lambda: not proxy.processes())
    assert not list((proxy.home / "departures").iterdir())


@pytest.mark.anyio
async def test_a_server_behind_a_shell_has_its_time_after_sigterm(world, monkeypatch):
    monkeypatch.setattr(stdio, "USUAL_GRACE", process.Grace(0.1, 30))
    await world.ready(world.entry("sh", "-c", '"$@"; exit', "sh", *server(ON_SIGTERM, "time.sleep(600)")))
    await world.close()
    assert (world.proxy.workspace / "saved").exists()


def test_a_server_gets_the_sigint_that_ended_its_wrapper(proxy):
    client = proxy.connect(args=["--", *server(ON_SIGTERM.replace("SIGTERM", "SIGINT"))], name="claude-code")
    client.call("tell")
    client.kill(sig=signal.SIGINT)
    eventually((proxy.workspace / "saved").exists)


def test_a_server_gets_sigterm_though_its_worker_is_killed_while_it_waits(proxy):
    command = server(ON_SIGTERM, 'open("ended", "w").close(); time.sleep(600)')
    client = proxy.connect(args=["--", *command], env={"MCP_DURABLE_NO_DETACH": 1})
    pid = int(words(client.call("tell")))
    client.process.stdin.close()
    eventually((proxy.workspace / "ended").exists)
    os.kill(client.process.pid, signal.SIGKILL)
    eventually(lambda: not alive(pid))
    assert (proxy.workspace / "saved").exists()


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "POSIX"}])
def test_a_server_starts_as_it_would_directly(proxy, locale):
    """The script has no #! line, which a shell and Node take."""
    script = proxy.workspace / "server"
    report = "env | sort; pwd; umask; ulimit -a; grep -E '^Sig(Blk|Ign)' /proc/self/status"
    script.write_text(f'({report}) > started; echo "café" >&2; exec "$@"\n')
    script.chmod(0o700)
    command, started = ["./server", *server("told = 1")], proxy.workspace / "started"
    env = {"LANG": None, "LC_ALL": None, "MCP_DURABLE_CONFIG": None, "PYTHONUNBUFFERED": "1", "KEY": "é ${X}", **locale}

    def surroundings(client):
        client.call("tell")
        eventually(lambda: "café" in client.stderr)
        ours = ("MCP_DURABLE_ANCESTORS=", "MCP_DURABLE_PROCESS=")
        return [line for line in started.read_text().splitlines() if not line.startswith(ours)]

    with StdioClient(["sh", *command], env=proxy._environment(env), cwd=proxy.workspace) as client:
        direct = surroundings(client)
    assert surroundings(proxy.connect(args=["--", *command], env=env)) == direct
