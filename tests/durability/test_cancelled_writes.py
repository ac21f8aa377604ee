"""A write that was cancelled after sending is uncertain: it stops its twins, and is shown so, until it is settled."""

import time

import pytest

from tests.durability.kit import first_call, words
from tests.evidence.kit import RECONCILE
from tests.support.client import RpcError
from tests.support.proxy import call_id, call_meta


def cancelled_write(proxy, client, **more):
    gate = proxy.gate()
    pending = client.start("bank__charge", arguments := {"ref": "a", "gate": gate.path, **more})
    proxy.ledger.wait_for("received")
    pending.cancel("the user pressed stop")
    proxy.ledger.wait_for("cancelled")
    gate.open()
    return arguments


@pytest.mark.parametrize(("verdict", "effects"), [("applied", 1), ("not_applied", 2), ("run_again", 2)])
def test_no_retry_is_sent_until_a_verdict(proxy, store, verdict, effects):
    client = proxy.connect()
    arguments = cancelled_write(proxy, client)
    for retrying in (client, client, client, proxy.connect(), client):
        refused = retrying.call("bank__charge", arguments)
        assert (refused["isError"], "may have taken effect" in words(refused)) == (True, True)
    with pytest.raises(RpcError, match="may have taken effect"):
        client.call("bank__charge", arguments, task={})
    assert len(proxy.ledger.effects()) == 1

    settled = client.call("durable_resolve", {"call_id": call_id(refused), "outcome": verdict, "evidence": "I looked."})
    if verdict != "run_again":
        assert "the proxy did not check it" in words(settled)
        assert not client.call("bank__charge", arguments).get("isError")
    assert len(proxy.ledger.effects()) == effects


def test_run_again_that_was_meant_for_an_uncertain_write_is_refused_once_it_is_settled(proxy):
    client = proxy.connect()
    arguments = cancelled_write(proxy, client)
    id = proxy.calls()[0]["id"]
    proxy.cli("resolve", id, "applied", "--evidence", "The statement has it.")
    assert (
        proxy.cli("resolve", id, "run_again", "--evidence", "I did not look.", status=1)["error"]["code"] == "moved_on"
    )

    for _ in range(2):
        with pytest.raises(RpcError, match="already done"):
            client.call("bank__charge", arguments, task={})
    assert len(proxy.ledger.effects()) == 1
    proxy.cli("resolve", id, "run_again", "--evidence", "A second one is wanted.")
    assert len(proxy.ledger.wait_for("effect", 2)) == 2


def test_time_ends_the_block_of_a_cancelled_write_and_never_that_of_a_lost_answer(proxy):
    proxy.configure(twin_window="300ms")
    client = proxy.connect()
    arguments, lost = cancelled_write(proxy, client), {"ref": "lost", "fault": "exit_after"}
    client.call("bank__charge", lost)
    time.sleep(0.4)
    assert call_meta(client.call("bank__charge", arguments))["effect"] == "applied"
    assert "was not sent" in words(client.call("bank__charge", lost))
    assert len(proxy.ledger.effects(ref="lost")) == 1


@pytest.mark.parametrize(
    ("effect_at", "trusted", "effect"),
    [("start", False, "applied"), ("end", False, "unknown"), ("end", True, "applied")],
)
def test_a_retry_waits_for_the_rules_probe(proxy, effect_at, trusted, effect):
    proxy.configure(tools={"bank/charge": {"reconcile": {**RECONCILE, "trust_absence": trusted}}})
    client = proxy.connect()
    result = client.call("bank__charge", cancelled_write(proxy, client, effect_at=effect_at))
    assert (call_meta(result)["effect"], bool(result.get("isError"))) == (effect, effect == "unknown")
    assert len(proxy.ledger.effects()) == (effect == "applied")
    assert proxy.cli("replay", proxy.calls()[-1]["id"])["verified"]


def test_it_is_counted_and_listed_as_uncertain_until_it_is_settled(proxy, store):
    client = proxy.connect()
    cancelled_write(proxy, client)
    record = first_call(proxy, "cancelled", uncertain=True, terminal_ack="unconfirmed")

    def counts():
        [outcomes] = [each for each in proxy.cli("doctor")["checks"] if each["name"] == "outcomes"]
        listed = client.call("durable_calls", {"state": "unknown"})["structuredContent"]["calls"]
        either = proxy.calls("--state", "unknown", "--state", "denied")
        lists = [len(each) for each in (proxy.calls("--state", "unknown"), either, listed)]
        return [
            proxy.cli("status")["calls"]["unknown"],
            proxy.cli("stats")["uncertain"],
            outcomes["unknown"],
            *lists,
        ]

    assert counts() == [1] * 6
    assert proxy.cli("stats")["unknown_outcomes"] == 1
    assert "cancelled (uncertain)" in proxy.run("calls").stdout
    proxy.cli("resolve", record["id"], "applied", "--evidence", "The statement has it.")
    assert counts() == [0] * 6
