"""Client and server hear the same through a wrapper as directly, apart from what `kit.without_ours` takes out."""

import json

import pytest

from tests.support.protocol import LEGACY, MODERN
from tests.support.proxy import COMMAND, eventually
from tests.wrapping.kit import assert_same, shake_hands, take, without_ours
from tests.wrapping.quirky import ODD_NAMES

LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
REPLIES = {
    "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
    "sampling/createMessage": {"role": "assistant", "content": {"type": "text", "text": "Hi"}, "model": "m"},
}
ASKABLE = {
    "capabilities": {"elicitation": {}, "sampling": {"tools": {}}, "experimental": {"x": {}}},
    "handlers": {method: lambda params, reply=reply: reply for method, reply in REPLIES.items()},
}


def list_everything(client):
    for method in LISTS:
        page = client.request(method)
        while (cursor := page.get("result", {}).get("nextCursor")) is not None:
            page = client.request(method, {"cursor": cursor})


def tour(client):
    shake_hands(client)
    list_everything(client)
    client.start("charge", {"ref": "a", "amount": 5}).wait()
    client.start("charge", {"ref": "b", "progress": 2}, meta={"progressToken": "p", "x-vendor": 1}).wait()
    client.start("no_such_tool").wait()
    client.request("resources/read", {"uri": "bank://terms"})
    client.request("resources/read", {"uri": "bank://nothing"})
    client.request("prompts/get", {"name": "statement", "arguments": {"account": "mine"}})
    client.request("prompts/get", {"name": "nothing"})
    completed = {"ref": {"type": "ref/prompt", "name": "statement"}, "argument": {"name": "account", "value": "c"}}
    client.request("completion/complete", completed)
    client.request("vendor/method", {"a": 1})
    if not client.modern:
        client.request("ping")
        client.request("logging/setLevel", {"level": "info"})
        client.request("resources/subscribe", {"uri": "bank://rates"})
        client.request("resources/unsubscribe", {"uri": "bank://rates"})
        for method in REPLIES:
            client.start("ask", {"method": method, "params": {"message": "?"}}).wait()


def flags_for(revision):
    return ("--era", "both") if revision == MODERN else ("--revision", revision)


@pytest.mark.parametrize("server", [*LEGACY, MODERN])
@pytest.mark.parametrize("client", [*LEGACY, MODERN])
def test_each_pair_of_revisions(proxy, client, server):
    wrapped = assert_same(proxy, tour, flags=flags_for(server), revision=client, **ASKABLE)
    spoken = next(each["result"] for each in wrapped["responses"] if "result" in each).get("protocolVersion", MODERN)
    assert spoken == (client if server == MODERN else server)


@pytest.mark.parametrize(
    ("quirk", "flags"),
    [
        ("odd_hello", ()),
        ("no_tools", ()),
        ("failing_lists", ()),
        ("failing_page", ("--page-size", "1")),
        ("empty_cursor", ()),
        ("refuses_meta", ()),
        ("none", ("--page-size", "2")),
        ("none", ("--revision", "2024-10-07")),
    ],
)
def test_each_quirk(proxy, quirk, flags):
    assert_same(proxy, tour, quirk, flags=flags, **ASKABLE)


@pytest.mark.parametrize("revision", [LEGACY[0], MODERN])
def test_names_are_the_servers_own_and_an_unlisted_tool_runs(proxy, revision):
    def script(client):
        shake_hands(client)
        client.tools()
        for name in (*ODD_NAMES, "secret"):
            assert client.call(name)["content"][0]["text"] == f"Ran {name}."

    assert_same(proxy, script, "odd_names", "unlisted", flags=("--era", "both"), revision=revision)


def test_a_slow_server_keeps_its_instructions_and_tools(proxy):
    def script(client):
        shake_hands(client)
        client.tools()

    hello, listing = (each["result"] for each in take(proxy, script, "slow_start", wrapped=True)["responses"])
    assert hello["instructions"] == "Amounts are in cents."
    assert "charge" in [each["name"] for each in listing["tools"]]


def test_a_refused_handshake_is_the_servers_own(proxy):
    direct, wrapped = (take(proxy, shake_hands, "refuses_hello", wrapped=each) for each in (False, True))
    assert wrapped["responses"] == direct["responses"]
    assert wrapped["responses"][0]["error"]["code"] == -32099


def test_what_a_server_says_at_once_is_heard(proxy):
    def script(client):
        shake_hands(client)
        client.wait_for_notification("notifications/resources/updated")
        client.tools()

    assert len(assert_same(proxy, script, "talks_at_once")["notifications"]) == 3


def test_a_probe_that_meets_silence_leaves_the_server_to_its_client(proxy):
    def script(client):
        shake_hands(client, patience=1.5)
        client.call("charge")
        if client.process.args[0] == COMMAND:  # so that a second start for the probe's sake would be counted
            eventually(lambda: any("error" in each for each in client.messages))

    direct, wrapped = (take(proxy, script, "ignores_discover", wrapped=each, revision=MODERN) for each in (False, True))
    wrapped["responses"] = [each for each in wrapped["responses"] if "result" in each]  # the probe is refused, late
    assert without_ours(wrapped) == without_ours(direct)


def test_a_server_that_dies_of_the_probe_is_started_again(proxy):
    def script(client):
        assert shake_hands(client)["result"]["serverInfo"]["name"] == "bank"
        client.call("charge")

    assert take(proxy, script, "dies_of_discover", wrapped=True, revision=MODERN)["starts"] == 2


def test_a_client_that_cannot_speak_the_servers_era_is_served_all_the_same(proxy):
    """Directly, neither pair gets past its first request."""

    def content(transcript):
        results = [each["result"] for each in without_ours(transcript)["responses"] if "result" in each]
        return [{key: each[key] for key in ("tools", "content", "contents") if key in each} for each in results[-3:]]

    def work(client):
        client.tools()
        client.call("charge", {"ref": "a"})
        client.request("resources/read", {"uri": "bank://terms"})

    def greet_and_work(client):
        assert shake_hands(client)["result"]["serverInfo"]["name"] == "bank"
        work(client)

    expected = content(take(proxy, greet_and_work, wrapped=False))
    assert content(take(proxy, work, wrapped=True, revision=MODERN)) == expected
    assert content(take(proxy, greet_and_work, wrapped=True, flags=("--era", "modern"))) == expected


def test_a_difference_is_noticed(proxy):
    plain, odd = (take(proxy, shake_hands, quirk, wrapped=False) for quirk in ("none", "odd_hello"))
    assert json.dumps(without_ours(plain)["responses"]) != json.dumps(without_ours(odd)["responses"])
