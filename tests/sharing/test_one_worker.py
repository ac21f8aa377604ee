"""Who shares a worker, what stays each launcher's own, and when no process is left."""

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import mcp_durable
from tests.sharing.kit import CHARGE, launched_by, text_of, worker_processes, wrapped
from tests.support.collector import Collector
from tests.support.proxy import call_id, eventually

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="It needs root, to change namespace and user.")


def parent_of_bank(proxy, client):
    """The worker that runs this client's server."""
    ref = os.urandom(4).hex()
    client.call("charge", {"ref": ref})
    (effect,) = proxy.ledger.effects("charge", ref=ref)
    return next(each for each in proxy.processes() if each.pid == effect["pid"]).ppid()


def test_45_launchers_at_once_make_one_worker_and_each_server_has_its_own_surroundings(proxy):
    folders = [proxy.root / f"window-{number}" for number in range(3)]
    clients = {}
    for folder in folders:
        folder.mkdir()
        for number in range(15):
            own = f"ONLY_{folder.name[-1]}_{number}"
            clients[own, str(folder)] = wrapped(
                proxy, name=f"s{number}", env={own: "secret"}, cwd=folder, handshake=False
            )
    for client in clients.values():
        client.handshake()

    (worker,) = worker_processes(proxy)
    started = proxy.ledger.entries("started")
    surroundings = [(*(name for name in each["env"] if name.startswith("ONLY_")), each["cwd"]) for each in started]
    assert sorted(surroundings) == sorted(clients)
    assert "secret" not in worker.environ().values()
    (listed,) = proxy.cli("status")["workers"]
    assert (listed["pid"], len(listed["workspaces"])) == (worker.pid, 45)
    assert "serves 45 connections" in proxy.run("status").stdout

    first, *others = clients.values()
    for client in others:
        client.close()
    assert first.call("charge", CHARGE)["structuredContent"]["charged"] == 5
    first.kill("tree")
    eventually(lambda: not proxy.processes(), message=proxy.processes)
    assert [client.process.wait() for client in others] == [0] * 44


def test_a_held_call_runs_on_the_server_of_the_window_that_made_it(proxy):
    proxy.configure({}, tools={"bank/charge": {"approval": True}})
    wrapped(proxy)
    second = wrapped(proxy)
    held = second.call("charge", CHARGE, meta={"mcp-durable/background": True})
    second.call("refund", {"ref": "x"})
    proxy.cli("approve", call_id(held))
    refund, charge = proxy.ledger.wait_for("effect", 2)
    assert charge["pid"] == refund["pid"]


def test_a_launchers_mistakes_and_warnings_reach_no_other(proxy):
    bystander = wrapped(proxy)
    broken = proxy.root / "broken.json"
    broken.write_text("{")
    failed = proxy.run("serve", "--config", broken)
    assert (failed.returncode, "broken.json" in failed.stderr) == (2, True)
    refused = proxy.run("serve", "--envelope", "no-such-token", "--", *proxy.bank_command())
    assert (refused.returncode, "token" in refused.stderr) == (1, True)

    own = proxy.root / "own.json"
    own.write_text(json.dumps({"mcpServers": {"bank": proxy.bank()}}))
    edited = proxy.connect(args=["--config", own])
    own.write_text("{")
    eventually(lambda: "own.json" in edited.stderr)
    assert bystander.call("charge", CHARGE)["structuredContent"]["charged"] == 5
    assert (bystander.stderr, len(worker_processes(proxy))) == ("The bank is open.\n", 1)


def test_each_launcher_keeps_its_run(proxy):
    ids = {run: call_id(wrapped(proxy, env={"MCP_DURABLE_RUN": run}).call("charge", {"ref": run})) for run in "ab"}
    assert {each["run"]: each["id"] for each in proxy.calls()} == ids


