"""Notifications for clients that do not read are bounded in bytes, and cost no answer."""

import json

import pytest

from tests.support.client import MODERN, SseClient, stall
from tests.support.costly_server import ENTRY
from tests.support.memory import MEMORY_CAP, peak_megabytes
from tests.support.proxy import eventually

MEGABYTE = 1_000_000


def connect(proxy, front):
    """A client, and its worker."""
    proxy.configure({"costly": ENTRY})
    transport, revision = front.split()
    if transport == "stdio":
        return proxy.connect(revision), eventually(proxy.workers)[0]
    server = proxy.serve_http()
    return server.connect(revision) if transport == "http" else SseClient(server.base), server.process


def flood(proxy, client, kind, count, size, token="p"):
    """Returns the request, and the file that says that all of it was sent."""
    done = proxy.root / f"done-{kind}-{token}"
    arguments = {"kind": kind, "count": count, "size": size, "done": str(done)}
    meta = {"progressToken": token, "io.modelcontextprotocol/logLevel": "debug"}
    return client.start("costly__flood", arguments, meta), done


@pytest.mark.parametrize("front", ["stdio 2025-11-25", "http 2025-11-25", f"http {MODERN}", "sse 2024-11-05"])
def test_large_notifications_of_every_kind(proxy, front):
    client, worker = connect(proxy, front)
    if client.modern:
        client.send("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["costly://all"]}})
        client.wait_for_notification("notifications/subscriptions/acknowledged")
    else:
        client.send("resources/subscribe", {"uri": "costly://all"}).result()
    resumed = stall(client)
    floods = [flood(proxy, client, kind, 120, MEGABYTE) for kind in ("update", "log", "progress")]
    eventually(lambda: all(done.exists() for _, done in floods), 60)
    resumed.set()
    assert [pending.result()["content"][0]["text"] for pending, _ in floods] == ["flooded"] * 3
    client.wait_for_notification("notifications/resources/updated")
    assert 120 in [int(each["params"].get("progress", 0)) for each in client.notifications]
    assert peak_megabytes(worker) < MEMORY_CAP / 3


@pytest.mark.parametrize("front", ["stdio 2025-11-25", "http 2025-11-25"])
def test_many_tokens_and_many_streams_share_one_limit(proxy, front):
    client, worker = connect(proxy, front)
    resumed = stall(client)
    floods = [flood(proxy, client, "progress", 2, MEGABYTE, token) for token in range(150)]
    eventually(lambda: all(done.exists() for _, done in floods), 60)
    resumed.set()
    assert {pending.result()["content"][0]["text"] for pending, _ in floods} == {"flooded"}
    assert peak_megabytes(worker) < MEMORY_CAP / 2


def test_a_session_whose_answers_pile_up_unread_is_given_no_more(proxy):
    proxy.configure({"costly": ENTRY}, max_frame_size="2MB")
    server = proxy.serve_http()
    (path := proxy.root / "answer.json").write_text(json.dumps("x" * MEGABYTE))
    client = SseClient(server.base)
    resumed, numbers = stall(client), iter(range(100, 200))

    def ask():
        params = {"name": "costly__give", "arguments": {"path": str(path), "n": (number := next(numbers))}}
        response = client.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}))
        return response.status == 429 and (number, response.body)

    refused, said = eventually(ask)
    assert b"the limit is 2000000" in said
    resumed.set()
    eventually(lambda: {each.get("id") for each in client.messages} >= set(range(100, refused)))
