"""When an answer is lost the proxy says so, sends nothing more, and settles it where it can."""

import pytest

from tests.durability.kit import BACKGROUND, KEY, first_call, words
from tests.support.proxy import call_id, call_meta

RECONCILE = {
    "tool": "find_charge",
    "arguments": {"ref": "$.arguments.ref"},
    "after": "100ms",
    "applied_if": {"path": "$.output.found", "equals": True},
}
LOST = {"ref": "a", "fault": "exit_after", "fault_times": 1}
NOT_TAKEN = {**LOST, "fault": "exit_before"}


def standing(result):
    return call_meta(result)["state"], call_meta(result)["effect"]


def killed_mid_call(proxy, **arguments):
    gate = proxy.gate()
    arguments = {"ref": "a", "gate": gate.path, **arguments}
    proxy.connect().start("bank__charge", arguments)
    proxy.ledger.wait_for("received" if arguments.get("effect_at") == "end" else "effect")
    proxy.kill_all()
    gate.open()
    return arguments


def test_every_process_killed_mid_call(proxy):
    arguments = killed_mid_call(proxy)
    (record,) = proxy.calls()
    assert (record["state"], record["effect"]) == ("unknown", "unknown")
    client = proxy.connect()
    for _ in range(3):
        result = client.call("bank__charge", arguments)
        assert (result["isError"], call_id(result), standing(result)) == (True, record["id"], ("unknown", "unknown"))
        assert "durable_resolve" in words(result)
    assert client.call("durable_cancel", {"id": record["id"]})["isError"]
    assert standing(client.call("bank__charge", arguments, BACKGROUND)) == ("unknown", "unknown")
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize(
    ("transport", "era", "fault"),
    [
        ("stdio", "legacy", "exit_after"),
        ("http", "legacy", "504"),
        ("http", "legacy", "cut"),
        ("http", "modern", "cut"),
    ],
)
def test_a_lost_answer_is_unknown(proxy, transport, era, fault):
    proxy.configure({"bank": proxy.bank("--era", era, transport=transport)})
    client = proxy.connect()
    for _ in range(2):
        assert standing(client.call("bank__charge", {**LOST, "fault": fault})) == ("unknown", "unknown")
    assert len(proxy.ledger.entries("received")) == 1
    after = client.call("bank__balance")
    assert ("was restarted" in words(after)) is (transport == "stdio")


def test_the_first_verdict_wins(proxy):
    client = proxy.connect()
    lost = call_id(client.call("bank__charge", LOST))
    assert client.call("durable_resolve", {"call_id": lost, "outcome": "applied"})["isError"]
    settled = client.call("durable_resolve", {"call_id": lost, "outcome": "applied", "evidence": "It is listed."})
    assert (settled["isError"], standing(settled)) == (False, ("completed", "applied"))
    assert proxy.cli("resolve", lost, "applied", "--evidence", "again")["verdict"]["evidence"] == "It is listed."
    assert "first verdict" in proxy.cli("resolve", lost, "not_applied", "--evidence", "x", status=1)["error"]["message"]

    replayed = client.call("bank__charge", LOST)
    assert (call_id(replayed), call_meta(replayed)["replayed"]) == (lost, True)
    assert len(proxy.ledger.effects()) == 1
    assert proxy.cli("replay", lost)["verified"]


def test_not_applied_frees_the_twin_and_the_key(proxy):
    proxy.configure(tools={"bank/charge": {"resolve": "operator"}})
    client = proxy.connect()
    lost = client.call("bank__charge", NOT_TAKEN, {KEY: "k"})
    assert f"mcp-durable resolve {call_id(lost)}" in words(lost)
    assert client.call("durable_resolve", {"call_id": call_id(lost), "outcome": "not_applied", "evidence": "x"})[
        "isError"
    ]
    assert standing(client.call("bank__charge", NOT_TAKEN, {KEY: "k"})) == ("unknown", "unknown")
    proxy.cli("resolve", call_id(lost), "not_applied", "--evidence", "Not in the statement.")
    assert standing(client.call("bank__charge", NOT_TAKEN, {KEY: "k"})) == ("completed", "applied")
    assert len(proxy.ledger.effects()) == 1


def test_run_again_is_a_new_call_that_takes_over_the_key(proxy):
    client = proxy.connect()
    lost = call_id(client.call("bank__charge", LOST, {KEY: "k"}))
    verdict = {"call_id": lost, "outcome": "run_again", "evidence": "A duplicate is harmless."}
    again = client.call("durable_resolve", verdict)
    assert (again["structuredContent"]["ref"], standing(again)) == ("a", ("completed", "applied"))
    assert call_id(again) != lost
    assert call_id(client.call("durable_resolve", verdict)) == call_id(again)
    assert call_id(client.call("bank__charge", LOST, {KEY: "k"})) == call_id(again)
    assert len(proxy.ledger.effects()) == 2


