"""A run is an envelope, and runs are not each other's twins."""

from tests.evidence.kit import exported
from tests.runs.kit import APPROVAL, CHARGE, LOST, charge, charged, marks, of
from tests.support.client import MODERN
from tests.support.collector import Collector, Receiver
from tests.support.issuer import Issuer
from tests.support.proxy import call_id, eventually

PROBE = {"tool": "find_charge", "arguments": {"ref": "$.arguments.ref"}, "after": "1s"}
PROBE["applied_if"] = {"path": "$.output.found", "equals": True}


def test_two_runs_with_equal_calls_are_held_apart_however_many_there_are(proxy, store):
    proxy.configure(tools=APPROVAL, hand_off_after="0.01s")
    client, runs = proxy.connect(), [*map(str, range(10)), None, *map(str, range(10, 20))]
    held = [charge(client, run=run, id="1")["id"] for run in runs]
    assert len(set(held)) == len(runs)
    assert [charge(client, run=run)["id"] for run in runs] == held
    for each in held[:2]:
        proxy.cli("approve", each)
    proxy.ledger.wait_for("effect", 2)


def test_an_unknown_write_blocks_in_every_run_and_answers_only_its_own(proxy):
    client = proxy.connect()
    lost = charge(client, LOST, run="one", id="1")
    for run in ("two", None):
        assert charge(client, LOST, run=run, id="1")["id"] == lost["id"]
    assert charged(proxy) == ["a"]
    proxy.cli("resolve", lost["id"], "applied", "--evidence", "checked")
    assert charge(client, LOST, run="two", id="1")["id"] != lost["id"]
    assert charge(client, LOST, run="one", id="1")["id"] == lost["id"]
    assert charged(proxy) == ["a", "a"]


def test_a_blocked_call_waits_for_the_probe_of_another_run_and_then_runs(proxy):
    proxy.configure(tools={"bank/charge": {"reconcile": PROBE}})
    client = proxy.connect()
    first = client.start("bank__charge", LOST, marks(run="one"))
    eventually(lambda: [each for each in proxy.calls() if each["state"] != "running" and each["attempts"]])
    second = charge(client, LOST, run="two")
    assert (second["effect"], second["replayed"]) == ("applied", False)
    assert second["id"] != call_id(first.result())
    assert charged(proxy) == ["a", "a"]


def test_a_closed_stream_leaves_a_runs_call_running(proxy):
    server, gate = proxy.serve_http(), proxy.gate()
    slow, headers = {**CHARGE, "gate": gate.path}, {"Mcp-Durable-Run": "r", "Mcp-Durable-Tool-Call-Id": "1"}
    waiting = server.connect(MODERN, headers=headers).start("bank__charge", slow)
    proxy.ledger.wait_for("effect")
    waiting.drop()
    [call] = proxy.calls()
    eventually(lambda: "left" in [each["kind"] for each in proxy.show(call["id"])["events"]])
    gate.open()
    assert charge(server.connect(MODERN), slow, run="r", id="1")["state"] == "completed"
    assert charged(proxy) == ["a"]


def test_a_run_is_limited_paused_and_cancelled_by_its_name(proxy):
    proxy.configure(hand_off_after="0.5s")
    client = proxy.connect()
    first = charge(client, run="r")["id"]
    charge(client, of("other"), run="other")
    [record] = proxy.calls("--run", "r")
    assert (record["id"], record["run"]) == (first, "r")
    assert proxy.calls("--run", record["envelope_id"]) == [record]

    proxy.cli("pause", "r")
    assert charge(client, of("b"), run="r")["pause_reason"] == "paused"
    proxy.cli("resume", "r")
    proxy.ledger.wait_for("effect", 3)
    proxy.cli("limit", "r", "--max-calls", 2)
    assert charge(client, of("c"), run="r")["state"] == "denied"
    assert proxy.cli("cancel", "r")["state"] == "cancelled"
    refused = client.call("bank__charge", of("d"), marks(run="r", attempt="2"))
    assert (refused["isError"], "takes no more calls" in refused["content"][0]["text"]) == (True, True)
    charge(client, of("e"), run="other")
    assert charged(proxy) == ["a", "other", "b", "e"]
    assert proxy.cli("cancel", "nobody", status=1)["error"]["code"] == "not_found"


def test_cancelling_the_root_stops_a_runs_calls_and_lets_the_run_go_on(proxy):
    proxy.configure(tools={"bank/refund": {"approval": True}}, hand_off_after="0.5s")
    client = proxy.connect()
    held = call_id(client.call("bank__refund", {"ref": "a"}, marks(run="r")))
    proxy.cli("cancel", proxy.cli("envelopes")[0]["id"])
    assert proxy.show(held)["state"] == "cancelled"
    charge(client, run="r")
    assert charged(proxy) == ["a"]


