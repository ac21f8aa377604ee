"""In a catalog a URI belongs to the server that gave it out, and two servers' equal URIs are kept apart."""

import sys
from pathlib import Path

import pytest

from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_id

GALLERY = str(Path(__file__).with_name("gallery.py"))
WITH_APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}


def galleries(proxy, **flags):
    def entry(name):
        return {"command": sys.executable, "args": ["-S", GALLERY, name, str(proxy.ledger.path), *flags[name]]}

    proxy.configure({name: entry(name) for name in flags})


def linking(uri):
    return {"result": {"content": [{"type": "resource_link", "uri": uri, "name": "art"}]}}


def link(client, server, uri):
    return client.call(f"{server}__give", linking(uri))["content"][0]["uri"]


def read(client, uri):
    (content,) = client.send("resources/read", {"uri": uri}).result()["contents"]
    assert content["uri"] == uri
    return content["text"]


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_each_link_reads_its_own_server(proxy, revision):
    galleries(proxy, a=["--lists", "art://listed", "--template", "shelf://{n}"], b=[])
    client = proxy.connect(revision)
    assert (link(client, "b", "art://1"), link(client, "a", "art://2")) == ("art://1", "art://2")
    for server, uri in [("a", "art://1"), ("b", "art://2"), ("b", "art://listed"), ("b", "shelf://7")]:
        assert read(client, link(client, server, uri)) == f"{server}'s {uri}"
    plain = {"art://1": "b", "art://2": "a", "art://listed": "a", "shelf://7": "a"}
    assert {uri: read(client, uri)[0] for uri in plain} == plain


def test_a_link_to_the_web_stays_as_it_is_and_is_read_where_it_came_from(proxy):
    galleries(proxy, a=["--template", "https://{host}/{page}"], b=[])
    client, page = proxy.connect(), "https://example.com/report"
    assert link(client, "b", page) == page
    assert read(client, page) == f"b's {page}"


def test_every_place_that_holds_a_uri_is_kept_apart(proxy):
    galleries(proxy, a=["--lists", "art://1"], b=[])
    client = proxy.connect()
    embedded = {"result": {"content": [{"type": "resource", "resource": {"uri": "art://1", "text": "x"}}]}}
    task = client.send("tools/call", {"name": "b__give", "arguments": linking("art://1"), "task": {}}).result()["task"]
    started = client.call("b__give", linking("art://1") | {"n": 2}, {"mcp-durable/background": True})
    shown = {
        client.call("b__give", embedded)["content"][0]["resource"]["uri"],
        client.send("prompts/get", {"name": "b__look"}).result()["messages"][0]["content"]["uri"],
        client.send("tasks/result", {"taskId": task["taskId"]}).result()["content"][0]["uri"],
        client.call("durable_wait", {"call_id": call_id(started)})["content"][0]["uri"],
    }
    assert [read(client, each) for each in shown] == ["b's art://1"]


def test_a_link_cannot_pass_for_another_servers_and_one_to_the_web_is_left_alone(proxy):
    galleries(proxy, a=[], b=[])
    client = proxy.connect()
    assert read(client, link(client, "b", "mcp-durable://a/art://1")) == "b's mcp-durable://a/art://1"
    assert {link(client, server, "https://example.com/") for server in "ab"} == {"https://example.com/"}


def test_a_link_that_is_passed_back_to_its_server_is_as_that_gave_it(proxy):
    galleries(proxy, a=["--lists", "art://1"], b=[])
    client = proxy.connect()
    shown = link(client, "b", "art://1")
    for server in "ba":
        client.call(f"{server}__show", {"one": shown, "many": [shown]})
    own, other = (each["arguments"] for each in proxy.ledger.effects("show"))
    assert (own, other) == ({"one": "art://1", "many": ["art://1"]}, {"one": shown, "many": [shown]})


