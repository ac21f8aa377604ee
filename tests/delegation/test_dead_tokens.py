"""Nothing that a token opened outlasts it."""

import json
import time

import pytest

from mcp_durable.client import Client, Unavailable
from tests.delegation.kit import issue
from tests.support.client import MODERN, SseClient
from tests.support.issuer import Issuer
from tests.support.proxy import call_meta, eventually

SOON = 10  # far less than any of these would last otherwise
LEEWAY = 5


def listen(client, meta=None):
    pending = client.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}, "_meta": meta or {}})
    client.wait_for_notification("notifications/subscriptions/acknowledged")
    return pending


def test_cancelling_an_ancestor_ends_every_stream_and_tells_the_calls(proxy):
    server, gate = proxy.serve_http(), proxy.gate()
    parent = issue(proxy, "parent")
    child, sibling = issue(proxy, "child", parent=parent), issue(proxy, "sibling")
    legacy, old = server.connect(headers=child.headers), SseClient(server.base, headers=child.headers)
    modern, spared = server.connect(MODERN, headers=child.headers), server.connect(headers=sibling.headers)
    listens = [listen(modern), listen(server.connect(MODERN), child.meta), listen(proxy.connect(MODERN, env=child.env))]
    calls = [each.start("bank__charge", {"ref": each.revision, "gate": gate.path}) for each in (legacy, old, modern)]
    eventually(lambda: len(proxy.ledger.entries("received")) == 3)

    proxy.cli("cancel", parent.id)
    assert [call_meta(each.result(SOON))["state"] for each in calls] == ["cancelled"] * 3
    assert all(f"{parent.id} was cancelled" in each.wait(SOON)["error"]["message"] for each in listens)
    legacy.wait_for_stream_end(SOON)
    old.wait_for_stream_end(SOON)
    spared.call("bank__notify", {"method": "notifications/prompts/list_changed"})
    spared.wait_for_notification("notifications/prompts/list_changed")
    assert "Traceback" not in server.stderr


def test_a_stream_ends_when_its_envelope_expires(proxy, store):
    proxy.configure(control_tools=["delegate"])
    server = proxy.serve_http()
    grant = server.connect().call("durable_delegate", {"to": "brief", "scope": ["bank/*"], "ttl": "4s"})
    client = server.connect(headers={"authorization": f"Bearer {grant['structuredContent']['token']}"})
    assert client._listening.status == 200
    client.wait_for_stream_end(4 + SOON)


@pytest.fixture
def issuer(proxy):
    with Issuer() as running:
        proxy.configure(auth=running.auth())
        yield running


def test_an_access_token_that_expires_ends_its_streams_and_neither_its_session_nor_its_calls(proxy, issuer):
    server, gate, fresh = proxy.serve_http(), proxy.gate(), issuer.bearer("ada")
    server.connect(headers=fresh).tools()
    brief = issuer.bearer("ada", exp=int(time.time()) + 6 - LEEWAY)
    legacy, modern = server.connect(headers=brief), server.connect(MODERN, headers=brief)
    old, refreshing = SseClient(server.base, headers=brief), SseClient(server.base, headers=brief)
    refreshing.headers = fresh
    charges = {each: {"ref": str(n), "gate": gate.path} for n, each in enumerate((legacy, modern, old, refreshing))}
    *cut, kept = [client.start("bank__charge", arguments) for client, arguments in charges.items()]

    for pending in (*cut, listen(modern)):
        assert "access token expired" in pending.wait(6 + SOON)["error"]["message"]
        assert pending.status != 401  # a client may take that for "nothing was done"
    legacy.wait_for_stream_end(SOON)
    old.wait_for_stream_end(SOON)

    legacy.headers = modern.headers = fresh
    assert legacy.listen() == 200
    gate.open()
    assert kept.result()["structuredContent"]["ref"] == "3"
    for client, ref in ((legacy, "0"), (modern, "1")):
        assert client.call("bank__charge", charges[client])["structuredContent"]["ref"] == ref
    eventually(lambda: len(proxy.ledger.effects("charge")) >= 4)
    assert (len(proxy.ledger.entries("received")), proxy.ledger.entries("cancelled")) == (4, [])


def test_neither_our_python_client_nor_an_outer_proxy_takes_the_expiry_for_the_calls_failure(proxy, issuer):
    server, gate = proxy.serve_http(), proxy.gate()
    server.connect(headers=issuer.bearer("ada")).tools()
    token = issuer.token("ada", exp=int(time.time()) + 10 - LEEWAY)
    entry = {"type": "http", "url": server.url, "headers": {"authorization": f"Bearer {token}"}}
    (catalog := proxy.root / "outer.json").write_text(json.dumps({"mcpServers": {"team": entry}}))
    outer = proxy.connect(env={"MCP_DURABLE_CONFIG": catalog, "MCP_DURABLE_HOME": proxy.root / "outer"})
    relayed = outer.start("team__bank__charge", {"ref": "a", "gate": gate.path})
    with Client(url=server.url, token=token) as client, pytest.raises(Unavailable):
        client.call("bank__charge", {"ref": "b", "gate": gate.path})
    assert call_meta(relayed.result())["effect"] == "unknown"
