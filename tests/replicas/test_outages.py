"""Replicas that freeze, drain and die, and a database that goes away."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.replicas.team import BACKGROUND, Load, keyed, text_of
from tests.support.proxy import call_id, call_meta, eventually, free_port
from tests.support.waiting import TIMEOUT


def test_a_frozen_replicas_write_is_unknown_until_it_thaws_with_the_answer(team):
    frozen, other = team.start(2)
    gate = team.proxy.gate()
    arguments = {"ref": "a", "amount": 5, "gate": gate.path}
    pending = frozen.client.start("bank__charge", arguments)
    team.ledger.wait_for("effect")
    frozen.process.send_signal(signal.SIGSTOP)
    gate.open()
    retry = other.client.call("bank__charge", arguments, timeout=60)  # it joins, and waits out the lease
    assert (retry["isError"], call_meta(retry)["state"]) == (True, "unknown")
    assert "was not sent" in text_of(other.client.call("bank__charge", arguments))
    frozen.process.send_signal(signal.SIGCONT)
    team.proxy.wait_for_state(call_id(retry), "completed", effect="applied")
    assert call_id(pending.result()) == call_id(retry)
    assert len(team.ledger.entries("received", tool="charge")) == 1
    assert not frozen.client.call("bank__charge", {"ref": "b"}).get("isError")


def test_with_the_database_down_no_write_is_sent_and_calls_in_flight_are_recorded_later(team, postgres):
    replica, other = team.start(2)
    gate, long_gate = team.proxy.gate(), team.proxy.gate()
    in_flight = replica.client.start("bank__charge", {"ref": "a", "amount": 5, "gate": gate.path})
    outlasting = other.client.start("bank__charge", {"ref": "long", "amount": 7, "gate": long_gate.path})
    team.ledger.wait_for("effect", 2)
    postgres.stop()
    other.process.send_signal(signal.SIGSTOP)  # so that it is not the first one back

    refused = replica.client.call("bank__charge", {"ref": "b"})
    assert refused["isError"]
    assert "was not sent" in text_of(refused)
    assert replica.client.call("bank__echo", {"text": "hi"})["structuredContent"] == {"text": "hi"}
    eventually(lambda: replica.status("/readyz") == 503)
    assert replica.status("/healthz") == 200
    gate.open()
    answer = in_flight.result()
    assert answer["structuredContent"]["charged"] == 5

    postgres.start()
    eventually(lambda: replica.status("/readyz") == 200)
    assert team.proxy.show(call_id(answer))["state"] == "completed"
    assert [call["state"] for call in team.proxy.calls() if call["arguments"].get("ref") == "long"] == ["running"]
    other.process.send_signal(signal.SIGCONT)
    long_gate.open()
    assert outlasting.result()["structuredContent"]["charged"] == 7
    assert not team.ledger.entries("received", arguments={"ref": "b"})
    assert postgres.password not in replica.stderr + text_of(refused)


def test_reads_in_flight_outlast_a_crash_of_the_database(team, postgres):
    [replica], gate = team.start(1), team.proxy.gate()
    reads = [replica.client.start("bank__echo", {"text": str(n), "gate": gate.path}) for n in range(5)]
    team.ledger.wait_for("received", 5)
    postgres.restart(crash=True)
    gate.open()
    assert [read.result()["structuredContent"]["text"] for read in reads] == list("01234")
    assert [call["state"] for call in team.proxy.calls()] == ["completed"] * 5


@pytest.mark.parametrize("command", [("serve", "--http", "127.0.0.1:{port}"), ("serve",), ("calls",)], ids=" ".join)
def test_a_wrong_store_url_exits_2_without_its_password(proxy, postgres, command):
    proxy.configure(store=postgres.url().replace(postgres.password, "hunter2"))
    done = proxy.run(*(word.format(port=free_port()) for word in command))
    assert done.returncode == 2
    assert "password authentication failed" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_sigterm_drains_a_replica(team):
    leaving, staying = team.start(2)
    gate = team.proxy.gate()
    awaited = leaving.client.start("bank__charge", {"ref": "a", "amount": 5, "gate": gate.path})
    handed_off = leaving.client.call("bank__charge", {"ref": "b", "amount": 6, "gate": gate.path}, BACKGROUND)
    team.ledger.wait_for("effect", 2)
    leaving.process.terminate()
    eventually(lambda: leaving.status("/readyz") == 503)
    assert leaving.process.poll() is None
    gate.open()
    assert awaited.result()["structuredContent"]["charged"] == 5
    assert leaving.process.wait(TIMEOUT) == 0
    assert staying.client.call("durable_wait", {"call_id": call_id(handed_off)})["structuredContent"]["charged"] == 6
    assert len(team.proxy.cli("status")["workers"]) == 1


def test_a_write_that_outlasts_drain_timeout_is_unknown_and_is_not_sent_again(team):
    leaving, staying = team.start(2, drain_timeout="500ms")
    arguments = {"ref": "a", "gate": team.proxy.gate().path}
    leaving.client.start("bank__charge", arguments, keyed("order-1"))
    team.ledger.wait_for("effect")
    leaving.process.terminate()
    leaving.process.wait(TIMEOUT)
    assert team.only_call()["state"] == "unknown"
    assert call_meta(staying.client.call("bank__charge", arguments, keyed("order-1")))["state"] == "unknown"
    assert len(team.ledger.entries("received", tool="charge")) == 1


@pytest.mark.timeout(300)
def test_restarts_and_kills_under_load_run_nothing_twice_and_lose_nothing(team, postgres):
    load = Load(team.start(3))

    def replace(number):
        load.replicas[number].process.kill()
        load.replicas[number] = team.add()

    faults = [postgres.restart, lambda: replace(0), lambda: postgres.restart(crash=True), lambda: replace(1)]
    with ThreadPoolExecutor(12) as pool:
        clients = [pool.submit(load.run, seed) for seed in range(12)]
        try:
            for fault in faults:
                load.wait_for_more()
                fault()
            load.wait_for_more()
        finally:
            load.stopped.set()
        for client in clients:
            client.result()

    eventually(lambda: not team.proxy.calls("--state", "running"), 60, interval=1)
    effects = Counter(effect["arguments"]["ref"] for effect in team.ledger.effects("charge"))
    recorded = {call["arguments"]["ref"]: call["effect"] for call in team.proxy.calls() if call["effect"] != "none"}
    answered = {ref for ref, state in load.told.items() if state == "completed"}
    assert set(effects.values()) == {1}
    assert len(answered) >= 80
    assert answered <= {ref for ref, effect in recorded.items() if effect == "applied"} <= set(effects) <= set(recorded)
    assert set(recorded) == set(load.told)
