"""What holds whatever carries the messages, in either era."""

import asyncio
import copy
import os
import signal

import pytest

from mcp_durable.upstream.contract import AnswerLost, ClientIdentity, NotTaken
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import Limits
from tests.support.proxy import http_status
from tests.support.waiting import TIMEOUT
from tests.upstream.kit import LEGACY, MODERN, Ear, call, outcome, until

pytestmark = pytest.mark.anyio

ROUTES = [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy"), ("http", "modern"), ("sse", "legacy")]
every_route = pytest.mark.parametrize(("transport", "era"), ROUTES)
legacy_routes = pytest.mark.parametrize("transport", ["stdio", "http", "sse"])


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("era", ["legacy", "modern", "both"])
async def test_the_clients_own_era_is_spoken_where_the_server_has_it(world, transport, era):
    entry = world.bank("--era", era, transport=transport)
    for client in (ClientIdentity("2025-03-26"), MODERN):
        upstream = await world.ready(entry, client)
        either = {"legacy": "2025-11-25" if client.modern else client.revision, "modern": revisions.MODERN}
        assert upstream.peer.revision == either.get(era, client.revision)
        assert (upstream.peer.info["name"], upstream.peer.instructions) == ("bank", "Amounts are in cents.")
        assert "result" in await outcome(call(upstream, "balance", client=client))


@pytest.mark.parametrize(("served", "named"), [("sse", "http"), ("http", "sse")])
async def test_the_other_http_transport_is_found(world, served, named):
    entry = world.entry(transport=named, url=world.bank(transport=served).url)
    assert "result" in await outcome(call(await world.ready(entry, MODERN), "balance"))


@every_route
async def test_messages_cross_unchanged(world, transport, era):
    upstream = await world.ready(world.bank("--era", era, "--page-size", "3", transport=transport))
    result = {"resultType": "complete", "content": [], "x": [None, 2**64 + 1, "\ud800é", "y" * 3_000_000]}
    client = ClientIdentity(revisions.MODERN, {"roots": {}, "x-vendor": 1})
    meta = {"x": None, revisions.VERSION: "stale", revisions.LOG_LEVEL: "info"}
    params = {"name": "reply", "arguments": {"result": result}, "_meta": meta}
    original = copy.deepcopy(params)
    assert await upstream.ask("tools/call", params, client=client) == {"result": result}
    assert params == original
    ours = {
        revisions.VERSION: revisions.MODERN,
        revisions.CLIENT_INFO: revisions.IDENTITY,
        revisions.CLIENT_CAPABILITIES: client.capabilities,
    }
    assert world.ledger.entries("received")[0]["_meta"] == (meta | ours if era == "modern" else {"x": None})
    error = {"code": -32602, "message": "No.", "data": None, "x": 1}
    assert await outcome(call(upstream, "reply", {"error": error})) == {"error": error}
    listing = await upstream.list_all("tools")
    assert "nextCursor" not in listing
    assert {"charge", "notify"} < {tool["name"] for tool in listing["tools"]}
    assert len((await upstream.list_all("resources/templates"))["resourceTemplates"]) == 1


@every_route
async def test_progress_reaches_its_own_request_though_tokens_collide(world, transport, era):
    upstream = await world.ready(world.bank("--era", era, transport=transport))
    ears = {steps: Ear() for steps in (2, 3)}
    meta = {"progressToken": "same"}
    sent = [call(upstream, "echo", {"progress": steps}, meta=meta, listener=ear) for steps, ear in ears.items()]
    await asyncio.gather(*map(outcome, sent))
    for steps, ear in ears.items():
        expected = [{"progressToken": "same", "progress": n + 1, "total": steps} for n in range(steps)]
        assert ear.heard("progress") == expected


@every_route
async def test_a_cancel_spares_its_neighbour(world, transport, era):
    upstream, gate = await world.ready(world.bank("--era", era, transport=transport)), world.proxy.gate()
    doomed = call(upstream, "charge", {"ref": "a", "gate": gate.path, "on_cancel": "answer"})
    spared = call(upstream, "charge", {"ref": "b", "gate": gate.path})
    await world.logged("effect", 2)
    doomed.cancel("changed my mind")
    assert [each["arguments"]["ref"] for each in await world.logged("cancelled")] == ["a"]
    gate.open()
    assert "result" in await outcome(spared)
    late = await outcome(doomed)
    assert isinstance(late, AnswerLost) if (transport, era) == ("http", "modern") else "result" in late
    assert not upstream.busy


@every_route
async def test_a_death_after_the_effect_is_a_lost_answer_and_nothing_is_resent(world, transport, era):
    upstream = await world.ready(world.bank("--era", era, transport=transport))
    lost = await outcome(call(upstream, "charge", {"fault": "exit_after"}))
    assert isinstance(lost, AnswerLost)
    assert lost.stopped is (transport == "stdio")
    if transport != "stdio":
        await until(lambda: http_status(upstream.entry.url, "/") is None)
    assert isinstance(await outcome(call(upstream, "charge")), NotTaken)
    assert len(world.ledger.entries("received")) == 1


@every_route
async def test_an_oversized_answer_costs_only_its_request(world, transport, era):
    upstream = await world.ready(world.bank("--era", era, transport=transport), limits=Limits(size=20_000))
    for progress in (0, 1):
        lost = await outcome(call(upstream, "big", {"bytes": 300_000, "progress": progress}, meta={"progressToken": 1}))
        assert isinstance(lost, AnswerLost)
        assert "the limit is 20000" in lost.message
    assert "result" in await outcome(call(upstream, "balance"))
    assert upstream.generation == 1


@legacy_routes
async def test_questions_and_logs_reach_the_request_that_caused_them(world, transport):
    upstream, ear = await world.ready(world.bank(transport=transport)), Ear({"roots": []})
    answer = await outcome(call(upstream, "ask", {"method": "roots/list"}, listener=ear))
    assert answer["result"]["structuredContent"] == {"replies": [{"roots": []}]}
    await outcome(call(upstream, "ask", {"method": "ping"}, listener=ear))
    assert [method for method, _ in ear.questions] == ["roots/list"]
    log = {"method": "notifications/message", "params": {"level": "info", "data": "hello"}}
    await outcome(call(upstream, "notify", log, listener=ear))
    assert ear.heard("message") == [log["params"]]
    assert not world.ear.notices
    await outcome(call(upstream, "notify", log))
    assert world.ear.heard("message") == [log["params"]]


@every_route
async def test_subscriptions_are_counted_and_survive_a_restart(world, transport, era):
    entry = world.bank("--era", era, transport=transport)
    upstream, uri = await world.ready(entry), "bank://rates"
    subscribing = "subscriptions/listen" if era == "modern" else "resources/subscribe"

    def subscriptions():
        return [each for each in world.ledger.entries("message", method=subscribing) if uri in str(each)]

    for _ in range(2):
        assert "result" in await upstream.subscribe(uri)
        await upstream.set_log_level("error")
    await upstream.unsubscribe(uri)
    assert len(subscriptions()) == 1
    await outcome(call(upstream, "notify", {"method": "notifications/tools/list_changed"}, listener=Ear()))
    assert await until(lambda: world.ear.heard("tools/list_changed")) == [{}]
    assert upstream.take_restart_notice() is None

    os.kill(world.ledger.entries("started")[0]["pid"], signal.SIGKILL)
    if transport != "stdio":
        await until(lambda: http_status(entry.url, "/") is None)
        world.bank("--era", era, "--port", entry.url.split(":")[2].partition("/")[0], transport=transport)
    await until(lambda: len(subscriptions()) == 2 and world.ear.heard("prompts/list_changed"))
    update = {"method": "notifications/resources/updated", "params": {"uri": uri, "x": 1}}
    async with asyncio.timeout(TIMEOUT):
        while update["params"] not in world.ear.heard("resources/updated"):  # its stream may still be opening
            await upstream.ask("tools/call", {"name": "notify", "arguments": update})
            await asyncio.sleep(0.05)
    assert len(world.ledger.entries("message", method="logging/setLevel")) == (2 if era == "legacy" else 0)
    if (transport, era) != ("http", "modern"):
        assert "restarted" in upstream.take_restart_notice()
    assert upstream.take_restart_notice() is None
    await upstream.unsubscribe(uri)
    assert len(world.ledger.entries("message", method="resources/unsubscribe")) == (era == "legacy")


async def test_ask_cancels_upstream_when_it_times_out_or_is_cancelled(world):
    upstream = await world.ready(world.bank(), LEGACY)
    slow = {"name": "charge", "arguments": {"sleep": 60}}
    with pytest.raises(AnswerLost, match="within 100ms"):
        await upstream.ask("tools/call", slow, timeout=0.1)
    task = asyncio.create_task(upstream.ask("tools/call", slow))
    await world.logged("received", 2)
    task.cancel()
    await world.logged("cancelled", 2)
    assert not upstream.busy