def test_a_name_is_its_principals_own(proxy):
    with Issuer() as issuer:
        proxy.configure(auth=issuer.auth())
        server = proxy.serve_http()
        for user in ("ada", "bob", "ada"):
            charge(server.connect(headers=issuer.bearer(user)), run="r", id="1")
    assert len(charged(proxy)) == 2
    refusal = proxy.cli("cancel", "r", status=1)["error"]
    assert refusal["code"] == "ambiguous"
    assert all(each["envelope_id"] in refusal["message"] for each in proxy.calls("--run", "r"))


def test_a_run_gives_a_delegate_nothing_more_and_is_no_level_of_delegation(proxy):
    proxy.configure(tools={"bank/echo": {"delegate": {"scope": ["bank/charge"]}}})
    grant = ("--to", "clerk", "--scope", "bank/charge", "--scope", "bank/echo", "--max-depth", 1, "--max-calls", 3)
    envelope = proxy.cli("delegate", *grant)
    charge(proxy.connect(), run="r", id="1")
    client = proxy.connect(env={"MCP_DURABLE_ENVELOPE": envelope["token"]})
    assert not charge(client, run="r", id="1")["replayed"]
    assert (
        proxy.ledger.entries("received", tool="charge")[-1]["_meta"]["mcp-durable/delegation"]["delegatee"] == "clerk"
    )
    assert client.call("bank__refund", {"ref": "a"}, marks(run="r"))["isError"]
    assert not client.call("bank__echo", {}, marks(run="r")).get("isError")
    proxy.cli("limit", proxy.calls()[0]["envelope_id"], "--max-depth", 1)
    assert [charge(client, run=run)["state"] for run in "st"] == ["completed", "denied"]
    assert charged(proxy, "refund") == []


def test_a_tool_that_calls_back_stays_in_the_run(proxy):
    proxy.configure(tools={"bank/set_limit": {"delegate": {"scope": ["bank/charge"]}}})
    client, gate = proxy.connect(env={"MCP_DURABLE_RUN": "r"}), proxy.gate()
    outer = client.start("bank__set_limit", {"gate": gate.path})
    proxy.ledger.wait_for("effect")
    token = proxy.ledger.entries("received", tool="set_limit")[0]["_meta"]["mcp-durable/envelope"]
    client.call("bank__charge", CHARGE, {"mcp-durable/envelope": token})
    gate.open()
    outer.result()
    assert [each["tool"] for each in proxy.calls("--run", "r")] == ["charge", "set_limit"]
    assert [each["run"] for each in proxy.cli("envelopes")] == [None, "r", None]


def test_webhooks_spans_and_receipts_name_the_run_and_its_calls_share_a_trace(proxy):
    own_trace = "1" * 32
    with Collector() as collector, Receiver() as receiver:
        proxy.configure(telemetry={"endpoint": collector.url}, webhooks=[{"url": receiver.url, "secret": "s"}])
        first = charge(proxy.connect(), run="r", attempt="1", id="step")["id"]
        client = proxy.connect()
        charge(client, of("b"), run="r")
        client.call("bank__charge", of("c"), {**marks(run="r"), "traceparent": f"00-{own_trace}-{'2' * 16}-01"})
        charge(client, of("d"), run="other")
        other, own, second, shared = (each["trace_id"] for each in proxy.calls())
        assert (own, second) == (own_trace, shared)
        assert other != shared

        notice = receiver.wait_for("call.ended", first)["data"]
        assert (notice["run"], notice["run_attempt"], notice["tool_call_id"]) == ("r", "1", "step")
        assert collector.wait_for_span("execute_tool", first)["run"] == "r"
    assert [each["run"] for each in exported(proxy) if each.get("invocation_id") == first] == ["r"]


def test_a_run_is_pruned_with_its_last_call_unless_it_is_paused(proxy, store):
    proxy.configure(tools={"bank/refund": {"approval": True}}, hand_off_after="0.5s")
    with proxy.connect() as client:
        for run in ("done", "paused", "waiting"):
            charge(client, of(run), run=run, attempt="1", id="1")
        client.call("bank__refund", {"ref": "a"}, marks(run="waiting"))
    proxy.cli("pause", "paused")
    eventually(lambda: not proxy.workers())
    proxy.cli("prune", "--older-than", "0s")
    assert {each["run"] for each in proxy.cli("envelopes")} == {None, "paused", "waiting"}
    assert charge(proxy.connect(), of("done"), run="done", attempt="1", id="1")["replayed"] is False
    assert exported(proxy)
