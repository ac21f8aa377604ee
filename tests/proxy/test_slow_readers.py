"""A client that reads slowly loses no answer, and an answer that it never got does not count as delivered."""

import pytest

from tests.support.client import MODERN, HttpClient, SseClient, stall
from tests.support.proxy import call_meta, eventually

FLOOD = 60_000  # about 8 MB of progress: more than any pipe or socket holds
PROGRESS = {"progressToken": "p"}
FRONTS = ["stdio 2025-11-25", f"stdio {MODERN}", "http 2025-11-25", f"http {MODERN}", "sse 2024-11-05"]


@pytest.fixture(params=FRONTS)
def connect(request, proxy):
    transport, revision = request.param.split()
    if transport == "stdio":
        return lambda: proxy.connect(revision)
    server = proxy.serve_http()
    return (lambda: server.connect(revision)) if transport == "http" else lambda: SseClient(server.base)


def leave(client):
    client.drop() if isinstance(client, HttpClient) else client.close()


def ended_call(proxy):
    (call,) = eventually(lambda: [each for each in proxy.calls() if each["state"] == "completed"], 90, interval=0.5)
    return call


def progress_of(client):
    return [each["params"]["progress"] for each in client.notifications if each["method"] == "notifications/progress"]


def test_a_flood_of_progress_is_thinned_and_the_answer_arrives(proxy, connect):
    client, arguments = connect(), {"ref": "a", "progress": FLOOD}
    resumed = stall(client)
    pending = client.start("bank__charge", arguments, PROGRESS)
    ended_call(proxy)
    resumed.set()
    assert pending.result()["structuredContent"]["ref"] == "a"
    steps = progress_of(client)
    assert (steps == sorted(steps), int(steps[-1]), len(steps) < FLOOD / 2) == (True, FLOOD, True)
    assert len(proxy.ledger.effects("charge")) == 1
    client.call("bank__charge", arguments)  # it has its answer, so this is meant
    assert len(proxy.ledger.effects("charge")) == 2


@pytest.mark.parametrize("unread", ["progress", "answer"])
def test_the_retry_of_a_client_that_left_without_reading_gets_the_answer(proxy, connect, unread):
    text = "x" * (2_000_000 if unread == "answer" else 1)
    arguments = {"result": {"content": [{"type": "text", "text": text}]}}
    arguments["progress"] = 15_000 if unread == "progress" else 1
    client = connect()
    stall(client)
    client.start("bank__reply", arguments, PROGRESS)
    first = ended_call(proxy)
    leave(client)
    result = connect().call("bank__reply", arguments)
    assert (call_meta(result)["id"], result["content"][0]["text"] == text) == (first["id"], True)
    assert len(proxy.ledger.effects("reply")) == 1


@pytest.mark.parametrize("revision", ["2025-11-25", MODERN])
def test_a_json_body_that_was_not_read_is_not_delivered(proxy, revision):
    arguments = {"result": {"content": [{"type": "text", "text": "x" * 2_000_000}]}}
    server = proxy.serve_http()
    client, unread = server.connect(revision), []
    client._read_later = lambda connection, pending: unread.append(connection)
    client.start("bank__reply", arguments)
    first = ended_call(proxy)
    unread[0].close()
    assert call_meta(server.connect(revision).call("bank__reply", arguments))["id"] == first["id"]
    assert len(proxy.ledger.effects("reply")) == 1


def test_a_client_that_keeps_up_gets_all_progress(connect):
    client = connect()
    client.call("bank__charge", {"progress": 3000}, PROGRESS)
    assert set(progress_of(client)) >= set(range(2, 3001))


def test_a_closed_stream_is_noticed_after_a_large_request(proxy):
    client = proxy.serve_http().connect(MODERN)
    pending = client.start("bank__charge", {"ref": "x" * 300_000, "gate": proxy.gate().path})
    proxy.ledger.wait_for("received")
    pending.drop()
    proxy.ledger.wait_for("cancelled", timeout=9)  # sooner than a keep-alive would find it out


def test_a_retry_beside_a_stream_that_is_still_stalled_runs_nothing(proxy, connect):
    client, arguments = connect(), {"ref": "a", "progress": 15_000}
    stall(client)
    client.start("bank__charge", arguments, PROGRESS)
    first = ended_call(proxy)
    assert call_meta(connect().call("bank__charge", arguments))["id"] == first["id"]
    assert len(proxy.ledger.effects("charge")) == 1
