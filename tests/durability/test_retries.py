"""A retry does not run a write twice. Effects are counted in the bank's own ledger."""

import pytest

from tests.durability.kit import KEY, TIMED_OUT, first_call, timed_out, wait_for_events, words
from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id, call_meta, eventually


def test_a_retry_after_a_timeout_joins_the_call(proxy):
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client)
    retry = client.start("bank__charge", dict(reversed(arguments.items())))
    wait_for_events(proxy, "joined", 2)
    gate.open()
    result = retry.result()
    assert result["structuredContent"] == {"ref": "a", "charged": 5}
    assert call_meta(result)["replayed"]
    assert "Calling again runs it anew" in result["content"][-1]["text"]
    assert len(proxy.ledger.effects()) == 1
    assert not proxy.ledger.entries("cancelled")

    assert not call_meta(client.call("bank__charge", arguments))["replayed"]
    assert len(proxy.ledger.effects()) == 2


@pytest.mark.parametrize("how", ["close", "pid", "group", "tree"])
def test_the_work_outlives_its_editor_and_a_new_process_collects_it(proxy, how):
    gate, client = proxy.gate(), proxy.connect()
    arguments = {"ref": "a", "gate": gate.path, "effect_at": "end"}
    client.start("bank__charge", arguments)
    proxy.ledger.wait_for("received")
    client.close() if how == "close" else client.kill(how)
    assert client.stdout_closed.wait(10)
    gate.open()
    first_call(proxy, "completed")
    eventually(lambda: not proxy.processes())

    result = proxy.connect().call("bank__charge", arguments)
    assert (result["structuredContent"]["ref"], call_meta(result)["replayed"]) == ("a", True)
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize("own_worker", [False, True])
def test_a_new_process_joins_a_call_that_a_draining_worker_runs(proxy, own_worker):
    gate, client = proxy.gate(), proxy.connect()
    client.start("bank__charge", arguments := {"ref": "a", "gate": gate.path})
    proxy.ledger.wait_for("effect")
    client.kill("tree")
    retry = proxy.connect(MODERN, own_worker=own_worker).start("bank__charge", arguments)
    wait_for_events(proxy, "joined", 2)
    assert [each["draining"] for each in proxy.workspaces()] == [True, False]
    gate.open()
    assert call_meta(retry.result())["effect"] == "applied"
    assert len(proxy.ledger.effects()) == 1


def test_twelve_racing_calls_with_one_key_from_four_processes(proxy):
    clients = [proxy.connect(own_worker=own) for own in (True, True, False, False)]
    for client in clients:
        client.tools()
    racing = [client.start("bank__charge", {"ref": "a", "sleep": 0.3}, {KEY: "k"}) for client in clients * 3]
    results = [each.result() for each in racing]
    assert len({call_id(result) for result in results}) == 1
    assert sorted(call_meta(result)["replayed"] for result in results) == [False] + [True] * 11
    assert {result["structuredContent"]["ref"] for result in results} == {"a"}
    assert len(proxy.ledger.effects()) == 1


def test_a_key_replays_errors_refuses_other_arguments_and_a_new_one_runs(proxy):
    client, error = proxy.connect(), {"code": 7, "message": "Declined"}
    for spelling in (
        {"meta": {KEY: "k"}},
        {"idempotencyKey": "k"},
        {"meta": {"io.modelcontextprotocol/idempotencyKey": "k"}},
    ):
        assert client.start("bank__reply", {"error": error}, **spelling).wait()["error"] == error
    refused = client.call("bank__charge", {"ref": "b"}, {KEY: "k"})
    assert refused["isError"]
    assert call_id(refused) == proxy.calls()[0]["id"]
    assert len(proxy.ledger.effects()) == 1

    arguments, gate = timed_out(proxy, client)
    gate.open()
    client.call("bank__charge", arguments, {KEY: "new"})
    assert len(proxy.ledger.effects("charge")) == 2
    assert "idempotency" not in str(proxy.ledger.entries("received")).lower().replace(str(proxy.root).lower(), "")
    with pytest.raises(RpcError, match="256 characters; the limit is 255"):
        client.call("bank__charge", {}, {KEY: "k" * 256})


def test_deliberate_repeats_all_run(proxy):
    first, second = proxy.connect(), proxy.connect()
    for client in (first, first, second, first, second):
        assert not call_meta(client.call("bank__charge", {"ref": "row"}))["replayed"]
    gate = proxy.gate()
    beside = [client.start("bank__charge", {"ref": "side", "gate": gate.path}) for client in (first, second) * 2]
    proxy.ledger.wait_for("effect", 4, arguments={"ref": "side"})
    gate.open()
    assert len({call_id(each.result()) for each in beside}) == 4
    assert len(proxy.ledger.effects(ref="row")) == 5


def test_integers_that_a_float_would_confuse_are_not_twins(proxy):
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client, amount=2**53)
    other = client.start("bank__charge", {**arguments, "amount": 2**53 + 1})
    proxy.ledger.wait_for("effect", 2)
    gate.open()
    assert other.result()["structuredContent"]["charged"] == 2**53 + 1