@pytest.mark.parametrize(
    "confined",
    [
        pytest.param(["unshare", "--mount"], marks=as_root, id="mount namespace"),
        pytest.param(["sh", "-c", 'ulimit -S -n 777; exec "$@"', "sh"], id="limit"),
        pytest.param(["setpriv", "--no-new-privs"], id="sandbox"),
    ],
)
def test_a_launcher_that_is_confined_otherwise_has_another_worker(proxy, confined):
    plain, inside = launched_by(proxy), launched_by(proxy, *confined)
    assert parent_of_bank(proxy, plain) != parent_of_bank(proxy, inside)
    assert len(proxy.cli("status")["workers"]) == 2


def test_a_launcher_with_another_tracing_backend_has_another_worker(proxy):
    with Collector() as collector:
        plain, traced = wrapped(proxy), wrapped(proxy, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        unused = wrapped(proxy, env={"OTEL_SERVICE_NAME": "for the server"})
        assert parent_of_bank(proxy, plain) == parent_of_bank(proxy, unused) != parent_of_bank(proxy, traced)


KNOCK = """
import os, socket, sys
caller = socket.socket(socket.AF_UNIX)
if sys.argv[2] == "another user":
    os.setuid(65534)
try:
    caller.connect(sys.argv[1])
    print(caller.makefile().read())
except PermissionError:
    print("refused")
"""


@as_root
def test_its_socket_admits_no_other_user_and_nobody_from_a_sandbox(proxy):
    wrapped(proxy)
    (worker,) = worker_processes(proxy)
    (path,) = {each.laddr for each in worker.net_connections("unix")} - {""}
    assert [stat.S_IMODE(os.stat(each).st_mode) for each in (path, Path(path).parent)] == [0o600, 0o700]

    def knock(who, *prefix):
        command = [*prefix, sys.executable, "-S", "-c", KNOCK, path, who]
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()

    assert knock("another user") == "refused"
    assert knock("a sandbox", "unshare", "--mount") == '["stranger"]'


def test_two_versions_work_side_by_side_and_an_upgrade_leaves_editors_connected(proxy):
    installed = proxy.root / "site"
    for package in ("mcp_durable", "receipts"):
        shutil.copytree(Path(mcp_durable.__file__).parents[1] / package, installed / package)
    usual, other = wrapped(proxy), wrapped(proxy, env={"PYTHONPATH": installed})

    first = usual.call("charge", CHARGE, meta={"mcp-durable/idempotency-key": "k"})
    assert call_id(other.call("charge", CHARGE, meta={"mcp-durable/idempotency-key": "k"})) == call_id(first)
    assert len(worker_processes(proxy)) == 2

    (installed / "mcp_durable" / "__init__.py").write_text('__version__ = "99.0"\n')
    proxy.cli("stop")
    assert other.call("charge", {"ref": "b"})["structuredContent"]["ref"] == "b"
    wrapped(proxy, env={"PYTHONPATH": installed})
    (worker,) = proxy.cli("status")["workers"]
    assert (worker["version"], len(worker["workspaces"])) == ("99.0", 2)


def test_a_launcher_of_a_release_that_speaks_otherwise_is_told_so(proxy):
    wrapped(proxy)
    (worker,) = worker_processes(proxy)
    (path,) = {each.laddr for each in worker.net_connections("unix")} - {""}
    with socket.socket(socket.AF_UNIX) as launcher:
        launcher.connect(path)
        launcher.sendall(b"[0]\n")
        word, message, *_ = json.loads(launcher.makefile().readline())
    assert (word, "Restart it in its client" in message) == ("failed", True)


def test_a_suspended_worker_keeps_no_new_launcher_waiting(proxy):
    wrapped(proxy).call("balance")
    (worker,) = worker_processes(proxy)
    worker.suspend()
    assert json.loads(text_of(wrapped(proxy).call("charge", CHARGE)))["charged"] == 5


def test_a_home_that_was_moved_away_gets_a_new_worker(proxy):
    earlier = wrapped(proxy)
    earlier.call("charge", CHARGE)
    proxy.home.rename(proxy.root / "old-home")
    later = wrapped(proxy).call("charge", {"ref": "b"})
    assert [each["id"] for each in proxy.calls()] == [call_id(later)]
