"""What we judge is what a server reads, also one that ignores the case of keys."""

import json
import sys
from pathlib import Path

import pytest

from tests.delegation.kit import issue
from tests.holds.kit import BACKGROUND, EVERY_CONTROL_TOOL, after, begin, collect, comes_to, standing, words
from tests.support.client import MODERN, RpcError
from tests.support.proxy import COMMAND, call_id, eventually

OVER_100 = {"approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}}}


def go_command(proxy):
    return [sys.executable, "-S", str(Path(__file__).with_name("go_server.py")), str(proxy.ledger.path)]


def go_entry(proxy):
    command, *args = go_command(proxy)
    return {"go": {"command": command, "args": args}}


def connect(proxy, mode, **durable):
    """A client, and the prefix of the server's tools."""
    if mode == "wrapped":
        proxy.configure({}, **durable)
        return proxy.connect(args=["--name", "go", "--", *go_command(proxy)]), ""
    proxy.configure(go_entry(proxy), **durable)
    return (proxy.serve_http().connect(MODERN) if mode == "http" else proxy.connect()), "go__"


def assert_denied(result, *keys):
    assert standing(result) == "denied"
    assert all(json.dumps(key, ensure_ascii=False) in words(result) for key in keys)
    assert "Nothing was sent" in words(result)


@pytest.mark.parametrize("mode", ["catalog", "wrapped", "http"])
def test_another_spelling_of_a_guarded_key_is_refused(proxy, mode):
    client, prefix = connect(proxy, mode, tools={"go/charge": OVER_100, "go/wipe": {"hide": True}})
    for key in ("Amount", "AMOUNT", "a_mount"):
        assert_denied(client.call(f"{prefix}charge", {"amount": 1, key: 5000}), key, "amount")
    assert_denied(client.call(f"{prefix}charge", {"Amount": 5000}), "Amount", "amount")
    dodges = {"Name": "wipe", "Arguments": {"amount": 5000}, "argument\u017f": {"amount": 5000}, "_Meta": {}}
    for key, value in dodges.items():
        with pytest.raises(RpcError, match=f'"{key}" for "'):
            client.call(f"{prefix}charge", {"amount": 1}, **{key: value})
    for key in ("MCP-Durable/Delegation", "mcp-durable/call-ID", "ProgressTo\u212aen", "TraceParent"):
        with pytest.raises(RpcError, match="Nothing was sent"):
            client.call(f"{prefix}charge", {"amount": 1}, {key: "forged"})
    assert not proxy.ledger.effects()

    client.call(f"{prefix}note", {"text": "a", "Text": "b"}, {"Vendor": 1, "vendor": 2, "progress_token": 3})
    client.call(f"{prefix}charge", {"amount": 1, "memo": "a", "Memo": "b", "deeper": {"Amount": 5000}})
    read = [each["arguments"] for each in proxy.ledger.effects()]
    assert read == [{"text": "b"}, {"amount": 1, "request_id": None}]


def test_whatever_a_rule_reads_or_writes_has_one_spelling(proxy):
    when = [
        {"path": "$.arguments.lines[1].sku", "equals": "gold"},
        {"path": "$.arguments.to", "one_of": [{"bank": "offshore"}]},
    ]
    probe = {"tool": "note", "applied_if": {"path": "$.output.found", "equals": True}}
    rule = {
        "approval": {"when": when},
        "idempotency_arg": "request_id",
        "reconcile": {**probe, "arguments": {"text": "$.arguments.ref"}},
        "compensate": {"tool": "note", "arguments": {"text": ["$.arguments.account"]}},
    }
    client, _ = connect(proxy, "catalog", tools={"go/charge": rule}, control_tools=EVERY_CONTROL_TOOL)
    honest = {"lines": [{"SKU": "any"}, {"sku": "tin"}], "to": {"bank": "home"}, "ref": "a", "account": "b"}
    dodges = {
        "s\u212au": {"lines": [{}, {"sku": "tin", "s\u212au": "gold"}]},
        "Lines": {"Lines": []},
        "Bank": {"to": {"Bank": "offshore"}},
        "requestId": {"requestId": "mine"},
        "Ref": {"Ref": "b"},
        "Account": {"Account": "c"},
    }
    for key, dodge in dodges.items():
        assert_denied(client.call("go__charge", honest | dodge), key)
        assert_denied(client.call("durable_start", {"tool": "go__charge", "arguments": honest | dodge}), key)
    assert not proxy.ledger.effects()
    assert standing(client.call("go__charge", honest)) == "completed"


def test_a_scope_is_not_dodged_in_any_method(proxy):
    client, _ = connect(proxy, "catalog")
    small = {"path": "$.arguments.amount", "at_most": 100}
    scope = [json.dumps({"tool": each, "when": small}) for each in ("go/charge", "go/prompt:open")]
    delegate = issue(proxy, "agent", scope=[*scope, "go/resource:open://*"])
    assert_denied(client.call("go__charge", {"amount": 1, "Amount": 5000}, delegate.meta), "Amount", "amount")
    prompt, about = {"name": "go__open", "arguments": {"amount": 1}}, {"argument": {"name": "a", "value": ""}}
    ref = {"type": "ref/resource", "uri": "open://a"}
    for method, params in [
        ("prompts/get", {**prompt, "Name": "secret"}),
        ("prompts/get", {**prompt, "ARGUMENTS": {"amount": 5000}}),
        ("prompts/get", {**prompt, "arguments": {"amount": 1, "Amount": 5000}}),
        ("resources/read", {"uri": "open://a", "URI": "secret://a"}),
        ("resources/subscribe", {"uri": "open://a", "Uri": "secret://a"}),
        ("completion/complete", {**about, "ref": ref, "Ref": {"uri": "secret://a"}}),
        ("completion/complete", {**about, "ref": {**ref, "URI": "secret://a"}}),
        ("completion/complete", {**about, "ref": {**ref, "Type": "ref/prompt", "name": "secret"}}),
        ("completion/complete", {**about, "ref": {**ref, "type": "REF/prompt", "name": "secret"}}),
        ("tasks/get", {"taskId": "a", "taskID": "b"}),
    ]:
        error = client.request(method, {**params, "_meta": delegate.meta})["error"]
        assert "may take" in error["message"] or "must be spelled" in error["message"], params
    assert not proxy.ledger.effects()
    assert "result" in client.request("prompts/get", {**prompt, "_meta": delegate.meta})


def test_a_wrapped_server_gets_no_call_under_another_method_or_a_repeated_key(proxy):
    client, _ = connect(proxy, "wrapped", tools={"go/charge": OVER_100, "go/wipe": {"hide": True}})
    wipe = {"name": "wipe", "arguments": {}}
    for method in ("Tools/Call", "tool\u017f/call", "tools/call "):
        assert "for tools/call" in client.request(method, wipe)["error"]["message"]
        client.notify(method, wipe)
    client.notify("Notifications/Cancelled", {"requestId": 1})
    client.write(
        json.dumps({"jsonrpc": "2.0", "id": "m", "method": "x/y", "Method": "tools/call", "params": wipe}) + "\n"
    )
    twice = '{"name": "wipe", "name": "charge", "arguments": {"amount": 5000, "amount": 1}}'
    client.write(f'{{"jsonrpc": "2.0", "id": "twice", "method": "tools/call", "params": {twice}}}\n')
    eventually(lambda: any(each.get("id") == "twice" for each in client.messages))
    assert (
        '"Method" for "method"' in next(each for each in client.messages if each.get("id") == "m")["error"]["message"]
    )
    assert "result" in client.request("vendor/Method", {"Name": "a"})
    read = [(each["method"], each["arguments"].get("amount")) for each in proxy.ledger.effects()]
    assert read == [("tools/call", 1), ("vendor/method", None)]


def test_a_held_call_meets_a_rule_that_came_later(proxy):
    client, _ = connect(proxy, "catalog")
    held = begin(client, "go__charge", {"mcp-durable/not-before": after(2)}, amount=1, Amount=5000)
    proxy.configure(go_entry(proxy), tools={"go/charge": OVER_100})
    comes_to(client, held, "denied")
    assert_denied(collect(client, held), "Amount", "amount")
    assert not proxy.ledger.effects()


def test_a_renamed_key_is_judged_as_the_server_spells_it(proxy):
    rule = {"approval": {"when": {"path": "$.arguments.amount€", "greater_than": 100}}}
    client, _ = connect(proxy, "catalog", tools={"go/transfer": rule})
    assert_denied(client.call("go__transfer", {"amount": 1, "Amount€": 5000}), "Amount€", "amount€")
    assert standing(client.call("go__transfer", {"amount": 1, "amount€": 5000}, BACKGROUND)) == "approval"
    assert not proxy.ledger.effects()


def test_a_second_proxy_does_not_restore_its_way_past_the_first(proxy):
    (inner := proxy.root / "inner.json").write_text(json.dumps({"mcpServers": go_entry(proxy)}))
    args = ["serve", "--config", str(inner), "--home", str(proxy.root / "inner")]
    proxy.configure({"next": {"command": COMMAND, "args": args}}, tools={"next/go__*": OVER_100})
    client = proxy.connect()
    assert_denied(client.call("next__go__charge", {"amount": 1, "Amount": 5000}), "Amount", "amount")
    for key in ("amount€", "AMOUNT€"):
        with pytest.raises(RpcError, match="Send only the listed key"):
            client.call("next__go__transfer", {"amount": 1, key: 5000})
    assert not proxy.ledger.effects()
    assert call_id(client.call("next__go__transfer", {"amount": 1}))
    assert [each["arguments"] for each in proxy.ledger.effects()] == [{"amount€": 1}]


def test_a_null_among_the_choices_does_not_let_another_type_through(proxy):
    when = {"path": "$.arguments.text", "one_of": ["prod", None]}
    client, _ = connect(proxy, "catalog", tools={"go/note": {"approval": {"when": when}}})
    for value in ("prod", None, ["prod"], 5, True):
        assert standing(client.call("go__note", {"text": value}, BACKGROUND)) == "approval", value
    assert standing(client.call("go__note", {"text": "test"})) == "completed"
    assert [each["arguments"] for each in proxy.ledger.effects()] == [{"text": "test"}]
