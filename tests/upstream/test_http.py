"""What each way for HTTP to fail says about a request, and that none of them sends it twice."""

import asyncio
import json
import logging
from urllib.parse import urlsplit

import psutil
import pytest

from mcp_durable.upstream.contract import AnswerLost, LoginRequired, NotTaken
from tests.support.proxy import call_meta, free_port, http_status
from tests.upstream.kit import HELLO, MODERN, answer, call, http, outcome, stream, until

pytestmark = pytest.mark.anyio


def on_call(respond):
    return lambda seen, writer: respond(seen) if seen.message.get("method") == "tools/call" else None


def error(request_id, message, code=-32000):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


RESPONSES = {
    "401": (lambda _: http(401), LoginRequired),
    "403": (lambda _: http(403), NotTaken),
    "429": (lambda _: http(429, error(None, "Slow down")), NotTaken),
    "413": (lambda _: http(413, b"Too large"), NotTaken),
    "400 with our id": (lambda id: http(400, error(id, "The checkout session has expired")), dict),
    "404 with our id": (lambda id: http(404, error(id, "Method not found", -32601)), dict),
    "400 about a session": (lambda _: http(400, error(None, "The checkout session has expired")), AnswerLost),
    "400 in the words of an SDK": (lambda _: http(400, b"Bad Request: No valid session ID provided"), AnswerLost),
    "400 with our id, in those words": (lambda id: http(400, error(id, "Session not found")), dict),
    "400 for any exception": (lambda _: http(400, error(None, "Parse error", -32700)), AnswerLost),
    "400 for a header": (lambda _: http(400, error(None, "Header mismatch", -32020)), NotTaken),
    "404 with our id, about a session": (lambda id: http(404, error(id, "Session not found", -32001)), dict),
    "301": (lambda _: http(301, location="/moved"), NotTaken),
    "302": (lambda _: http(302, location="/done"), AnswerLost),
    "406": (lambda _: http(406), AnswerLost),
    "409": (lambda _: http(409), AnswerLost),
    "422": (lambda _: http(422), AnswerLost),
    "424": (lambda _: http(424), AnswerLost),
    "499": (lambda _: http(499), AnswerLost),
    "408": (lambda _: http(408), AnswerLost),
    "303": (lambda _: http(303, location="/done"), AnswerLost),
    "500 with our id": (lambda id: http(500, error(id, "No funds")), dict),
    "500 with our id, as an event": (lambda id: http(500, f"data: {json.dumps(error(id, 'No'))}\n\n".encode()), dict),
    "500 with no id": (lambda _: http(500, error(None, "Internal server error")), AnswerLost),
    "503 with our id": (lambda id: http(503, error(id, "Closed today")), dict),
    "504 with our id": (lambda id: http(504, error(id, "The backend timed out")), AnswerLost),
    "200 with an error and no id": (lambda _: http(200, error(None, "No funds")), dict),
    "307 to what is not HTTP": (lambda _: http(307, location="ftp://127.0.0.1/"), NotTaken),
    "503": (lambda _: http(503), AnswerLost),
    "504": (lambda _: http(504), AnswerLost),
    "202 and no stream": (lambda _: http(202), AnswerLost),
    "empty": (lambda _: http(200), AnswerLost),
    "a page": (lambda _: http(200, b"<html>"), AnswerLost),
    "another id": (lambda _: http(200, answer(999)), AnswerLost),
    "empty stream": (lambda _: stream(), AnswerLost),
    "cut stream": (lambda id: stream(f'data: {{"id": {id}, "res'), AnswerLost),
    "not resumable": (lambda _: stream("id: 1\ndata:\n\n"), AnswerLost),
    "not HTTP": (lambda _: b"connection: close\r\n\r\n", AnswerLost),
}


@pytest.mark.parametrize("case", RESPONSES)
async def test_a_response_is_an_answer_a_refusal_or_a_loss(world, case):
    respond, expected = RESPONSES[case]
    server, entry = await world.scripted(on_call(lambda seen: respond(seen.message["id"])))
    upstream = await world.ready(entry)
    assert isinstance(await outcome(call(upstream, "charge")), expected)
    assert await upstream.ask("ping", {}) == {"result": {}}
    assert (len(server.calls()), server.sessions) == (1, 1)


async def test_an_unreachable_server_is_named_without_its_secrets(world, caplog):
    caplog.set_level(logging.DEBUG)
    port = free_port()
    with pytest.raises(NotTaken, match=f"could not be reached at 127.0.0.1:{port}") as raised:
        await world.ready(world.entry(transport="http", url=f"http://me:hunter2@127.0.0.1:{port}/hunter2"))
    _, entry = await world.scripted(lambda *_: None, headers={"X-Key": "hunter2\nX-More: 1"})
    with pytest.raises(NotTaken, match="characters that HTTP forbids") as also:
        await world.ready(entry)
    assert "hunter2" not in f"{raised.value}{also.value}{caplog.text}"


