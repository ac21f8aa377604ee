"""Keys from a header and from a rule, and finding a call by what its caller named it."""

import pytest

from tests.runs.kit import CHARGE, LOST, charge, charged, marks, of
from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id

KEY_FROM = {"bank/*": {"key_from": "$.arguments.ref"}}


def with_headers(client, headers, arguments=CHARGE):
    return client.send("tools/call", {"name": "bank__charge", "arguments": arguments}, headers=headers).result()


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_header_is_a_key_quoted_or_bare(proxy, revision):
    client = proxy.serve_http().connect(revision)
    first = with_headers(client, {"Idempotency-Key": '"order \\\\ 17"'})
    for spelling in ("order \\ 17", "=?base64?b3JkZXIgXCAxNw==?="):
        assert call_id(with_headers(client, {"Idempotency-Key": spelling})) == call_id(first)
    assert charge(client, key="order \\ 17")["id"] == call_id(first)
    assert "already used" in with_headers(client, {"Idempotency-Key": "order \\ 17"}, of("b"))["content"][0]["text"]
    assert charged(proxy) == ["a"]
    with_headers(client, {"Idempotency-Key": '"order, 18"'})
    assert charged(proxy) == ["a", "a"]


def test_what_is_malformed_is_refused_with_its_cause(proxy):
    client = proxy.serve_http().connect()
    in_headers = [
        ("Idempotency-Key", '"open', "quote that is not closed"),
        ("Idempotency-Key", '"a", "b"', "sent twice"),
        ("Idempotency-Key", '""', "not empty"),
        ("Idempotency-Key", "k" * 256, "the limit is 255"),
        ("Mcp-Durable-Run", "", "not empty"),
        ("Mcp-Durable-Run", "caf\xe9", "not ASCII"),
        ("Mcp-Durable-Tool-Call-Id", "=?base64?YQpi?=", "control or invisible"),
    ]
    for name, value, cause in in_headers:
        with pytest.raises(RpcError, match=f"The {name} header .*{cause}.*Nothing was sent"):
            with_headers(client, {name: value})
    in_meta = [
        (marks(id=7), "tool-call-id must be a string"),
        (marks(run="a\x1b[2J"), "run must hold no control"),
        (marks(run="r" * 256), "the limit is 255"),
        (marks(attempt="2"), "an attempt and no run"),
        ({"mcp-durable/Run": "r"}, 'spell it "mcp-durable/run"'),
    ]
    for given, cause in in_meta:
        with pytest.raises(RpcError, match=cause):
            client.call("bank__charge", CHARGE, given)
    assert proxy.ledger.entries("received", tool="charge") == proxy.calls() == []


def test_a_bad_run_in_the_environment_stops_the_start(proxy):
    done = proxy.run("serve", env={"MCP_DURABLE_RUN": "a\nb"})
    assert (done.returncode, "MCP_DURABLE_RUN must hold no control" in done.stderr) == (2, True)


def test_a_rule_takes_the_key_from_an_argument(proxy):
    proxy.configure(tools=KEY_FROM)
    client = proxy.connect()
    assert not client.call("bank__find_charge", {"ref": "a"})["structuredContent"]["found"]
    first = charge(client)
    assert charge(client, key="random")["id"] == charge(client, run="another")["id"] == first["id"]
    assert "$.arguments.ref, was already used" in charge(client, {**CHARGE, "amount": 6})["text"]
    assert client.call("bank__find_charge", {"ref": "a"})["structuredContent"]["found"]
    client.call("bank__refund", {"ref": "a"})
    for ref in (17, "17", 17.0):
        charge(client, of(ref))
    assert (charged(proxy), charged(proxy, "refund")) == (["a", 17], ["a"])

    for arguments, cause in [({}, "do not have"), (of(None), "whole number or a string"), (of(1.5), "whole number")]:
        with pytest.raises(RpcError, match=rf"key from \$.arguments.ref, which .*{cause}"):
            client.call("bank__charge", arguments)
    assert charge(client, {**of("b"), "REF": "c"})["state"] == "denied"
    assert len(charged(proxy)) == 2


def test_a_new_rule_lets_no_unknown_write_be_sent_again(proxy):
    client = proxy.connect()
    lost = charge(client, LOST)
    proxy.configure(tools=KEY_FROM)
    assert charge(client, LOST)["id"] == lost["id"]
    assert charged(proxy) == ["a"]


@pytest.mark.parametrize("path", ["ref", "$.output.ref", "$.arguments"])
def test_a_path_that_names_no_argument_does_not_load(proxy, path):
    proxy.configure(tools={"bank/charge": {"key_from": path}})
    done = proxy.run("servers", "list")
    assert done.returncode == 2
    assert "key_from" in done.stderr
    assert "$.arguments." in done.stderr


def test_keys_and_ids_are_shown_and_found(proxy, store):
    proxy.configure(tools={"bank/refund": {"record": "digests", "key_from": "$.arguments.ref"}})
    client = proxy.connect()
    keyed, named = charge(client, key="Order-17")["id"], charge(client, id="toolu_01", run="nightly")["id"]
    private = call_id(client.call("bank__refund", {"ref": "card-4242"}))
    for text, found in [("order-1", keyed), ("toolu_01", named), ("night", named), ("card-4242", private)]:
        assert [each["id"] for each in proxy.calls("--search", text)] == [found]
    assert (proxy.show(keyed)["key"], proxy.show(named)["tool_call_id"]) == ("Order-17", "toolu_01")
    assert "Tool call  toolu_01" in proxy.run("show", named).stdout
    assert "card-4242" not in proxy.run("--json", "show", private).stdout
