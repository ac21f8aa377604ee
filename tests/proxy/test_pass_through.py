"""Never worse than a direct connection: every pairing of client and upstream, on every transport."""

import json

import pytest

from tests.support.client import MODERN, RpcError
from tests.support.proxy import call_meta, eventually

LEGACY = "2025-11-25"
ASKS = {"roots": {"listChanged": True}, "sampling": {}, "elicitation": {}}
PAIRINGS = [
    ("stdio", LEGACY, "stdio", "legacy"),
    ("stdio", LEGACY, "http", "modern"),
    ("stdio", MODERN, "stdio", "legacy"),
    ("stdio", MODERN, "stdio", "modern"),
    ("stdio", "2024-11-05", "sse", "legacy"),
    ("http", LEGACY, "http", "legacy"),
    ("http", "2025-03-26", "stdio", "modern"),
    ("http", MODERN, "http", "legacy"),
    ("http", MODERN, "http", "modern"),
]


@pytest.fixture(params=PAIRINGS, ids="-".join)
def client(request, proxy):
    front, revision, transport, era = request.param
    proxy.configure({"bank": proxy.bank("--era", era, "--page-size", 4, transport=transport)})
    options = {"capabilities": ASKS}
    return proxy.connect(revision, **options) if front == "stdio" else proxy.serve_http().connect(revision, **options)


def without_ours(result, client):
    result = {**result, "_meta": {name: each for name, each in result["_meta"].items() if name.startswith("x.")}}
    assert result.pop("resultType", None) == ("complete" if client.modern else None)
    return result


def test_results_and_errors_arrive_as_they_were_sent(proxy, client):
    tools = {tool["name"]: tool for tool in client.tools()}
    assert {"bank__charge", "bank__notify", "durable_wait"} <= tools.keys()
    assert tools["bank__charge"]["x-bank"] == {"branch": 7, "note": None}
    assert client.introduction["instructions"] == "Amounts are in cents."

    sent = {
        "content": [{"type": "text", "text": "é \u2028 \ud800 😀", "x-vendor": None}],
        "structuredContent": {"id": 2**63 - 1, "huge": -(2**80), "none": None, "ratio": 0.1},
        "x-top": [None, {}],
        "_meta": {"x.example/trace": {"a": None}},
    }
    result = client.call("bank__reply", {"result": sent}, meta={"x.example/hint": [1, None]}, **{"x-param": 3})
    assert without_ours(result, client) == sent
    received = proxy.ledger.entries("received", tool="reply")[0]
    assert (received["_meta"]["x.example/hint"], received["params"]["x-param"]) == ([1, None], 3)
    assert received["_meta"]["mcp-durable/call-id"] == call_meta(result)["id"]

    error = {"code": 4242, "message": "No.", "data": {"limit": 2**64, "why": None}, "x-vendor": 1}
    assert client.start("bank__reply", {"error": error}).wait()["error"] == error
    assert client.call("bank__big", {"bytes": 8_000_000})["content"][0]["text"] == "x" * 8_000_000
    with pytest.raises(RpcError) as unknown:
        client.call("bank__nothing")
    assert unknown.value.error["code"] == -32602
    outcomes = [(each["tool"], each["state"], each["effect"]) for each in proxy.calls()]
    assert outcomes == [("big", "completed", "none"), ("reply", "failed", "failed"), ("reply", "completed", "applied")]


def test_questions_reach_the_client_and_the_call_goes_on(proxy, client):
    replies = {
        "elicitation/create": {"action": "accept", "content": {"name": "Ada"}},
        "sampling/createMessage": {"role": "assistant", "content": {"type": "text", "text": "Hi"}, "model": "m"},
        "roots/list": {"roots": [{"uri": "file:///srv"}]},
    }
    client.handlers |= {method: lambda params, reply=reply: reply for method, reply in replies.items()}
    for method, reply in replies.items():
        result = client.call("bank__ask", {"method": method, "params": {"message": "?"}, "times": 2})
        assert result["structuredContent"] == {"replies": [reply, reply]}
    assert len(proxy.ledger.effects("ask")) == 3
    assert [each["state"] for each in proxy.calls()] == ["completed"] * 3

    params = {"name": "bank__interview"}
    prompt = client.send("prompts/get", params).result()
    while "inputRequests" in prompt:
        answers = {key: replies[question["method"]] for key, question in prompt["inputRequests"].items()}
        state = {name: prompt[name] for name in ("requestState",) if name in prompt}
        prompt = client.send("prompts/get", {**params, "inputResponses": answers, **state}).result()
    assert "Ada" in json.dumps(prompt["messages"])


def test_resources_prompts_progress_logs_and_notices_are_relayed(client):
    assert [each["uri"] for each in client.listing("resources/list", "resources")] == ["bank://terms", "bank://rates"]
    assert client.listing("resources/templates/list", "resourceTemplates")[0]["x-bank"]["branch"] == 7
    assert (
        client.send("resources/read", {"uri": "bank://charges/a"}).result()["contents"][0]["uri"] == "bank://charges/a"
    )
    assert client.request("resources/read", {"uri": "bank://no"})["error"]["code"] in (-32002, -32602)
    assert "bank__statement" in [each["name"] for each in client.listing("prompts/list", "prompts")]
    ref = {"ref": {"type": "ref/prompt", "name": "bank__statement"}, "argument": {"name": "account", "value": ""}}
    assert client.send("completion/complete", ref).result()["completion"]["values"]

    client.call("bank__echo", {"progress": 3}, meta={"progressToken": "p"})
    reports = [each["params"] for each in client.notifications if each["method"] == "notifications/progress"]
    assert [(each["progressToken"], each["progress"]) for each in reports] == [("p", 1), ("p", 2), ("p", 3)]

    wanted = {"io.modelcontextprotocol/logLevel": "warning"} if client.modern else {}
    if client.modern:
        filters = {"promptsListChanged": True, "resourceSubscriptions": ["bank://rates"]}
        client.send("subscriptions/listen", {"notifications": filters})
        assert (
            client.wait_for_notification("notifications/subscriptions/acknowledged")["params"]["notifications"]
            == filters
        )
    else:
        client.send("logging/setLevel", {"level": "warning"}).result()
        client.send("resources/subscribe", {"uri": "bank://rates"}).result()
    for level in ("info", "error"):
        log = {"method": "notifications/message", "params": {"level": level, "data": level}}
        client.call("bank__notify", log, meta=wanted)
    assert client.wait_for_notification("notifications/message")["params"]["data"] == "error"

    def heard(method, params):
        client.call("bank__notify", {"method": method, "params": params})
        return [each for each in client.notifications if each["method"] == method]

    assert (
        eventually(lambda: heard("notifications/resources/updated", {"uri": "bank://rates"}))[0]["params"]["uri"]
        == "bank://rates"
    )
    assert eventually(lambda: heard("notifications/prompts/list_changed", {}))


def test_of_two_calls_one_is_cancelled(proxy, client):
    gate = proxy.gate()
    doomed, spared = (client.start("bank__charge", {"ref": ref, "gate": gate.path}) for ref in "ab")
    proxy.ledger.wait_for("effect", 2)
    doomed.cancel("AbortError: This operation was aborted")
    assert proxy.ledger.wait_for("cancelled")[0]["arguments"]["ref"] == "a"
    gate.open()
    assert call_meta(spared.result())["state"] == "completed"
    states = {each["arguments"]["ref"]: (each["state"], each["effect"]) for each in proxy.calls()}
    assert states == {"a": ("cancelled", "unknown"), "b": ("completed", "applied")}
    assert not doomed.done
    assert len(proxy.ledger.entries("cancelled")) == 1
