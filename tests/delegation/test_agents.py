"""Agents as tools: the `delegate` rule, alone and through two proxies."""

import json
from pathlib import Path

import pytest

from tests.delegation.kit import files_with, issue
from tests.holds.kit import ENVELOPE, begin, collect, comes_to, refs, standing, words
from tests.support import tools
from tests.support.proxy import COMMAND, call_id, free_port

DELEGATES = {"delegate": {"scope": ["bank/charge", "bank/refund"], "max_calls": 3}}


def handed(proxy, count=1):
    """The `_meta` of the latest call to `echo`, which stands for an agent here."""
    return proxy.ledger.wait_for("received", count, tool="echo")[-1]["_meta"]


def test_a_real_sub_agent_calls_back_and_is_cancelled_with_the_outer_call(proxy):
    port, script = free_port(), str(Path(__file__).with_name("sub_agent.py"))
    clerk = {"command": str(tools.python_env("agents") / "python"), "args": [script, f"http://127.0.0.1:{port}/mcp"]}
    clerk |= {"env": {"FASTMCP_CHECK_FOR_UPDATES": "off"}}
    proxy.configure(
        {"bank": proxy.bank(), "clerk": clerk}, tools={"clerk/run": {"delegate": {"scope": ["bank/charge"]}}}
    )
    client = proxy.serve_http(port=port).connect()

    result = client.call("clerk__run", {"charge": {"ref": "a", "amount": 5}}, timeout=100)
    assert "Offered ['bank__charge']" in words(result)
    assert "'charged': 5" in words(result)
    slow = {"ref": "b", "gate": proxy.gate().path, "effect_at": "end"}
    pending = client.start("clerk__run", {"charge": slow})
    proxy.ledger.wait_for("received", arguments=slow)
    pending.cancel("the user pressed stop")
    proxy.ledger.wait_for("cancelled", arguments=slow)

    inner, outer, first_inner, first_outer = proxy.calls()
    assert (inner["state"], outer["state"], refs(proxy)) == ("cancelled", "cancelled", ["a"])
    assert inner["cancel"]["by"] == f"call {outer['id']}"
    assert first_inner["trace_id"] == first_outer["trace_id"] != outer["trace_id"] == inner["trace_id"]
    assert "logs its token: ***" in (proxy.home / "logs" / "clerk.log").read_text()
    assert not files_with(proxy.home, words(result).split()[-1])


def test_a_child_token_is_scoped_budgeted_and_lives_as_long_as_its_call(proxy):
    proxy.configure(tools={"bank/echo": DELEGATES, "bank/refund": {"approval": True}})
    client, gate = proxy.connect(), proxy.gate()
    narrow = issue(proxy, "narrow", scope=["bank/echo"])
    assert "delegate rule cannot be met" in words(client.call("bank__echo", {}, narrow.meta))

    boss = issue(proxy, "boss", "--max-outstanding", "1")
    outer = begin(client, "bank__echo", boss.meta, gate=gate.path)
    meta = handed(proxy)
    next_agent = begin(client, "bank__echo", boss.meta)
    comes_to(client, next_agent, "backpressure")
    assert meta["mcp-durable/delegation"] == {
        "delegator": "boss",
        "delegatee": "bank/echo",
        "tool_call_id": outer,
        "capability_scope": ["bank/charge", "bank/refund"],
        "cancellation_epoch": 0,
    }
    child = {ENVELOPE: meta[ENVELOPE]}
    held = begin(client, "bank__refund", child)
    tried = [("balance", ""), ("charge", "a"), ("charge", "b"), ("charge", "c")]
    states = [standing(client.call(f"bank__{tool}", {"ref": ref}, child)) for tool, ref in tried]
    assert states == ["denied", "completed", "completed", "denied"]

    gate.open()
    assert [standing(collect(client, id)) for id in (outer, held, next_agent)] == [
        "completed",
        "cancelled",
        "completed",
    ]
    assert "has ended" in words(client.call("bank__charge", {"ref": "late"}, child))
    assert handed(proxy, 2)[ENVELOPE] != meta[ENVELOPE]
    assert refs(proxy) == ["a", "b"]


@pytest.mark.parametrize("homes", ["one home", "two homes"])
def test_delegation_passes_through_two_proxies(proxy, homes):
    home, catalog = proxy.home if homes == "one home" else proxy.root / "inner-home", proxy.root / "inner.json"
    asks = {"tools": {"bank/refund": {"approval": {"elicit": True}}}, "hand_off_after": 2}
    catalog.write_text(json.dumps({"mcpServers": {"bank": proxy.bank()}, "durable": asks}))
    inner = {"command": COMMAND, "args": ["serve", "--home", str(home), "--config", str(catalog)]}
    proxy.configure({"in": inner}, tools={"in/bank__echo": {"delegate": {"scope": ["in/bank__charge"]}}})
    helper, gate = issue(proxy, "helper", scope=["in/*"]), proxy.gate()
    agrees = {"elicitation/create": lambda params: {"action": "accept"}}
    client = proxy.connect(env=helper.env, capabilities={"elicitation": {}}, handlers=agrees)

    plain = client.call("in__bank__charge", {"ref": "plain"})
    meta = proxy.ledger.entries("received")[0]["_meta"]
    assert (meta["mcp-durable/delegation"]["delegatee"], ENVELOPE in meta) == ("helper", False)
    assert meta["mcp-durable/delegation"]["tool_call_id"] == call_id(plain)
    assert "approval" in words(client.call("in__bank__refund"))
    assert not client.questions
    root = proxy.show(call_id(plain))["envelope_id"]
    for tool, arguments in (("in__durable_calls", {}), ("in__durable_cancel", {"id": root})):
        assert "Nothing was done" in words(client.call(tool, arguments))

    outer = begin(client, "in__bank__echo", gate=gate.path)
    child = {ENVELOPE: handed(proxy)[ENVELOPE]}
    assert handed(proxy)["mcp-durable/delegation"]["capability_scope"] == ["in/bank__charge"]
    assert standing(client.call("in__bank__balance", {}, child)) == "denied"
    begin(client, "in__bank__charge", child, ref="inner", gate=gate.path, effect_at="end")
    proxy.ledger.wait_for("received", arguments={"ref": "inner"})
    client.call("durable_cancel", {"id": outer})
    assert {each["tool"] for each in proxy.ledger.wait_for("cancelled", 2)} == {"echo", "charge"}
    assert (refs(proxy), refs(proxy, "refund")) == (["plain"], [])
    assert not files_with(home, helper.token, child[ENVELOPE]) + files_with(proxy.home, helper.token, child[ENVELOPE])