def expiring(refuse, expired):
    """Whatever names a session in `expired` is turned away."""

    def respond(seen, _):
        if seen.method == "POST" and seen.headers.get("mcp-session-id") in expired:
            return refuse(seen.message.get("id"))
        return None

    return respond


WITH_400 = [
    lambda id: http(400),
    lambda id: http(400, error(None, "Bad Request: Server not initialized")),
    lambda id: http(400, error(id, "Bad Request: No valid session ID provided")),
]


@pytest.mark.parametrize("refuse", WITH_400)
async def test_a_session_that_expires_with_400_is_renewed_and_no_write_is_repeated(world, refuse):
    expired = {"s1"}
    server, entry = await world.scripted(expiring(refuse, expired))
    upstream = await world.ready(entry)
    assert isinstance(await outcome(call(upstream, "charge")), AnswerLost)
    assert await outcome(call(upstream, "charge")) == {"result": {}}
    expired.add("s2")  # by now it is known to be such a server
    assert await outcome(call(upstream, "charge")) == {"result": {}}
    assert [each.headers["mcp-session-id"] for each in server.calls()] == ["s1", "s2", "s3"]


@pytest.mark.parametrize("refuse", WITH_400)
async def test_a_harmless_request_is_repeated_after_such_a_400(world, refuse):
    _, entry = await world.scripted(expiring(refuse, {"s1"}))
    assert await (await world.ready(entry)).ask("resources/read", {"uri": "bank://rates"}) == {"result": {}}


async def test_a_server_with_no_ping_keeps_its_session(world):
    def respond(seen, _):
        code = {"ping": -32601, "tools/call": -32000}.get(seen.message.get("method"))
        return code and http(404, error(seen.message["id"], "Not found", code))

    server, entry = await world.scripted(respond)
    assert "error" in await outcome(call(await world.ready(entry), "charge"))
    assert (len(server.calls()), server.sessions) == (1, 1)


async def test_a_reused_connection_that_closes_is_a_loss(world):
    def respond(seen, writer):
        if seen.message.get("method") == "tools/call":
            writer.close()
            return b""
        return None

    server, entry = await world.scripted(respond)
    upstream = await world.ready(entry)
    await upstream.ask("ping", {})
    assert isinstance(await outcome(call(upstream, "charge")), AnswerLost)
    assert len(server.calls()) == 1


@pytest.mark.parametrize("refuse", [lambda id: http(404), lambda id: http(410), lambda id: http(401)])
async def test_a_stale_session_is_renewed_once_for_all_its_requests(world, refuse):
    server, entry = await world.scripted(expiring(refuse, {"s1"}))
    upstream = await world.ready(entry)
    assert await asyncio.gather(*(outcome(call(upstream, "charge")) for _ in range(5))) == [{"result": {}}] * 5
    assert [each.headers["mcp-session-id"] for each in server.calls()].count("s2") == 5
    assert (server.sessions, upstream.generation) == (2, 2)
    assert "mcp-session-id" not in server.calls("initialize")[1].headers
    assert "new session" in upstream.take_restart_notice()
    await world.close()
    assert (server.seen[-1].method, server.seen[-1].headers["mcp-session-id"]) == ("DELETE", "s2")


@pytest.mark.parametrize(("tool", "state", "posts"), [("charge", "unknown", 1), ("balance", "completed", 2)])
@pytest.mark.parametrize("session_ends", [True, False])
async def test_through_the_proxy_a_400_repeats_a_read_and_never_a_write(world, tool, state, posts, session_ends):
    schema = {"inputSchema": {"type": "object"}}
    tools = [{"name": "charge", **schema}, {"name": "balance", "annotations": {"readOnlyHint": True}, **schema}]

    def respond(seen, _):
        method = seen.message.get("method")
        if method == "tools/list":
            return http(200, answer(seen.message["id"], tools=tools))
        first_call = method == "tools/call" and len(server.calls()) == 1
        expired = session_ends and server.calls() and seen.headers.get("mcp-session-id") == "s1"
        return http(400, error(None, "The session has expired")) if first_call or expired else None

    server, entry = await world.scripted(respond)
    world.proxy.configure({"bank": {"type": "http", "url": entry.url}})
    result = await asyncio.to_thread(lambda: world.proxy.connect().call(f"bank__{tool}"))
    assert (call_meta(result)["state"], len(server.calls())) == (state, posts)


async def test_a_second_stale_session_ends_the_request(world):
    server, entry = await world.scripted(on_call(lambda _: http(404)))
    assert isinstance(await outcome(call(await world.ready(entry), "charge")), NotTaken)
    assert len(server.calls()) == 2


