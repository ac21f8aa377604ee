"""Nothing reaches an upstream without a permit, and each permit is made from things as they are now."""

import ast
import json
from pathlib import Path

import pytest

import mcp_durable
from tests.holds.kit import ENVELOPE, begin, comes_to, events, reconfigure, refs
from tests.support.bank_tools import TOOLS
from tests.support.proxy import eventually

KEYED = {"bank/charge": {"idempotency_arg": "request_id"}}


@pytest.mark.parametrize("method", ["tools/call", "Tools/Call", "resources/read", "tasks/cancel"])
@pytest.mark.parametrize("batched", [False, True])
def test_a_request_with_no_id_never_reaches_a_wrapped_server(proxy, method, batched):
    client = proxy.connect(args=["--", *proxy.bank_command()])
    message = {"jsonrpc": "2.0", "method": method, "params": {"name": "charge", "arguments": {"ref": "a"}}}
    client.write(json.dumps([message] if batched else message) + "\n")
    client.notify("vendor/hello")
    proxy.ledger.wait_for("message", method="vendor/hello")
    assert not proxy.ledger.entries("received")
    assert not proxy.ledger.entries("message", method=method)
    eventually(lambda: "needs an id" in json.dumps(client.messages))


def test_a_tool_that_has_stopped_being_idempotent_is_not_sent_again(proxy):
    extra = proxy.root / "tools.json"
    extra.write_text("[]")
    proxy.configure({"bank": proxy.bank("--tools", extra)}, tools={"bank/set_limit": {"approval": True}})
    held = begin(proxy.connect(), "bank__set_limit", limit=5, fault="exit_after")
    proxy.kill_all()
    extra.write_text(json.dumps([{**TOOLS["set_limit"][0], "annotations": {}}]))
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "held", pause_reason="tool_changed")
    proxy.cli("resume", held)
    proxy.wait_for_state(held, "unknown", effect_class="write")
    assert len(proxy.ledger.effects("set_limit")) == 1
    assert proxy.cli("replay", held)["verified"]


def test_a_rule_that_has_stopped_calling_a_tool_idempotent_binds_a_held_call(proxy):
    proxy.configure(tools={"bank/charge": {"approval": True, "effect": "idempotent"}})
    client = proxy.connect()
    held = begin(client, "bank__charge", ref="a", fault="exit_after")
    reconfigure(proxy, client, tools={"bank/charge": {"approval": True}})
    proxy.cli("approve", held)
    comes_to(client, held, "unknown")
    assert refs(proxy) == ["a"]


@pytest.mark.parametrize("ending", ["expires", "is paused", "loses the tool"])
def test_re_sends_stop_when_the_authority_for_them_does(proxy, ending):
    proxy.configure(tools=KEYED)
    client, gate = proxy.connect(), proxy.gate()
    issued = proxy.cli("delegate", "--to", "agent", "--scope", "*", "--ttl", "8s" if ending == "expires" else "1h")
    lost = begin(client, "bank__charge", {ENVELOPE: issued["token"]}, ref="a", gate=gate.path, fault="exit_after")
    proxy.ledger.wait_for("effect")
    if ending == "expires":
        eventually(lambda: proxy.cli("envelopes")[-1]["state"] == "ended", 30)
    elif ending == "is paused":
        proxy.cli("pause", issued["id"])
    else:
        reconfigure(proxy, client, tools={"bank/charge": {**KEYED["bank/charge"], "hide": True}})
    gate.open()
    refused = eventually(lambda: events(proxy.show(lost), "probed"))
    assert "not re-sent" in refused[0]["data"]["found"]
    assert (proxy.show(lost)["state"], len(proxy.ledger.entries("received"))) == ("unknown", 1)


def modules_that_call(name):
    root = Path(mcp_durable.__file__).parent
    return {
        str(path.relative_to(root))
        for path in root.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == name
    }


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("SendPermit", "engine/steps/authorize.py"),
        ("CallResent", "engine/steps/authorize.py"),
        ("CallSent", "core/gate.py"),
        ("RequestResponded", "engine/steps/deliver.py"),
        ("CallUndelivered", "engine/steps/deliver.py"),
    ],
)
def test_sending_and_delivery_are_each_decided_in_one_place(name, module):
    assert modules_that_call(name) == {module}
