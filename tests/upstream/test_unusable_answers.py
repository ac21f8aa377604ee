"""An answer that came and cannot be used is not fetched again, and no garbage costs more than its own call."""

import random

import pytest

from tests.delegation.kit import files_with
from tests.holds.kit import begin, collect, words
from tests.support.proxy import call_id, call_meta
from tests.upstream.entries import raw

TRANSPORTS = ("stdio", "http", "sse")
OPENS = '{"jsonrpc":"2.0","id":ID,"result":{"a":'
UNUSABLE = {
    "too large": ([[OPENS + '"', 1], ["x", 20 * 2**20], ['"}}', 1]], "bytes; the limit is 16777216"),
    "too large, id last": ([['{"result":"', 1], ["x", 20 * 2**20], ['","id":ID}', 1]], "bytes; the limit is 16777216"),
    "too deep": ([[OPENS, 1], ["[", 300], ["]", 300], ["}}", 1]], "levels deep; the limit is 200"),
    "too many values": ([[OPENS + "[", 1], ["[],", 4_000_000], ["[]]}}", 1]], "bytes of memory; the limit is"),
    "not JSON": ([[OPENS + "nonsense}}", 1]], "not valid JSON"),
    "no result": ([['{"jsonrpc":"2.0","id":ID}', 1]], "neither a result nor"),
}


@pytest.mark.parametrize(("transport", "to"), [("stdio", None), ("sse", None), ("http", None), ("http", "json")])
def test_an_unusable_answer_is_fetched_once(proxy, transport, to):
    proxy.configure(raw(proxy, transport=transport), max_frame_size="16MiB")
    client = proxy.connect()
    for tag, (parts, says) in UNUSABLE.items():
        refused = client.start("raw__read", {"parts": parts, "answer": False, "to": to, "tag": tag})
        neighbour = client.start("raw__write", {"tag": f"beside {tag}"})
        assert words(neighbour.result()) == "fine"
        assert (says in words(refused.result()), "call it again" in words(refused.result())) == (True, False)
        assert len(proxy.ledger.entries("received", tag=tag)) == 1


@pytest.mark.parametrize("rule", [{}, {"idempotency_arg": "key"}, {"effect": "idempotent"}])
def test_a_write_with_an_unusable_answer_is_not_sent_again(proxy, rule):
    proxy.configure(raw(proxy), max_frame_size="16MiB", tools={"raw/write": rule})
    client, (parts, says) = proxy.connect(), UNUSABLE["too large"]
    result = client.call("raw__write", arguments := {"parts": parts, "answer": False})
    assert (says in words(result), call_meta(result)["effect"]) == (True, "unknown")
    if "effect" not in rule:
        assert "was not sent" in words(client.call("raw__write", arguments))
    assert len(proxy.ledger.entries("received")) == 1


def test_a_tasks_result_that_is_too_large_is_fetched_once(proxy):
    proxy.configure({"bank": proxy.bank("--tasks")}, max_frame_size="64KiB")
    client = proxy.connect()
    result = collect(client, begin(client, "bank__task_charge", ref="x" * 40_000))
    assert ("the limit is 65536" in words(result), call_meta(result)["state"]) == (True, "unknown")
    assert (len(proxy.ledger.entries("message", method="tasks/result")), len(proxy.ledger.effects())) == (1, 1)


def test_a_body_that_is_no_message_is_fetched_once_and_one_that_is_cut_short_again(proxy):
    proxy.configure(raw(proxy, transport="http"))
    client = proxy.connect()
    page = {"parts": [["<html>", 1]], "to": "json", "tag": "page"}
    cut = {"parts": [["HTTP/1.1 200 OK\r\n\r\n" + OPENS, 1]], "to": "socket", "tag": "cut"}
    assert "not valid JSON" in words(client.call("raw__read", page))
    client.call("raw__read", cut)
    assert [len(proxy.ledger.entries("received", tag=tag)) for tag in ("page", "cut")] == [1, 4]


def test_what_an_http_server_says_of_a_failure_is_stored_only_where_its_answer_would_be(proxy):
    proxy.configure(raw(proxy, transport="http"), tools={"raw/write": {"record": "digests"}})
    client, secret = proxy.connect(), [["secret-", 1], ["4711", 1]]
    for status in (403, 500):
        result = client.call("raw__write", {"parts": secret, "to": "json", "status": status})
        assert "It said: secret-4711." in words(result)
        assert f"HTTP {status}" in proxy.show(call_id(result))["reason"]
    client.call("raw__write", {"parts": [*secret, ["\r\n\r\n", 1]], "to": "socket"})
    assert files_with(proxy.home, "secret-4711") == []
    refused = client.call("raw__read", {"parts": [["No quota", 1]], "to": "json", "status": 403})
    assert proxy.show(call_id(refused))["reason"].endswith("Forbidden. It said: No quota.")


VALUES = (
    "null",
    "true",
    "0",
    "-1",
    "1.5",
    "1e999",
    "NaN",
    '""',
    '"x"',
    '"\\ud800"',
    '"\xff"',
    "[]",
    "[[]]",
    "{}",
    "ID",
)
METHODS = (
    *("ping", "roots/list", "elicitation/create", "sampling/createMessage", "", "notifications/message"),
    *("notifications/progress", "notifications/cancelled", "notifications/tasks/status", "notifications/x"),
    *("notifications/resources/updated", "notifications/subscriptions/acknowledged"),
)
KEYS = (
    *("_meta", "taskId", "task", "requestId", "progressToken", "progress", "level", "uri", "mode", "code", "message"),
    *("content", "structuredContent", "isError", "inputRequests", "requestState", "notifications"),
    *("io.modelcontextprotocol/related-task", "io.modelcontextprotocol/subscriptionId"),
)


def value(chance, depth=0):
    if depth > 2 or chance.random() < 0.3 * (depth + 0.5):
        return chance.choice(VALUES)
    return "{" + ",".join(f'"{key}":{value(chance, depth + 1)}' for key in chance.sample(KEYS, 5)) + "}"


def garbage(chance):
    """Mostly a message with values of the wrong types, since random bytes get no further than the parser."""
    members = [f'"id":{chance.choice(VALUES)}'] if chance.random() < 0.4 else []
    if chance.random() < 0.75:
        members += [f'"method":"{chance.choice(METHODS)}"', f'"params":{value(chance)}']
    else:
        members.append(f'"{chance.choice(("result", "error", "method"))}":{value(chance)}')
    text = "{" + ",".join(['"jsonrpc":"2.0"', *members]) + "}"
    at = chance.randrange(len(text))
    noise = chance.randbytes(3).decode("latin-1")
    return chance.choice([*[text] * 6, f"[{text},{value(chance)}]", text[:at], text[:at] + noise + text[at:]])


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_no_garbage_from_a_server_harms_the_worker(proxy, transport):
    proxy.configure(raw(proxy, transport=transport))
    client = proxy.connect(capabilities={"elicitation": {}, "roots": {}})
    chance = random.Random(transport)
    for _ in range(60):
        parts = [[garbage(chance), 1] for _ in range(12)]
        parts.append([f'{{"jsonrpc":"2.0","id":ID,"result":{value(chance).replace("task", "tusk")}}}', 1])
        params = {"name": "raw__write", "arguments": {"parts": parts, "each": True}, "_meta": {"progressToken": 1}}
        client.request("tools/call", params)
    assert words(client.call("raw__read")) == "fine"
    log = proxy.home / "logs" / "worker.log"
    assert "Traceback" not in (log.read_text() if log.exists() else "")