async def test_a_failed_renewal_is_not_sent_and_the_server_is_found_again(world):
    broken = set()
    _, entry = await world.scripted(lambda seen, _: http(404) if seen.message.get("method") in broken else None)
    upstream = await world.ready(entry)
    broken |= {"tools/call", "initialize"}
    assert isinstance(await outcome(call(upstream, "charge")), NotTaken)
    broken.clear()
    await until(lambda: upstream.generation == 2)
    assert "result" in await outcome(call(upstream, "charge"))


async def test_a_renewal_spares_a_request_that_is_still_being_answered(world):
    entry, gate = world.bank(transport="http"), world.proxy.gate()
    upstream = await world.ready(entry)
    slow = call(upstream, "charge", {"gate": gate.path})
    await world.logged("effect")
    world.proxy.forget_sessions({"url": entry.url})
    assert "result" in await outcome(call(upstream, "charge"))
    gate.open()
    assert "result" in await outcome(slow)
    assert len(world.ledger.effects()) == 2


async def test_a_broken_stream_is_resumed_and_the_request_is_not_resent(world):
    def respond(seen, _):
        if seen.message.get("method") == "tools/call":
            return stream('id: e1\nretry: 10\ndata:\n\nid: e2\ndata: {"cut')
        if seen.headers.get("last-event-id") == "e1":
            return stream(f"id: e2\r\ndata: {json.dumps(answer(server.calls()[0].message['id']))}\r\n\r\n")
        return None

    server, entry = await world.scripted(respond)
    assert await outcome(call(await world.ready(entry), "charge")) == {"result": {}}
    assert len(server.calls()) == 1


async def test_an_accepted_request_is_answered_on_the_get_stream_or_lost_with_it(world):
    streams = []

    def respond(seen, writer):
        if seen.method == "GET" and len(streams) < 2:
            streams.append(writer)
            return stream().replace(b"connection: close\r\n", b"")
        return http(202) if seen.message.get("method") == "tools/call" else None

    server, entry = await world.scripted(respond)
    upstream = await world.ready(entry)
    first = call(upstream, "charge")
    await until(lambda: server.calls() and streams)
    second = call(upstream, "charge")
    await until(lambda: len(server.calls()) == 2)
    streams[0].close()
    await until(lambda: len(streams) == 2)
    streams[1].write(f"data: {json.dumps(answer(server.calls()[0].message['id']))}\n\n".encode())
    assert await outcome(first) == {"result": {}}
    streams[1].close()
    assert isinstance(await outcome(second), AnswerLost)


@pytest.mark.parametrize("from_the_start", [True, False])
async def test_no_credential_follows_a_redirect_to_another_origin(world, from_the_start):
    other, _ = await world.scripted(lambda *_: None)
    moved = from_the_start

    def respond(seen, _):
        if seen.path == "/mcp":
            return http(307, location="/mcp/", set_cookie="pass=secret")
        return http(308, location=other.url) if moved else None

    server, entry = await world.scripted(respond, headers={"X-Key": "secret", "Authorization": "Bearer secret"})
    upstream = await world.ready(entry)
    moved = True
    assert "result" in await outcome(call(upstream, "charge"))
    assert {each.headers.get("x-key") for each in server.seen} == {"secret"}
    assert "secret" not in str(other.seen)
    [sent] = other.calls()
    assert sent.headers.get("mcp-session-id") == ("s1" if from_the_start else None)


async def test_another_origin_that_wants_credentials_is_named(world):
    other, _ = await world.scripted(lambda *_: http(401))
    _, entry = await world.scripted(lambda *_: http(307, location=other.url))
    with pytest.raises(NotTaken, match=f"redirects to {urlsplit(other.url).netloc}, which asks for credentials"):
        await world.ready(entry)


async def test_a_session_outlasts_a_time_in_which_everyone_is_refused(world):
    refusals = []
    server, entry = await world.scripted(lambda *_: refusals[-1] if refusals else None)
    upstream = await world.ready(entry)
    for status in (401, 403, 500):
        refusals.append(http(status))
        for _ in range(2):
            assert isinstance(await outcome(call(upstream, "charge")), NotTaken | AnswerLost)
        refusals.clear()
        assert "result" in await outcome(call(upstream, "charge"))
    assert server.sessions == 1


async def test_a_session_id_that_the_server_replaces_is_followed(world):
    server, entry = await world.scripted(
        on_call(lambda seen: http(200, answer(seen.message["id"]), mcp_session_id="t"))
    )
    upstream = await world.ready(entry)
    for _ in range(2):
        assert "result" in await outcome(call(upstream, "charge"))
    assert [each.headers["mcp-session-id"] for each in server.calls()] == ["s1", "t"]


