"""What a wrapper adds: one control tool, and `_meta` only where it is needed. And what it still refuses."""

import getpass
import json
import socket

import pytest

from mcp_durable.core.control import wrapper_tool
from tests.support.client import MODERN, RpcError
from tests.support.collector import Collector
from tests.support.proxy import COMMAND, call_id, call_meta
from tests.wrapping.kit import quirky, text, wrap

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def ours(client):
    return [tool for tool in client.tools() if tool["name"].startswith("durable_")]


def sent_meta(proxy):
    return proxy.ledger.entries("received")[-1]["params"].get("_meta")


@pytest.mark.parametrize("profile", ["portable", "gemini"])
def test_there_is_one_control_tool_of_at_most_500_bytes(proxy, profile):
    proxy.configure({}, schema_profile=profile)
    (tool,) = ours(wrap(proxy, flags=("--page-size", "3")))
    assert tool["name"] == "durable_bank"
    assert len(json.dumps(tool | {"name": wrapper_tool("x" * 24)})) <= 500


@pytest.mark.parametrize("server", ["bank", "my-bank", "a.b", "a b", "é", "x" * 24, "x" * 25, "x" * 40])
def test_a_control_tools_name_is_valid_and_its_own(server):
    name = wrapper_tool(server)
    assert name.isascii()
    assert name.replace("-", "_").isidentifier()
    assert len(f"mcp__{server}__{name}") <= 64
    assert name not in (wrapper_tool(f"{server}x"), wrapper_tool("a_b"))


def test_wrappers_with_no_name_share_no_tool(proxy):
    def name_of(*flags):
        return ours(proxy.connect(args=["--", *quirky(proxy.ledger, flags=flags)]))[0]["name"]

    assert name_of() == name_of() != name_of("--page-size", "99")


def test_each_action_works_and_results_name_the_tool_that_is_listed(proxy):
    proxy.configure({}, hand_off_after="0.2s")
    client, gate = wrap(proxy), proxy.gate()
    slow = client.call("charge", {"ref": "a", "gate": gate.path})
    assert f'durable_bank with action "wait", call_id "{call_id(slow)}"' in text(slow)
    stuck = client.call("charge", {"ref": "b", "gate": proxy.gate().path})
    proxy.ledger.wait_for("effect", 2)
    gate.open()
    # Some models fill in every property.
    collected = client.call("durable_bank", {"action": "wait", "call_id": call_id(slow), "outcome": "", "evidence": ""})
    assert call_meta(collected)["state"] == "completed"
    assert (
        call_meta(client.call("durable_bank", {"action": "cancel", "call_id": call_id(stuck)}))["state"] == "cancelled"
    )

    proxy.wait_for_state(call_id(stuck), "cancelled", effect="unknown")
    verdict = {"action": "resolve", "call_id": call_id(stuck), "outcome": "applied", "evidence": "the statement"}
    assert call_meta(client.call("durable_bank", verdict))["effect"] == "applied"
    for listed in (client.call("durable_bank", {"action": "calls"}), client.call("durable_calls")):
        assert [each["id"] for each in listed["structuredContent"]["calls"]] == [call_id(stuck), call_id(slow)]
    refused = client.call("durable_bank", {"action": "start", "tool": "charge"})
    assert "must be one of wait, calls, cancel, resolve" in text(refused)
    assert len(proxy.ledger.effects("charge")) == 2


def test_control_tools_chooses_the_actions(proxy):
    proxy.configure({}, control_tools=["start", "wait"])
    client = wrap(proxy)
    assert ours(client)[0]["inputSchema"]["properties"]["action"]["enum"] == ["start", "wait"]
    started = client.call("durable_bank", {"action": "start", "tool": "charge", "arguments": {"ref": "a"}})
    assert call_meta(client.call("durable_wait", {"call_id": call_id(started)}))["effect"] == "applied"
    proxy.configure({}, control_tools=[])
    assert ours(client) == []


def test_a_wrapper_of_a_wrapper_gives_way(proxy):
    inner = [COMMAND, "serve", "--home", proxy.root / "inner", "--name", "bank", "--", *quirky(proxy.ledger)]
    client = proxy.connect(args=["--name", "bank", "--", *map(str, inner)])
    assert [tool["name"] for tool in ours(client)] == ["durable_bank", "durable_bank_"]
    charged = client.call("charge", meta={"x": 1})
    assert sent_meta(proxy)["mcp-durable/delegation"]["tool_call_id"] == call_id(charged)


def test_a_proxy_at_a_url_knows_its_wrapper_for_one(proxy):
    proxy.configure()
    inner = proxy.serve_http("--home", proxy.root / "inner")
    charged = proxy.connect(args=["--url", inner.url], name="an-editor").call("bank__charge", meta={"x": 1})
    assert sent_meta(proxy)["mcp-durable/delegation"]["tool_call_id"] == call_id(charged)


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_call_with_no_meta_gets_none_even_when_it_was_held(proxy, revision):
    proxy.configure({}, tools={"bank/refund": {"approval": True}}, hand_off_after="0.2s")
    client = wrap(proxy, "refuses_meta", revision=revision, handshake=revision != MODERN)
    proxy.wait_for_state(call_id(client.call("charge")), "completed")
    proxy.cli("approve", held := call_id(client.call("refund")))
    proxy.wait_for_state(held, "completed")
    assert [each["params"].get("_meta") for each in proxy.ledger.entries("received")] == [None, None]


