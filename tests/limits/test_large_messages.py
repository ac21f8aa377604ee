"""A large message is handled in turns. What comes behind it must not notice."""

import sys

from tests.support.proxy import call_id

ROWS = [{"id": number, "note": "x" * 80} for number in range(10_000)]
ANSWERS_AND_EXITS = """
import json, os, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "last"}},
        "tools/call": {"content": [], "structuredContent": {"rows": [{"id": 1}] * 200_000}},
    }.get(asked["method"], {"tools": []})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
    if asked["method"] == "tools/call":
        os._exit(1)
"""


def test_calls_behind_a_large_one_keep_their_order_and_its_retry_is_a_twin(proxy):
    client, key = proxy.connect(), {"mcp-durable/idempotency-key": "large"}
    client.call("bank__balance")
    large = client.start("bank__charge", {"ref": "large", "rows": ROWS}, key)
    behind = [client.start("bank__charge", {"ref": ref}) for ref in ("second", "third")]
    calls = [proxy.show(call_id(each.result())) for each in (large, *behind)]
    received = sorted(proxy.ledger.entries("received", tool="charge"), key=lambda each: each["id"])
    assert [each["arguments"]["ref"] for each in received] == ["large", "second", "third"]
    assert received[0]["arguments"]["rows"] == calls[0]["arguments"]["rows"] == ROWS

    retry = client.call("bank__charge", {"rows": ROWS, "ref": "large"}, key)
    assert call_id(retry) == calls[0]["id"]
    assert len(proxy.ledger.effects("charge")) == 3
    assert proxy.cli("replay", calls[0]["id"])["verified"]


def test_a_large_answer_counts_although_its_server_exits_while_it_is_parsed(proxy):
    client, key = (
        proxy.connect(args=["--", sys.executable, "-c", ANSWERS_AND_EXITS]),
        {"mcp-durable/idempotency-key": "a"},
    )
    first, replayed = (client.call("last", {}, key) for _ in range(2))
    assert first["structuredContent"] == replayed["structuredContent"] == {"rows": [{"id": 1}] * 200_000}
    assert proxy.cli("replay", call_id(first))["verified"]
