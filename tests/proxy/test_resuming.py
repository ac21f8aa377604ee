"""Event ids and `Last-Event-ID`: what a resumed stream carries, to whom, and what that makes delivered."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from mcp_durable.gateway.backlog import Frame
from mcp_durable.gateway.http import event_log
from mcp_durable.gateway.http.event_log import EventLog, EventStore
from tests.support.proxy import call_id, eventually
from tests.support.streams import Stream
from tests.support.waiting import TIMEOUT


def wait_for_call(proxy, **fields):
    (call,) = eventually(lambda: [each for each in proxy.calls()[:1] if fields.items() <= each.items()], interval=0.1)
    return call


@pytest.mark.parametrize("revision", ["2025-11-25", "2025-03-26"])
def test_a_resumed_stream_has_what_was_missed_and_nothing_of_another(proxy, revision):
    client, gate = proxy.serve_http().connect(revision), proxy.gate()
    first, other = (
        Stream.call(client, {"ref": ref, "progress": 3, "gate": gate.path}, progressToken=ref) for ref in "ab"
    )
    assert (next(first) is None) == (revision == "2025-11-25"), "only a client that takes it is primed"
    after = first.cut()
    gate.open()
    assert list(other)[-1]["result"]["structuredContent"]["ref"] == "b"

    resumed = Stream(client, after=after)
    *progress, answer = filter(None, resumed)
    missed = [2, 3] if revision == "2025-11-25" else [3]
    assert [(each["params"]["progressToken"], each["params"]["progress"]) for each in progress] == [
        ("a", n) for n in missed
    ]
    assert answer["result"]["structuredContent"]["ref"] == "a"
    assert Stream(client, after=resumed.last_id).status == 204
    assert Stream(client, after="nonsense").status == 400


def test_a_stream_that_nobody_resumes_is_a_caller_that_left(proxy):
    server = proxy.serve_http()
    client, gate = server.connect(), proxy.gate()
    client.tools()
    after = Stream.call(client, running := {"ref": "a", "gate": gate.path}).cut()
    retry = Stream.call(server.connect(), running)
    next(retry)
    gate.open()
    assert call_id(next(retry)["result"]) == call_id(list(Stream(client, after=after))[-1]["result"])

    gate = proxy.gate()
    Stream.call(client, ended := {"ref": "b", "gate": gate.path}, id="same").cut()
    proxy.ledger.wait_for("effect", arguments={"ref": "b"})
    gate.open()
    first = wait_for_call(proxy, state="completed")
    params = {"name": "bank__charge", "arguments": ended}
    again = client.write(json.dumps({"jsonrpc": "2.0", "id": "same", "method": "tools/call", "params": params}))
    assert first["id"].encode() in again.body
    assert len(proxy.ledger.effects()) == 2

    gate = proxy.gate()
    Stream.call(client, {"ref": "c", "gate": gate.path}).cut()
    gate.open()
    wait_for_call(proxy, state="completed")
    server.process.terminate()
    assert server.process.wait(TIMEOUT) == 0, "it does not stay for the five minutes"


def test_a_hand_off_on_a_resumed_stream_is_still_joined(proxy):
    proxy.configure(hand_off_after="1s")
    client, gate = proxy.serve_http().connect(), proxy.gate()
    client.tools()
    after = Stream.call(client, arguments := {"ref": "a", "gate": gate.path}).cut()
    handed_off = list(Stream(client, after=after))[-1]["result"]
    Stream.call(client, arguments).cut()
    assert [each["id"] for each in proxy.calls()] == [call_id(handed_off)]


def test_a_client_that_is_away_can_still_cancel(proxy):
    client = proxy.serve_http().connect()
    after = Stream.call(client, {"ref": "b", "gate": proxy.gate().path}, id="stopped").cut()
    proxy.ledger.wait_for("received")
    client.notify("notifications/cancelled", {"requestId": "stopped", "reason": "user"})
    proxy.ledger.wait_for("cancelled")
    eventually(lambda: Stream(client, after=after).status == 204)


def test_the_sessions_own_stream_is_resumed_too(proxy):
    client = proxy.serve_http().connect(listen=False)

    def announce(kind):
        client.call("bank__notify", {"method": f"notifications/{kind}/list_changed"})

    lost = Stream(client)
    next(lost)
    after = lost.last_id
    announce("prompts")
    lost.cut()
    announce("resources")
    resumed = filter(None, Stream(client, after=after))
    assert [next(resumed)["method"].split("/")[1] for _ in range(2)] == ["prompts", "resources"]


def test_a_stream_that_is_lost_before_its_server_is_up_gets_the_answer(proxy):
    server, gate = proxy.serve_http(), proxy.gate()
    client = server.connect()
    proxy.configure({"late": proxy.bank("--start-delay", 1)})
    after = Stream.call(client, arguments := {"ref": "a", "gate": gate.path}, tool="late__charge").cut()
    proxy.ledger.wait_for("effect")
    resumed = Stream(client, after=after)
    gate.open()
    first = list(resumed)[-1]["result"]
    assert call_id(first) != call_id(client.call("late__charge", arguments))
    assert proxy.cli("replay", call_id(first))["verified"]


def test_a_question_that_comes_while_its_client_is_away_is_put_on_the_resumed_stream(proxy):
    client = proxy.serve_http("--", *proxy.bank_command()).connect(capabilities={"elicitation": {}})
    question = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}
    stream = Stream.call(client, {**question, "times": 2}, tool="ask")
    asked = next(filter(None, stream))
    stream.drop()
    eventually(lambda: '"left"' in json.dumps(proxy.show(wait_for_call(proxy)["id"])), interval=0.1)
    client.write(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": {"action": "decline"}}))
    wait_for_call(proxy, pause_reason="input")

    resumed = filter(None, Stream(client, after=stream.last_id))
    client.write(json.dumps({"jsonrpc": "2.0", "id": next(resumed)["id"], "result": {"action": "cancel"}}))
    assert next(resumed)["result"]["structuredContent"]["replies"] == [{"action": "decline"}, {"action": "cancel"}]


def test_only_its_own_session_and_caller_can_resume_a_stream(proxy):
    server, gate = proxy.serve_http(), proxy.gate()
    client = server.connect()
    after = Stream.call(client, {"ref": "a", "gate": gate.path}).cut()
    gate.open()
    token = proxy.cli("delegate", "--to", "other", "--scope", "bank/*")["token"]
    assert Stream(client, after=after, authorization=f"Bearer {token}").status == 404
    assert Stream(server.connect(), after=after).status == 204
    assert list(Stream(client, after=after))[-1]["result"]["structuredContent"]["ref"] == "a"


def test_what_is_kept_is_bounded_in_bytes_and_in_time(monkeypatch):
    def log_of(principal, size, awaited=0):
        log = EventLog(store, [SimpleNamespace(id=principal, path=f"/{principal}/")])
        log.besides = awaited
        log.add(Frame(bytes(size)))
        return log

    async def check():
        others, awaited = log_of("other", 2**20), log_of("greedy", 2**20, awaited=100)
        flood = [log_of("greedy", 2**20) for _ in range(100)]
        too_large = log_of("greedy", 64 * 2**20)
        kept = [bool(log.after(0)) for log in flood]
        assert (kept == sorted(kept), 30 < sum(kept) < 36) == (True, True), "its own oldest go, down to its share"
        assert [bool(log.after(0)) for log in (others, awaited, too_large)] == [True, True, False]

        for _ in range(1000):
            latest = others.add(Frame(bytes(1024)))
        assert (others.after(0)[-1], 150 < len(others.after(0)) < 256) == (latest, True)

        monkeypatch.setattr(event_log, "KEPT_FOR", 0)
        brief = log_of("other", 1)
        async with asyncio.timeout(TIMEOUT):
            while brief.after(0):
                await asyncio.sleep(0.05)

    store = EventStore()
    asyncio.run(check())