@pytest.mark.parametrize("stale_by", ["time", "another write"])
def test_a_stale_undelivered_answer_stops_every_repeat_until_one_is_asked_for(proxy, stale_by):
    proxy.configure(replay_window="1ms" if stale_by == "time" else "2m")
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client)
    gate.open()
    first = first_call(proxy, "completed")
    if stale_by == "another write":
        client.call("bank__refund", {"ref": "a"})
    one_by_one = [client.call("bank__charge", arguments) for _ in range(3)]
    together = [client.start("bank__charge", arguments) for _ in range(3)]
    for told in [*one_by_one, *(each.result() for each in together)]:
        assert (told["isError"], call_id(told)) == (True, first["id"])
        assert all(part in words(told) for part in ("already done", '"charged": 5', '"run_again"'))
    assert len(proxy.ledger.effects("charge")) == 1

    verdict = {"call_id": first["id"], "outcome": "run_again", "evidence": "The user wants two."}
    again, once_more = (client.call("durable_resolve", verdict) for _ in range(2))
    assert call_id(again) == call_id(once_more) == proxy.show(first["id"])["repeated"]["successor"]
    assert (again["structuredContent"]["charged"], len(proxy.ledger.effects("charge"))) == (5, 2)
    assert not call_meta(client.call("bank__charge", arguments))["replayed"]
    assert len(proxy.ledger.effects("charge")) == 3
    assert proxy.cli("replay", first["id"])["verified"]


def test_with_no_arguments_stored_run_again_lets_the_next_call_through(proxy):
    proxy.configure(replay_window="1ms", record="digests")
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client)
    gate.open()
    first = first_call(proxy, "completed")
    assert client.call("bank__charge", arguments)["isError"]
    said = client.call("durable_resolve", {"call_id": first["id"], "outcome": "run_again", "evidence": "Wanted."})
    assert ("Calling again now runs it" in words(said), len(proxy.ledger.effects())) == (True, 1)
    client.call("bank__charge", arguments)
    assert len(proxy.ledger.effects()) == 2


def test_a_cancel_that_crosses_the_answer_takes_its_delivery_back(proxy):
    client = proxy.connect()
    pending = client.start("bank__charge", {"ref": "a"})
    pending.wait()
    pending.cancel(TIMED_OUT)
    assert call_meta(client.call("bank__charge", {"ref": "a"}))["replayed"]
    assert len(proxy.ledger.effects()) == 1


def test_a_frozen_workers_request_does_not_count_as_waiting(proxy):
    gate, client = proxy.gate(), proxy.connect()
    client.start("bank__charge", arguments := {"ref": "a", "gate": gate.path})
    proxy.ledger.wait_for("effect")
    (worker,) = proxy.workers()
    other = proxy.connect(own_worker=True)
    worker.suspend()
    retry = other.start("bank__charge", arguments)
    wait_for_events(proxy, "joined", 2)
    worker.resume()
    gate.open()
    assert call_meta(retry.result())["replayed"]
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize(("dedupe", "effects"), [("always", 1), ("off", 3)])
def test_dedupe(proxy, dedupe, effects):
    proxy.configure(tools={"bank/charge": {"dedupe": dedupe}})
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client)
    gate.open()
    client.call("bank__charge", arguments)
    client.call("bank__charge", arguments)
    assert len(proxy.ledger.effects()) == effects


def test_other_workspaces_calls_are_not_twins(proxy):
    arguments, gate = timed_out(proxy, proxy.connect())
    gate.open()
    assert not call_meta(proxy.connect(cwd=proxy.user_home).call("bank__charge", arguments))["replayed"]


@pytest.mark.parametrize(
    ("revision", "meta", "rule", "goes_on"),
    [
        ("2025-11-25", {}, {}, True),
        (MODERN, {}, {}, False),
        (MODERN, {KEY: "k"}, {}, True),
        (MODERN, {}, {"on_disconnect": "finish"}, True),
    ],
)
def test_what_a_dropped_http_stream_means(proxy, revision, meta, rule, goes_on):
    proxy.configure(tools={"bank/*": rule})
    gate, client = proxy.gate(), proxy.serve_http().connect(revision)
    pending = client.start("bank__charge", arguments := {"ref": "a", "gate": gate.path}, meta)
    proxy.ledger.wait_for("effect")
    pending.drop()
    wait_for_events(proxy, "left", 1)
    gate.open()
    first_call(proxy, "completed" if goes_on else "cancelled")
    assert bool(client.call("bank__charge", arguments, meta).get("isError")) is not goes_on
    assert len(proxy.ledger.effects()) == 1


def test_a_joined_call_is_cancelled_only_by_the_last_to_cancel(proxy):
    gate, clients = proxy.gate(), [proxy.connect(), proxy.connect()]
    first, second = (client.start("bank__charge", {"gate": gate.path}, {KEY: "k"}) for client in clients)
    wait_for_events(proxy, "joined", 2)
    proxy.ledger.wait_for("effect")
    first.cancel("user")
    wait_for_events(proxy, "left", 1)
    assert proxy.calls()[0]["state"] == "running"
    second.cancel("user")
    proxy.ledger.wait_for("cancelled")
    assert proxy.calls()[0]["state"] == "cancelled"