def test_subscriptions_and_changes_go_by_the_same_names(proxy):
    galleries(proxy, a=["--lists", "art://1", "art://2"], b=[])
    client = proxy.connect()
    first, second = (link(client, "b", uri) for uri in ("art://1", "art://2"))
    client.send("resources/subscribe", {"uri": first}).result()
    assert [(each["server"], each["uri"]) for each in proxy.ledger.entries("subscribed")] == [("b", "art://1")]
    for uri in ("art://1", "art://2"):
        client.call("b__give", {"changed": uri})
    client.wait_for_notification("notifications/resources/updated", 2)
    updates = [each for each in client.notifications if each["method"] == "notifications/resources/updated"]
    assert [each["params"]["uri"] for each in updates] == [first, second]


def test_a_new_worker_finds_a_links_server_or_says_that_it_cannot_tell(proxy):
    galleries(proxy, a=[], b=[])
    client = proxy.connect()
    client.send("resources/subscribe", {"uri": "only://b"}).result()
    assert [each["server"] for each in proxy.ledger.entries("subscribed")] == ["b"]
    with pytest.raises(RpcError, match=r"Ask for mcp-durable://a/art://1 or mcp-durable://b/art://1\."):
        read(client, "art://1")


def test_each_app_gets_its_own_page_on_any_worker(proxy):
    galleries(proxy, a=[], b=[])
    metas = {tool["name"][0]: tool["_meta"] for tool in proxy.connect().tools() if tool["name"].endswith("__show")}
    another = proxy.connect()
    for server, meta in metas.items():
        (page,) = {meta["ui"]["resourceUri"], meta["ui/resourceUri"], meta["openai/outputTemplate"]}
        assert page.startswith("ui://")
        assert read(another, page) == f"{server}'s ui://view/main.html"


def test_a_page_calls_its_tools_by_their_own_names(proxy):
    galleries(proxy, a=[], b=[])
    host = proxy.connect(capabilities=WITH_APPS)
    assert host.call("refresh_b")["content"][0]["text"] == "b"
    bare = {tool["name"]: tool["_meta"]["ui"] for tool in host.tools() if "__" not in tool["name"] and "_meta" in tool}
    assert bare == {name: {"visibility": ["app"]} for name in ("refresh_a", "refresh_b")}
    assert "refresh_b" not in [tool["name"] for tool in proxy.connect().tools()]
    with pytest.raises(RpcError, match="could be a__refresh or b__refresh"):
        host.call("refresh")
    with pytest.raises(RpcError, match="Unknown tool"):
        host.call("model_only")
    assert len(proxy.ledger.effects()) == 1


def test_a_failed_listing_is_never_an_empty_success(proxy):
    galleries(proxy, a=["--fails"], b=[])
    with pytest.raises(RpcError, match="Server a answered resources/list with an error"):
        proxy.connect().send("resources/list").result()
    galleries(proxy, a=["--fails"], b=["--lists", "art://1"])
    assert len(proxy.connect().listing("resources/list", "resources")) == 1


def test_nor_is_that_of_servers_that_did_not_start(proxy):
    proxy.configure({"a": {"command": "no-such-server"}})
    with pytest.raises(RpcError, match="Server a could not be started"):
        proxy.connect().send("resources/list").result()


def test_a_server_that_started_too_late_for_a_listing_is_announced(proxy):
    gate = proxy.gate()
    galleries(proxy, a=[], b=["--lists", "art://b", "--gate", gate.path])
    client = proxy.connect()
    assert client.listing("resources/list", "resources") == []
    gate.open()
    client.wait_for_notification("notifications/resources/list_changed")
    assert [each["uri"] for each in client.listing("resources/list", "resources")] == ["art://b"]


def test_a_server_that_keeps_sending_pages_is_waited_for(proxy):
    galleries(proxy, a=["--pause", "0.25", "--lists", *(f"art://{n}" for n in range(42))], b=["--lists", "art://b"])
    assert len(proxy.connect().listing("resources/list", "resources")) == 43