async def sse_server(world, refuse=lambda seen: None, **fields):
    """Its sessions are /1, /2 and so on. `refuse` may give a response to a POST."""
    streams = []

    def respond(seen, writer):
        if seen.method == "GET":
            streams.append(writer)
            return stream(f"event: endpoint\ndata: /{len(streams)}\n\n").replace(b"connection: close\r\n", b"")
        if refusal := refuse(seen):
            return refusal
        if "id" in seen.message:
            result = HELLO if seen.message["method"] == "initialize" else {}
            streams[-1].write(f"data: {json.dumps(answer(seen.message['id'], **result))}\n\n".encode())
        return http(202)

    return await world.scripted(respond, transport="sse", **fields)


@pytest.mark.parametrize("status", [400, 401, 404, 500])
async def test_an_sse_session_that_is_forgotten_with_its_stream_open_is_replaced(world, status):
    def refuse(seen):
        if seen.path == "/1" and server.calls():
            return http(status, error(seen.message.get("id"), "Session not found"))
        return None

    server, entry = await sse_server(world, refuse)
    upstream = await world.ready(entry)
    await outcome(call(upstream, "charge"))
    await until(lambda: upstream.generation == 2)
    assert await outcome(call(upstream, "charge")) == {"result": {}}
    assert [each.path for each in server.calls()] == ["/1", "/2"]


async def test_an_sse_stream_that_has_moved_to_another_origin_names_its_endpoint_there(world):
    other, _ = await sse_server(world)
    _, entry = await world.scripted(lambda *_: http(302, location=other.url), transport="sse", headers={"K": "secret"})
    assert await outcome(call(await world.ready(entry), "charge")) == {"result": {}}
    assert "secret" not in str(other.seen)


async def test_an_sse_endpoint_on_another_origin_is_not_used(world):
    other, _ = await world.scripted(lambda *_: None)
    _, entry = await world.scripted(lambda *_: stream(f"event: endpoint\ndata: {other.url}\n\n"), transport="sse")
    with pytest.raises(NotTaken, match="another origin"):
        await world.ready(entry)
    assert not other.seen


async def test_a_request_cancelled_before_it_left_never_leaves(world):
    server, entry = await world.scripted(lambda *_: None)
    upstream = await world.ready(entry)
    for turns in range(25):
        exchange = call(upstream, "charge", {"turns": turns})
        for _ in range(turns):
            await asyncio.sleep(0)
        exchange.cancel("never mind")
        unsent = isinstance(await outcome(exchange), NotTaken)
        await upstream.ask("ping", {})
        assert unsent is not any(each.message["params"]["arguments"]["turns"] == turns for each in server.calls())


async def test_headers_mirror_the_body(world):
    upstream = await world.ready(world.bank("--era", "modern", transport="http", headers={"X-Key": "k"}), MODERN)
    schema = {"properties": {"text": {"type": "string", "x-mcp-header": "Text"}}}
    meta = {"traceparent": "00-abc", "baggage": "a\r\nX-Evil: 1"}
    await outcome(call(upstream, "echo", {"text": "é"}, meta=meta, input_schema=schema))
    wanted = {"mcp-name": "echo", "mcp-param-text": "=?base64?w6k=?=", "traceparent": "00-abc", "x-key": "k"}
    [received] = world.ledger.entries("received", headers=wanted)
    assert not {"baggage", "x-evil"} & set(received["headers"])


async def test_many_calls_are_in_flight_at_once_and_leave_no_socket(world):
    entry, before = world.bank("--era", "modern", transport="http"), psutil.Process().num_fds()
    upstream = await world.ready(entry, MODERN)
    exchanges = [call(upstream, "echo", {"sleep": 60}) for _ in range(120)]
    await world.logged("received", 120)
    for exchange in exchanges:
        exchange.cancel("enough")
    await world.logged("cancelled", 120)
    await world.close()
    await until(lambda: psutil.Process().num_fds() <= before)


@pytest.mark.parametrize(("before", "after"), [("modern", "legacy"), ("legacy", "modern")])
async def test_a_server_that_is_replaced_by_one_of_the_other_era_is_followed(world, before, after):
    entry = world.bank("--era", before, transport="http")
    upstream = await world.ready(entry, MODERN)
    psutil.Process(world.ledger.entries("started")[0]["pid"]).kill()
    await until(lambda: http_status(entry.url, "/") is None)
    world.bank("--era", after, "--port", urlsplit(entry.url).port, transport="http")
    await outcome(call(upstream, "charge"))
    await until(lambda: upstream.generation == 2)
    assert "result" in await outcome(call(upstream, "charge"))
    assert len(world.ledger.effects()) == 1
