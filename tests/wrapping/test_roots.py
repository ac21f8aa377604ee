"""A server that asks for roots has its own client's before a call reaches it, wrapped or in a catalog."""

import pytest

from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id, call_meta, eventually
from tests.wrapping.kit import quirky, text, wrap

LEGACY = "2025-11-25"


def rooted(*uris):
    """A client's options. Its roots are whatever is first in the list at the time."""
    uris = uris[0] if isinstance(uris[0], list) else list(uris)
    handlers = {"roots/list": lambda params: {"roots": [{"uri": uris[0]}]}}
    return {"capabilities": {"roots": {"listChanged": True}}, "handlers": handlers}


def in_catalog(proxy, quirk, **settings):
    command = quirky(proxy.ledger, quirk)
    proxy.configure({"bank": {"command": command[0], "args": command[1:]}}, **settings)


def where(client, tool="bank__where", **arguments):
    return text(client.call(tool, arguments))


@pytest.mark.parametrize("quirk", ["asks_roots", "asks_roots_late"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_the_first_call_is_already_confined_and_later_ones_stay_in_its_process(proxy, revision, quirk):
    in_catalog(proxy, quirk)
    client = proxy.connect(revision, **rooted("file:///a"))
    assert [where(client, n=n) for n in range(3)] == ["file:///a"] * 3
    assert len({each["pid"] for each in proxy.ledger.effects()}) == 1
    eventually(lambda: sum("quirky.py" in " ".join(each.cmdline()) for each in proxy.processes()) == 1)


def test_a_wrapped_server_gets_the_roots_of_a_client_that_stays_with_2026(proxy):
    client = wrap(proxy, "asks_roots", revision=MODERN, handshake=False, **rooted("file:///a"))
    assert where(client, "where") == "file:///a"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_new_roots_bind_the_very_next_call(proxy, revision):
    in_catalog(proxy, "asks_roots")
    client = proxy.connect(revision, **rooted(uris := ["file:///wide"]))
    assert where(client) == "file:///wide"
    uris[0] = "file:///narrow"
    if not client.modern:
        client.notify("notifications/roots/list_changed")
    assert where(client) == "file:///narrow"


def test_a_restarted_server_is_confined_before_the_next_call(proxy):
    client = wrap(proxy, "asks_roots", **rooted("file:///a"))
    client.call("charge", {"fault": "exit_before"})
    assert where(client, "where") == "file:///a"
    assert len(proxy.ledger.entries("started")) == 2


@pytest.mark.parametrize("quirk", ["asks_roots", "asks_roots_late"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_http_clients_each_work_in_their_own_roots(proxy, revision, quirk):
    in_catalog(proxy, quirk)
    server = proxy.serve_http()
    first = server.connect(revision, **rooted("file:///a"))
    second = server.connect(revision, listen=False, **rooted("file:///b"))
    assert [where(each) for each in (first, second, first, second)] == ["file:///a", "file:///b"] * 2
    assert len({each["pid"] for each in proxy.ledger.effects()}) == 2


def test_wrapped_http_clients_are_each_introduced_and_hear_only_their_own_server(proxy):
    server = proxy.serve_http("--", *quirky(proxy.ledger))
    clients = [server.connect(name="one", capabilities={"sampling": {}}), server.connect(name="two")]
    clients.append(server.connect(name="two"))
    hellos = [each["params"] for each in proxy.ledger.entries("initialize")]
    assert [(each["clientInfo"]["name"], each["capabilities"]) for each in hellos] == [
        ("one", {"sampling": {}}),
        ("two", {}),
    ]
    for client, kind in zip(clients, ("prompts", "resources"), strict=False):
        client.call("notify", {"method": f"notifications/{kind}/list_changed"})
    clients[2].wait_for_notification("notifications/resources/list_changed")
    assert [each["method"] for each in clients[2].notifications] == ["notifications/resources/list_changed"]


def test_a_later_session_takes_over_a_server_that_never_asked(proxy):
    in_catalog(proxy, "none")
    server = proxy.serve_http()
    for uri in ("file:///a", "file:///b"):
        with server.connect(**rooted(uri)) as client:
            where(client)
    assert len(proxy.ledger.entries("started")) == 1


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_call_that_is_approved_after_its_editor_has_closed_keeps_its_roots(proxy, revision):
    in_catalog(proxy, "asks_roots", tools={"bank/where": {"approval": True}}, hand_off_after="0.2s")
    with proxy.connect(revision, **rooted("file:///a")) as client:
        held = call_id(client.call("bank__where"))
    eventually(lambda: not proxy.processes())
    other = proxy.connect(revision, **rooted("file:///b"))
    other.call("bank__charge")
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert text(other.call("durable_wait", {"call_id": held})) == "file:///a"


def test_an_answer_is_not_replayed_into_other_roots(proxy):
    in_catalog(proxy, "asks_roots")
    server, gate = proxy.serve_http(), proxy.gate()
    first, second = (server.connect(**rooted(uri)) for uri in ("file:///a", "file:///b"))
    arguments = {"ref": "relative", "gate": gate.path}
    pending = first.start("bank__charge", arguments)
    proxy.ledger.wait_for("effect")
    pending.cancel("Request timed out")
    refused = second.call("bank__charge", arguments)
    assert "other roots" in text(refused)
    retry = first.start("bank__charge", arguments)
    gate.open()
    assert call_meta(retry.result())["replayed"]
    assert len(proxy.ledger.effects()) == 1


def test_roots_past_the_limit_are_refused(proxy):
    in_catalog(proxy, "asks_roots")
    with pytest.raises(RpcError, match="the limit is 65536"):
        where(proxy.connect(MODERN, **rooted("file:///" + "a" * 70_000)))
    assert proxy.ledger.effects() == []
