"""A server that floods the worker costs bounded memory, and other servers' calls go on meanwhile."""

import psutil
import pytest

from tests.holds.kit import words
from tests.support.client import MODERN
from tests.support.memory import MEMORY_CAP, peak_megabytes
from tests.support.proxy import eventually
from tests.upstream.entries import raw

PROGRESS = '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":ID,"progress":1}}'
LOG = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}'
PING = '{"jsonrpc":"2.0","id":"p","method":"ping"}'
QUESTION = '{"jsonrpc":"2.0","id":"qNUMBER","method":"elicitation/create","params":{"message":"%s"}}'
ENDLESS = {
    "progress": ("stdio", {"parts": [[PROGRESS, None]], "each": True}),
    "logs": ("http", {"parts": [[LOG, None]], "each": True}),
    "noise": ("stdio", {"parts": [["{", None]], "each": True}),
    "pings on stdio": ("stdio", {"parts": [[PING, None]], "each": True}),
    "pings on HTTP": ("http", {"parts": [[PING, None]], "each": True}),
    "questions": ("sse", {"parts": [[QUESTION % "?", None]], "each": True}),
    "empty data lines": ("http", {"parts": [["data:\n", None]], "to": "stream"}),
}
HUGE = {
    "stderr with no line break": ("stdio", {"parts": [["x", 5 * 10**8]], "to": "stderr"}),
    "a line": ("stdio", {"parts": [["x", 5 * 10**8]]}),
    "an event": ("http", {"parts": [["x", 5 * 10**8]]}),
    "headers": ("http", {"parts": [["HTTP/1.1 200 OK\r\nx: ", 1], ["x", None]], "to": "socket"}),
    "an error's body": ("http", {"parts": [["HTTP/1.1 500 X\r\n\r\n[", 1], ["[],", None]], "to": "socket"}),
    "a body": ("http", {"parts": [["HTTP/1.1 200 OK\r\n\r\n", 1], ["x", None]], "to": "socket"}),
    "large questions": ("stdio", {"parts": [[QUESTION % ("x" * 10**6), 300]], "each": True}),
}


def served(proxy, transport, *flags):
    proxy.configure({**raw(proxy, *flags, transport=transport), "bank": proxy.bank()})
    return proxy.serve_http()


@pytest.mark.parametrize("flood", ENDLESS)
def test_an_endless_flood_starves_nobody(proxy, flood):
    transport, arguments = ENDLESS[flood]
    server = served(proxy, transport)
    flooded, other = (server.connect(MODERN, capabilities={"elicitation": {}}) for _ in range(2))
    other.call("bank__echo")
    flooded.start("raw__write", arguments, {"progressToken": 1, "mcp-durable/background": True})
    proxy.ledger.wait_for("received", tool="write")
    for number in range(10):
        assert other.call("bank__echo", {"text": str(number)}, timeout=15)["structuredContent"] == {"text": str(number)}
    assert peak_megabytes(server.process) < MEMORY_CAP
    assert len(psutil.Process(server.process.pid).net_connections()) < 100


@pytest.mark.parametrize("flood", HUGE)
def test_what_is_huge_is_not_kept(proxy, flood):
    transport, arguments = HUGE[flood]
    server = served(proxy, transport)
    client = server.connect(MODERN, capabilities={"elicitation": {}})
    client.call("raw__write", arguments, {"mcp-durable/background": True})
    eventually(lambda: proxy.calls()[0]["state"] in ("completed", "unknown"), 60, interval=0.5)
    assert words(client.call("raw__read")) == "fine"
    assert peak_megabytes(server.process) < MEMORY_CAP


def test_a_listing_without_end_is_refused(proxy):
    server = served(proxy, "stdio", "--pages", '{"name":"n","uri":"u","inputSchema":{"a":[[],[],[],[],[],[],[]]}}')
    client = server.connect()
    assert "bank__echo" in [tool["name"] for tool in client.tools()]
    assert "15000 tools; the limit is 10000" in client.start("raw__n").wait()["error"]["message"]
    assert {each["uri"] for each in client.listing("resources/list", "resources")} == {"bank://terms", "bank://rates"}
    assert peak_megabytes(server.process) < MEMORY_CAP