def test_run_again_from_a_command_starts_a_worker(proxy):
    killed_mid_call(proxy, effect_at="end")
    verdict = proxy.cli("resolve", proxy.calls()[0]["id"], "run_again", "--evidence", "x")["verdict"]
    proxy.wait_for_state(verdict["successor"], "completed")
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize("effect_at", ["start", "end"])
def test_reconcile_settles_either_way_after_a_kill(proxy, effect_at):
    proxy.configure(tools={"bank/charge": {"reconcile": RECONCILE}})
    arguments = killed_mid_call(proxy, effect_at=effect_at)
    result = proxy.connect().call("bank__charge", arguments)
    assert (bool(result.get("isError")), standing(result)) == (False, ("completed", "applied"))
    assert proxy.calls()[-1]["verdict"]["outcome"] == ("applied" if effect_at == "start" else "not_applied")
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize(
    ("probe", "ends"),
    [
        ({}, ("unknown", "unknown")),
        ({"trust_absence": True}, ("failed", "none")),
        ({"trust_absence": True, "tool": "job_status"}, ("unknown", "unknown")),
        ({"trust_absence": True, "applied_if": {"path": "$.output.found", "equals": "yes"}}, ("unknown", "unknown")),
        ({"arguments": {"ref": "a"}}, ("completed", "applied")),
    ],
    ids=["absence", "trusted absence", "probe errs", "wrong type", "found"],
)
def test_what_a_probe_settles_while_the_server_may_still_be_working(proxy, probe, ends):
    rule = {"reconcile": {**RECONCILE, "arguments": {"ref": "elsewhere"}, **probe}}
    proxy.configure({"bank": proxy.bank(transport="http")}, tools={"bank/charge": rule})
    assert standing(proxy.connect().call("bank__charge", {**LOST, "fault": "504"})) == ends
    assert len(proxy.ledger.entries("received", tool="charge")) == 1


def test_a_call_is_re_sent_under_its_own_key(proxy):
    proxy.configure(tools={"bank/charge": {"idempotency_arg": "request_id"}})
    result = proxy.connect().call("bank__charge", LOST)
    assert (result["structuredContent"]["ref"], standing(result)) == ("a", ("completed", "applied"))
    assert [each["arguments"]["request_id"] for each in proxy.ledger.entries("received")] == [call_id(result)] * 2
    assert len(proxy.ledger.effects()) == 1


@pytest.mark.parametrize(("tool", "effect"), [("echo", "none"), ("set_limit", "applied")])
def test_what_is_safe_to_repeat_is_retried(proxy, tool, effect):
    client = proxy.connect()
    assert standing(client.call(f"bank__{tool}", LOST)) == ("completed", effect)
    assert proxy.calls()[0]["attempts"] == 2
    assert call_meta(client.call(f"bank__{tool}", {"fault": "exit_before"}))["state"] == "failed"


def test_an_idempotent_call_is_not_repeated_over_a_later_write(proxy):
    gate, client = proxy.gate(), proxy.connect()
    earlier = client.start("bank__set_limit", {**LOST, "limit": 1, "gate": gate.path})
    proxy.ledger.wait_for("effect")
    client.call("bank__set_limit", {"limit": 2})
    gate.open()
    assert standing(earlier.result()) == ("failed", "unknown")
    assert [each["arguments"]["limit"] for each in proxy.ledger.effects()] == [1, 2]


def test_annotations_count_only_where_they_are_trusted(proxy):
    proxy.configure({"bank": {**proxy.bank(), "trust_annotations": False}})
    assert standing(proxy.connect().call("bank__echo", LOST)) == ("unknown", "unknown")


def test_a_handed_off_read_is_retried_by_the_next_worker(proxy):
    gate = proxy.gate()
    doomed = proxy.connect(env={"MCP_DURABLE_CRASH_AT": "after_response"})
    read = call_id(doomed.call("bank__echo", {"text": "t", "gate": gate.path}, BACKGROUND))
    assert doomed.stdout_closed.wait(10)
    gate.open()
    assert proxy.connect().call("durable_wait", {"call_id": read})["structuredContent"]["text"] == "t"


def test_a_deadline_is_a_cancel(proxy):
    proxy.configure(tools={"bank/charge": {"deadline": "300ms"}})
    result = proxy.connect().call("bank__charge", {"gate": proxy.gate().path})
    assert (standing(result), "deadline" in words(result)) == (("cancelled", "unknown"), True)
    proxy.ledger.wait_for("cancelled")
    first_call(proxy, "cancelled", terminal_ack="unconfirmed")


def test_a_cancel_from_another_process_records_the_late_answer(proxy):
    gate = proxy.gate()
    pending = proxy.connect().start("bank__charge", {"ref": "a", "gate": gate.path, "on_cancel": "answer"})
    proxy.ledger.wait_for("effect")
    running = proxy.calls()[0]["id"]
    assert proxy.cli("cancel", running, "--reason", "Wrong account")["state"] == "cancelled"
    assert proxy.ledger.wait_for("cancelled")[0]["reason"] == "Wrong account"
    assert standing(pending.result()) == ("cancelled", "unknown")
    gate.open()
    record = proxy.wait_for_state(running, "cancelled", effect="applied", terminal_ack="answered")
    assert record["result"]["structuredContent"]["ref"] == "a"
