"""Workers come and go, and leave nothing behind but their records."""

import signal

import pytest

from tests.durability.kit import BACKGROUND, KEY, first_call, timed_out, words
from tests.support.proxy import call_id, call_meta, eventually


@pytest.mark.parametrize("how", ["close", "interrupt", "tree", "worker"])
def test_no_process_is_left_behind(proxy, how):
    proxy.configure({"bank": proxy.bank(), "mute": proxy.bank("--mute")})
    client = proxy.connect()
    client.call("bank__charge", {"ref": "a"})
    if how == "close":
        client.close()
    elif how == "worker":
        proxy.workers()[0].kill()
        client.close()
    else:
        client.kill("pid", signal.SIGINT) if how == "interrupt" else client.kill("tree")
    eventually(lambda: not proxy.processes(), 15, proxy.processes)
    assert client.process.wait(5) == {"close": 0, "worker": 0, "interrupt": -2, "tree": -9}[how]
    assert "Traceback" not in client.stderr
    assert proxy.home.stat().st_mode & 0o777 == 0o700


def test_a_draining_worker_stops_its_idle_upstreams(proxy):
    proxy.configure({"bank": proxy.bank(), "idle": proxy.bank()})
    client = proxy.connect()
    client.tools()
    _, gate = timed_out(proxy, client)
    busy = proxy.ledger.entries("received")[0]["pid"]
    banks = {each["pid"] for each in proxy.ledger.entries("started")}
    client.close()
    eventually(lambda: banks & {each.pid for each in proxy.processes()} == {busy})
    gate.open()
    first_call(proxy, "completed")


def test_a_request_just_before_the_end_of_input_still_runs(proxy):
    client = proxy.connect()
    client.start("bank__charge", {"ref": "a", "sleep": 0.2})
    client.close()
    proxy.ledger.wait_for("effect")
    first_call(proxy, "completed", delivered=False)


def test_stop_finishes_what_it_can_and_marks_the_rest_unknown(proxy):
    proxy.configure(drain_timeout="3s")
    gate, client = proxy.gate(), proxy.connect()
    quick = client.start("bank__charge", {"ref": "quick", "gate": gate.path})
    stuck = client.start("bank__charge", {"ref": "stuck", "gate": proxy.gate().path})
    proxy.ledger.wait_for("effect", 2)
    assert proxy.cli("status")["calls"]["running"] == 2
    proxy.cli("stop", "--wait", "0")
    gate.open()
    assert call_meta(quick.result())["state"] == "completed"
    assert call_meta(stuck.result())["state"] == "unknown"
    client.close()
    eventually(lambda: not proxy.processes())
    assert {each["arguments"]["ref"]: each["state"] for each in proxy.calls()} == {
        "quick": "completed",
        "stuck": "unknown",
    }
    assert proxy.cli("status")["workers"] == []


def test_where_it_cannot_detach_it_runs_in_place(proxy):
    client = proxy.connect(env={"MCP_DURABLE_NO_DETACH": "1"})
    _, gate = timed_out(proxy, client)
    assert [each.pid for each in proxy.workers()] == [client.process.pid]
    client.kill("pid", signal.SIGTERM)
    assert client.stdout_closed.wait(10)
    gate.open()
    first_call(proxy, "completed")


def test_pruning_spares_what_is_open_unknown_or_keyed(proxy):
    client = proxy.connect()
    unknown = call_id(client.call("bank__charge", {"ref": "unknown", "fault": "exit_after"}))
    keyed = call_id(client.call("bank__charge", {"ref": "keyed"}, {KEY: "k"}))
    client.call("bank__charge", {"ref": "plain"})
    client.call("bank__echo", {"text": "read"})
    running = call_id(client.call("bank__charge", {"ref": "running", "gate": proxy.gate().path}, BACKGROUND))
    assert proxy.cli("prune")["payloads_dropped"] == 0

    proxy.configure(retention={"reads": 0})
    assert proxy.cli("prune")["payloads_dropped"] == 1
    assert proxy.cli("prune", "--older-than", "0")["records_deleted"] == 2
    kept = {each["id"]: each["arguments"] and each["arguments"]["ref"] for each in proxy.calls()}
    assert kept == {unknown: "unknown", keyed: None, running: "running"}
    again = client.call("bank__charge", {"ref": "keyed"}, {KEY: "k"})
    assert (call_id(again), "no longer stored" in words(again)) == (keyed, True)
    assert len(proxy.ledger.effects(ref="keyed")) == 1


def test_the_size_cap_takes_the_oldest_payloads(proxy):
    proxy.configure(retention={"max_size": "250kB"})
    client = proxy.connect()
    calls = [call_id(client.call("bank__big", {"bytes": 100_000})) for _ in range(4)]
    assert proxy.cli("prune")["payloads_dropped"] == 2
    assert [proxy.show(each)["result"] is not None for each in calls] == [False, False, True, True]


def test_with_digests_no_payload_reaches_the_disk(proxy):
    proxy.configure(record="digests")
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client, ref="a-private-matter")
    gate.open()
    assert first_call(proxy, "completed")["arguments"] is None
    assert client.call("bank__charge", arguments)["structuredContent"]["ref"] == "a-private-matter"
    assert len(proxy.ledger.effects()) == 1
    assert not [path for path in proxy.home.rglob("*") if path.is_file() and b"a-private-matter" in path.read_bytes()]