def test_a_clients_trace_goes_on_as_it_is_unless_our_spans_are_exported(proxy):
    wrap(proxy).call("charge", meta={"traceparent": TRACEPARENT})
    assert sent_meta(proxy)["traceparent"] == TRACEPARENT
    with Collector() as collector:
        client = wrap(proxy, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        client.call("charge", meta={"traceparent": TRACEPARENT})
        assert sent_meta(proxy)["traceparent"].split("-")[1:3] not in (["a" * 32, "b" * 16], [])
        client.call("refund")
        assert sent_meta(proxy).keys() == {"traceparent"}


def test_a_server_that_has_refused_our_trace_is_sent_it_no_more(proxy):
    with Collector() as collector:
        client = wrap(proxy, "refuses_meta", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
        with pytest.raises(RpcError, match="_meta"):
            client.call("charge")
        collector.wait_for_span("execute_tool", call_id(client.call("charge")))
    assert len(proxy.ledger.effects("charge")) == 1


@pytest.mark.parametrize("wrapping", [True, False])
def test_what_we_add_names_no_user_folder_or_host(proxy, wrapping):
    url = proxy.bank(transport="http")["url"]
    proxy.configure({} if wrapping else {"bank": {"url": url}})
    token = proxy.cli("delegate", "--to", "helper", "--scope", "*")["token"]
    for envelope in ((), ("--envelope", token)):
        client = proxy.connect(args=[*envelope, *(("--name", "bank", "--url", url) if wrapping else ())])
        client.call("charge" if wrapping else "bank__charge", meta={"x": 1})
        assert sent_meta(proxy)["mcp-durable/delegation"]["delegator"] == "local"
    sent = json.dumps([each for each in proxy.ledger.entries() if each["kind"] != "started"])
    assert [each for each in (f":{getpass.getuser()}", proxy.root.name, socket.gethostname()) if each in sent] == []


def test_a_missing_command_fails_the_handshake_and_says_why(proxy):
    with pytest.raises(RpcError, match=r"could not be started.*no-such-server"):
        proxy.connect(args=["--", "no-such-server"])
    with pytest.raises(RpcError, match="The key is missing"):
        proxy.connect(args=["--", "sh", "-c", "echo The key is missing. >&2; exit 3"])


def test_an_unlisted_tool_is_a_write(proxy):
    result = wrap(proxy, "unlisted", "failing_lists").call("secret")
    assert proxy.show(call_id(result))["effect_class"] == "write"


def test_an_unlisted_tool_can_be_held_and_approved(proxy):
    proxy.configure({}, tools={"bank/secret": {"approval": True}}, hand_off_after="0.2s")
    proxy.cli("approve", held := call_id(wrap(proxy, "unlisted", "failing_lists").call("secret")))
    proxy.wait_for_state(held, "completed")
    assert len(proxy.ledger.effects("secret")) == 1


def test_no_unlisted_name_is_a_way_round_a_rule(proxy):
    rules = {"bank/secr*": {"approval": True}, "bank/refund": {"hide": True}, "bank/charge": {"rename": "pay"}}
    proxy.configure({}, tools=rules | {"bank/new": {"pin": True}})
    client = wrap(proxy, "unlisted")
    for name in ("SECRET", " secret", "refund", "Re-fund", "refund\0", "charge", "new", "x" * 2000):
        with pytest.raises(RpcError, match=r"Unknown tool|the limit is 1024"):
            client.call(name)
    assert proxy.ledger.entries("received") == []
    assert call_meta(client.call("pay"))["effect"] == "applied"


def test_a_call_needs_no_listing_but_the_page_that_its_client_has_read(proxy):
    client = wrap(proxy, flags=("--page-size", "1"))
    name = client.send("tools/list").result()["tools"][0]["name"]
    client.call(name)
    assert len(proxy.ledger.entries("message", method="tools/list")) == 1


def test_a_changed_pinned_tool_is_withheld_on_any_page(proxy):
    def define(description):
        extra.write_text(json.dumps([{"name": "late", "description": description, "inputSchema": {"type": "object"}}]))

    extra = proxy.root / "tools.json"
    proxy.configure({}, pin=True)
    define("Before.")
    client = proxy.connect(args=["--name", "bank", "--", *proxy.bank_command("--tools", extra, "--page-size", 4)])
    assert "late" in [tool["name"] for tool in client.tools()]
    define("After.")
    assert "late" not in [tool["name"] for tool in client.tools()]
    with pytest.raises(RpcError, match="withheld"):
        client.call("late")
    proxy.cli("tools", "--accept", "bank/late")
    client.wait_for_notification("notifications/tools/list_changed")
    assert call_meta(client.call("late"))["state"] == "completed"


def test_a_delegate_is_listed_only_its_scope(proxy):
    proxy.configure({})
    token = proxy.cli("delegate", "--to", "helper", "--scope", "bank/charge", "--scope", "bank/resource:*terms")[
        "token"
    ]
    client = proxy.connect(args=["--envelope", token, "--name", "bank", "--", *quirky(proxy.ledger, "unlisted")])
    assert [tool["name"] for tool in client.tools()] == ["charge", "durable_bank"]
    assert [each["uri"] for each in client.listing("resources/list", "resources")] == ["bank://terms"]
    assert client.listing("prompts/list", "prompts") == []
    assert call_meta(client.call("secret"))["state"] == "denied"
    assert proxy.ledger.effects() == []


def test_a_catalog_takes_an_empty_cursor_that_its_server_refuses_for_the_end(proxy):
    command = quirky(proxy.ledger, "empty_cursor")
    proxy.configure({"bank": {"command": command[0], "args": command[1:]}})
    client = proxy.connect()
    assert "bank__charge" in [tool["name"] for tool in client.tools()]
    assert len(client.listing("resources/list", "resources")) == 2
