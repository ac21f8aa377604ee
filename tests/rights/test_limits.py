"""A rule's `deny`, `rate_limit` and `max_concurrent`, on one machine."""

import sqlite3
from contextlib import closing

import pytest

from mcp_durable.client.outcomes import Denied, conclude
from tests.holds.kit import KEY, after, begin, collect, comes_to, refs, standing, stands, words
from tests.support.proxy import call_meta, eventually

STEP = {"mcp-durable/tool-call-id": "step"}
HOURLY = {"requests": 2, "per": "1h"}


def test_only_a_call_that_is_sent_uses_up_a_limit(proxy):
    large = {"when": {"path": "$.arguments.amount", "greater_than": 100}, "reason": "large charges go by hand"}
    rules = {"bank/charge": {"rate_limit": HOURLY, "deny": large}, "bank/?ind_*": {"rate_limit": HOURLY}}
    proxy.configure(tools=rules)
    client = proxy.connect()

    def charge(ref, meta=None, amount=5):
        return client.call("bank__charge", {"ref": ref, "amount": amount}, meta)

    assert "denied: large charges go by hand. Nothing was sent" in words(charge("large", amount=101))
    assert "of another type" in words(charge("text", amount="5"))
    assert [standing(charge("a", {KEY: "a"})) for _ in range(3)] == ["completed"] * 3
    assert standing(charge("b")) == "completed"
    refused = charge("c", STEP)
    assert f"Try again in {call_meta(refused)['retry_after']} seconds" in words(refused)
    with pytest.raises(Denied) as raised:
        conclude(refused, call_meta(refused), replayed=False)
    assert 3500 < raised.value.retry_after <= 3600
    assert call_meta(charge("a", {KEY: "a"}))["replayed"]

    reads = [client.start("bank__find_charge", {"ref": str(nth)}) for nth in range(5)]
    assert [standing(each.result()) for each in reads] == ["completed"] * 2 + ["denied"] * 3
    assert len(proxy.ledger.entries("received", tool="find_charge")) == 2

    proxy.configure(tools={"bank/charge": {"rate_limit": {**HOURLY, "requests": 3}}})
    assert [standing(each) for each in (charge("c", STEP), charge("d"))] == ["completed", "denied"]
    assert refs(proxy) == ["a", "b", "c"]


def test_a_call_that_was_promised_waits_for_room_and_a_retry_takes_none(proxy):
    proxy.configure(tools={"bank/*": {"max_concurrent": 1}, "bank/balance": {"max_concurrent": None}})
    client, gate = proxy.connect(), proxy.gate()
    slow = {"ref": "slow", "gate": gate.path}
    first = client.start("bank__charge", slow)
    proxy.ledger.wait_for("effect")
    first.cancel("Request timed out")
    retry = client.start("bank__charge", slow)
    assert "the limit of 1 call at once is reached (bank/*)" in words(client.call("bank__refund"))
    assert standing(client.call("bank__balance")) == "completed"
    timed = begin(client, "bank__charge", {"mcp-durable/not-before": after(0.3)}, ref="timed")
    eventually(lambda: stands(client, timed) != "timer", interval=0.1)
    comes_to(client, timed, "limited")
    assert refs(proxy) == ["slow"]
    gate.open()
    assert standing(retry.result()) == standing(collect(client, timed)) == "completed"
    assert refs(proxy) == ["slow", "timed"]
    assert proxy.cli("replay", timed)["verified"]


def test_pruning_forgets_a_count_only_once_its_limit_cannot_need_it(proxy):
    proxy.configure(tools={"bank/charge": {"rate_limit": {"requests": 1, "per": "7d"}}})
    client = proxy.connect()
    client.call("bank__charge", {"ref": "a"})
    with closing(sqlite3.connect(proxy.home / "journal.db", timeout=30, isolation_level=None)) as journal:
        journal.execute("INSERT INTO limit_uses VALUES ('/of a rule that is gone/', 'c_1', 1, 2)")
        proxy.cli("prune")
        assert journal.execute("SELECT count(*) FROM limit_uses").fetchall() == [(1,)]
    assert standing(client.call("bank__charge", {"ref": "b"})) == "denied"
