"""A probe that finds nothing settles a write only when whatever took it is known to be gone."""

import socket
import sys
from pathlib import Path

import pytest

from mcp_durable.platform.posix.forwarders import names_forwarder
from mcp_durable.platform.processes import servers_stopped
from tests.support.proxy import call_meta, eventually
from tests.upstream.kit import call, outcome

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("outliving_server.py"))]
RECONCILE = {"tool": "find_charge", "after": "100ms", "applied_if": {"path": "$.output.found", "equals": True}}

either_death = pytest.mark.parametrize("dies", ["server", "worker"])


def entry(proxy, *arguments):
    return {"command": SERVER[0], "args": [*SERVER[1:], str(proxy.ledger.path), *map(str, arguments)]}


def lose_a_charge(proxy, dies, **servers):
    """Its arguments, and the gate that holds back its effect."""
    proxy.configure(servers, tools={"bank/charge": {"reconcile": RECONCILE}})
    gate, client = proxy.gate(), proxy.connect()
    arguments = {"gate": gate.path, "crash": dies == "server"}
    client.tools()
    pending = client.start("bank__charge", arguments)
    proxy.ledger.wait_for("received")
    if dies == "worker":
        (worker,) = proxy.workers()
        worker.kill()
    pending.wait()
    return arguments, gate


def assert_charged_once_and_never_early(proxy, arguments, gate):
    client = proxy.connect()
    assert call_meta(client.call("bank__charge", arguments))["state"] == "unknown"
    gate.open()
    proxy.ledger.wait_for("effect")
    assert call_meta(client.call("bank__charge", arguments))["effect"] == "applied"
    assert len(proxy.ledger.entries("effect")) == 1


@either_death
@pytest.mark.parametrize("keeps", ["pipes", "environment", "descriptors"])
def test_a_process_that_left_the_group_may_still_be_working(proxy, keeps, dies):
    assert_charged_once_and_never_early(proxy, *lose_a_charge(proxy, dies, bank=entry(proxy, keeps)))


@either_death
def test_a_forwarder_is_found_behind_a_script(proxy, dies):
    docker, script = proxy.root / "docker", proxy.root / "start.sh"
    docker.symlink_to(SERVER[2])
    script.write_text(f"exec {SERVER[0]} {docker} {proxy.ledger.path} nothing\n")
    bank = {"command": "sh", "args": [str(script)]}
    assert_charged_once_and_never_early(proxy, *lose_a_charge(proxy, dies, bank=bank))


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_an_unknown_forwarder_is_known_by_its_connection(proxy, family, monkeypatch):
    monkeypatch.chdir(proxy.workspace)  # a socket's path must be short
    with socket.create_server(("127.0.0.1", 0) if family == socket.AF_INET else "daemon", family=family) as daemon:
        address = daemon.getsockname()[1] if family == socket.AF_INET else "daemon"
        lost = lose_a_charge(proxy, "server", bank=entry(proxy, "nothing", address))
        assert_charged_once_and_never_early(proxy, *lost)


@either_death
def test_an_ordinary_server_is_settled_at_once_even_beside_a_forwarder(proxy, dies):
    (ssh := proxy.root / "ssh").symlink_to(sys.executable)
    other = {**proxy.bank(), "command": str(ssh)}
    arguments, gate = lose_a_charge(proxy, dies, bank=entry(proxy, "group"), other=other)
    assert call_meta(proxy.connect().call("bank__charge", arguments))["effect"] == "applied"
    gate.open()
    assert proxy.calls()[-1]["verdict"]["outcome"] == "not_applied"
    assert len(proxy.ledger.entries("effect")) == 1


LAUNCHER = """
import socket, subprocess, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))):
    subprocess.run(sys.argv[2:])
"""


@pytest.mark.anyio
async def test_a_launcher_that_is_still_connected_to_its_registry_is_no_forwarder(world):
    with socket.create_server(("127.0.0.1", 0)) as registry:
        launcher = [sys.executable, "-c", LAUNCHER, registry.getsockname()[1]]
        upstream = await world.ready(world.entry(*launcher, *world.proxy.bank_command()))
        assert (await outcome(call(upstream, "charge", {"fault": "exit_after"}))).stopped


@pytest.mark.anyio
async def test_a_server_runs_though_its_record_cannot_be_written(world):
    world.proxy.home.mkdir()
    (world.proxy.home / "servers").touch()
    upstream = await world.ready(world.bank(), worker_id="w")
    assert not (await outcome(call(upstream, "charge", {"fault": "exit_after"}))).stopped
    assert not servers_stopped(world.proxy.home, "w")


def test_a_worker_that_left_no_evidence_is_in_doubt(proxy):
    assert not servers_stopped(proxy.home, "w_unknown")


def test_a_worker_that_ends_leaves_no_records(proxy):
    client = proxy.connect()
    client.call("bank__balance")
    proxy.cli("tools")
    assert len(list((proxy.home / "servers").iterdir())) == 1
    client.close()
    eventually(lambda: not list((proxy.home / "servers").iterdir()))


@pytest.mark.parametrize(
    ("command", "forwards"),
    [
        (["/usr/bin/docker", "run", "-i", "bank"], True),
        (["sh", "-c", "cd /srv && exec ssh host bank"], True),
        (["npx", "-y", "mcp-remote@latest", "https://example.com/mcp"], True),
        (["env", "A=1", "podman", "run", "bank"], True),
        (["npx", "-y", "@modelcontextprotocol/server-filesystem", "/srv/docker"], False),
        (["uvx", "mcp-server-git"], False),
    ],
)
def test_forwarders_by_name(command, forwards):
    assert names_forwarder(command) is forwards
