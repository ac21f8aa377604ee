"""No input crashes a worker. The inputs are real messages, spoilt at random from a fixed seed."""

import contextlib
import copy
import json
import random
import socket

from tests.limits.kit import dial, head
from tests.support import protocol
from tests.support.proxy import eventually

SEED = 1
MODERN_META = {protocol.VERSION: protocol.MODERN, protocol.CAPABILITIES: {}, protocol.CLIENT_INFO: {"name": "c"}}
OUR_META = {f"mcp-durable/{name}": "x" for name in ("envelope", "idempotency-key", "not-before", "background")}
PARAMS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c"}},
    "server/discover": {},
    "tools/list": {"cursor": "a"},
    "tools/call": {"name": "bank__echo", "arguments": {"text": "a"}, "task": {"ttl": 5}},
    "prompts/get": {"name": "bank__a", "arguments": {"a": "b"}},
    "resources/read": {"uri": "bank://a"},
    "resources/subscribe": {"uri": "bank://a"},
    "resources/unsubscribe": {"uri": "bank://a"},
    "completion/complete": {"ref": {"type": "ref/prompt", "name": "bank__a"}, "argument": {"name": "a", "value": ""}},
    "logging/setLevel": {"level": "info"},
    "tasks/get": {"taskId": "c_1"},
    "tasks/list": {"cursor": "a"},
    "tasks/cancel": {"taskId": "c_1"},
    "tasks/update": {"taskId": "c_1", "inputResponses": {"a": {}}},
    "notifications/cancelled": {"requestId": 1, "reason": "a"},
    "notifications/progress": {"progressToken": 1, "progress": 1},
}
OTHER_CALLS = [
    {"name": "bank__echo", "requestState": "c_1.1.a", "inputResponses": {"a": {}}},
    {"name": "durable_wait", "arguments": {"id": "c_1", "seconds": 0}},
    {"name": "durable_calls", "arguments": {"limit": 1, "state": "held"}},
    {"name": "durable_resolve", "arguments": {"id": "c_1", "outcome": "applied"}},
]
ODD = [None, True, -1, 0.5, 2**80, 1e300, "", "\x00", "\ud800", "a\r\nb", "²", "x" * 300, [], [[]], {}, {"": {}}]
ODD_BYTES = [b"\x00", b"\xff", b'"', b"\\", b"[", b"}", b",", b"\r", b"\xef\xbb\xbf", b"NaN", b"1e999", b"9" * 5000]


def slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def spoil_bytes(rng, data):
    at = rng.randrange(len(data))
    return data[:at] + rng.choice([*ODD_BYTES, b""]) + data[at + rng.choice([0, 1, 1, 5, len(data)]) :]


def spoilt_frame(rng, number):
    method, params = rng.choice([*PARAMS.items(), *(("tools/call", each) for each in OTHER_CALLS)])
    meta = rng.choice(
        [{}, MODERN_META, {"progressToken": 1, "traceparent": "00-a"}, dict([rng.choice([*OUR_META.items()])])]
    )
    message = copy.deepcopy({"jsonrpc": "2.0", "id": number, "method": method, "params": {**params, "_meta": meta}})
    if method.startswith("notifications/"):
        del message["id"]
    for _ in range(rng.choice([1, 1, 2])):
        holder, key = rng.choice(list(slots(message)))
        holder[key] = copy.deepcopy(rng.choice(ODD))
    frame = json.dumps(rng.choice([message] * 8 + [[message, message], {"id": rng.choice(ODD), "result": message}]))
    return spoil_bytes(rng, frame.encode()) if rng.random() < 0.2 else frame.encode()


def assert_unharmed(proxy, client):
    assert client.call("bank__echo", {"text": "alive"})["structuredContent"] == {"text": "alive"}
    log = [
        json.loads(line) for path in (proxy.home / "logs").glob("worker.log*") for line in path.read_text().splitlines()
    ]
    assert not {each.get("exception", each["message"]) for each in log if each["level"] == "error"}


def test_garbage_on_stdio(proxy):
    rng, client = random.Random(SEED), proxy.connect()
    client._receive = lambda message, receive=client._receive: isinstance(message, dict) and receive(message)
    data = b"".join(spoilt_frame(rng, number) + b"\n" for number in range(1000, 4000))
    while data:
        cut = rng.choice([1, 7, 300, 5000])
        client.write(data[:cut])
        data = data[cut:]
    client.handshake()
    eventually(lambda: len(client.messages) > 2000)
    assert_unharmed(proxy, client)
    assert not client.noise


def test_garbage_on_http(proxy):
    rng, server = random.Random(SEED), proxy.serve_http()
    client, statuses = server.connect(), set()
    session = {"mcp_session_id": server.connect().session_id}
    modern = {"mcp_protocol_version": protocol.MODERN, "mcp_method": "tools/call", "mcp_name": "bank__echo"}
    odd = [
        {"authorization": "Bearer \xff"},
        {"origin": "http://["},
        {"host": "[:"},
        {"upgrade": "h2c", "connection": "upgrade"},
    ]
    lines = ["POST /mcp"] * 8 + ["POST /messages?session=%ff", "DELETE /mcp/%00", "GET //[", "OPTIONS *", "CONNECT a:1"]
    for number in range(1000, 2200):
        body = spoilt_frame(rng, number)
        headers = rng.choice([session, session, modern, {}]) | rng.choice([{}] * 12 + odd)
        if rng.random() < 0.2:
            headers, body = headers | {"transfer_encoding": "chunked"}, b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        else:
            headers = headers | {"content_length": len(body)}
        request = head(rng.choice(lines), **headers) + body
        is_whole = rng.random() < 0.7 and "upgrade" not in headers
        with dial(server.port) as link, contextlib.suppress(ConnectionError):
            if is_whole:
                link.sendall(request)
                statuses.add(link.recv(12)[9:])
            else:
                link.sendall(spoil_bytes(rng, request) * rng.choice([1, 2]))
                link.shutdown(socket.SHUT_WR)
                link.recv(12)
    assert {b"200", b"202", b"400", b"403", b"404"} <= statuses
    assert b"500" not in statuses
    assert_unharmed(proxy, client)
    assert len(server.stderr.splitlines()) < 10
