"""What is kept of a request has a limit, and past it comes a refusal with the size and the limit."""

import pytest

from tests.holds.kit import words
from tests.support.client import MODERN, RpcError


def capabilities(size):
    return {"experimental": {"x": "x" * (size - len('{"experimental":{"x":""}}'))}}


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_capabilities_and_a_clients_name(proxy, revision):
    client = proxy.connect(revision, handshake=False, capabilities=capabilities(65537))
    with pytest.raises(RpcError, match="65537 bytes; the limit is 65536"):
        client.handshake()
    client.capabilities, client.info["name"] = capabilities(65536), "n" * 1025
    with pytest.raises(RpcError, match="name is 1025 characters; the limit is 1024"):
        client.handshake()
    client.info["name"] = "n" * 1024
    client.handshake()
    client.call("bank__charge", {"ref": "a"})
    assert len(proxy.ledger.effects()) == 1


def test_a_subscriptions_uri_and_a_scope(proxy):
    proxy.configure(control_tools=["delegate"])
    client = proxy.connect()
    error = client.request("resources/subscribe", {"uri": "u" * 8193})["error"]
    assert "8193 characters; the limit is 8192" in error["message"]
    scope = [{"tool": "bank/charge", "when": {"path": "$.arguments.ref", "equals": "r" * 2**20}}]
    assert "bytes; the limit is 1048576" in words(client.call("durable_delegate", {"to": "agent", "scope": scope}))


def test_the_number_of_subscriptions(proxy):
    wanted = {"notifications": {"resourceSubscriptions": [f"bank://charges/{number}" for number in range(5001)]}}
    error = proxy.connect("2026-07-28").request("subscriptions/listen", wanted)["error"]
    assert "5001 subscriptions; the limit is 5000" in error["message"]


def test_ids_progress_tokens_and_methods(proxy):
    client, charge = proxy.connect(), {"name": "bank__charge", "arguments": {"ref": "a"}}
    for pending in (
        client.send("tools/call", charge, id="i" * 1025),
        client.send("tools/call", charge, id=10**1024),
        client.send("tools/call", {**charge, "_meta": {"progressToken": "t" * 1025}}),
        client.send("tools/call", {**charge, "_meta": {"progressToken": ["t" * 1021]}}),
        client.send("m" * 1025),
    ):
        assert "is 1025 characters; the limit is 1024" in pending.wait()["error"]["message"]
    assert not proxy.ledger.effects()
    client.send("tools/call", {**charge, "_meta": {"progressToken": "t" * 1024}}, id="i" * 1024).result()
    assert len(proxy.ledger.effects()) == 1
