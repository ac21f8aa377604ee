"""Headers, and sockets that say nothing or say it slowly."""

import contextlib
import json
import time

import psutil
import pytest

from tests.delegation.kit import issue
from tests.limits.kit import command_with, dial, exchange, head, is_closed, response_on, serve_with
from tests.support.client import MODERN
from tests.support.memory import peak_megabytes
from tests.support.proxy import eventually, free_port, http_status

HUGE = "x" * 8_000_000
CHUNKED = {"transfer_encoding": "chunked"}
PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'


@pytest.fixture(params=["mcp", "console"])
def front(request, proxy):
    """Under a limit of 128 descriptors: a server's process, its port, a page, and a path that takes a body."""
    if request.param == "mcp":
        server = serve_with(proxy, descriptors=128)
        return server.process, server.port, "/healthz", "/mcp"
    proxy.configure()
    port = free_port()
    process, _ = proxy.spawn([*command_with(descriptors=128), "console", "--no-browser", "--port", port])
    eventually(lambda: http_status(f"http://127.0.0.1:{port}", "/") == 200, interval=0.1)
    return process, port, "/", "/api/tickets"


def test_headers_past_the_limit_are_refused_unread_and_idle_sockets_make_way(front):
    process, port, page, endpoint = front
    before = peak_megabytes(process)
    for request in (
        head(f"GET {page}", cookie=HUGE),
        head(f"GET {page}", cookie=HUGE[:140_000]),
        head(f"GET /{HUGE}"),
        head(f"POST {endpoint}", **CHUNKED) + b"1\r\n{\r\n0\r\nlate: " + HUGE.encode() + b"\r\n\r\n",
        head(f"POST {endpoint}", **CHUNKED) + b"1;" + HUGE.encode() + b"\r\n{\r\n0\r\n\r\n",
    ):
        status, said = exchange(port, request)
        assert (status, "bytes; the limit is 131072" in said) == (431, True)
    status, said = exchange(port, head(f"GET {page}", **{f"h{number}": 1 for number in range(10_000)}))
    assert (status, "fields; the limit is 500" in said) == (431, True)
    assert peak_megabytes(process) < before + 8
    assert exchange(port, head(f"GET {page}", cookie=HUGE[:60_000], x_token=HUGE[:60_000]))[0] == 200

    with contextlib.ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(dial(port))
        assert exchange(port, head(f"GET {page}"))[0] == 200
        assert psutil.Process(process.pid).num_fds() < 110


def test_stalled_sockets_of_every_kind_starve_no_client_journal_or_upstream(proxy):
    proxy.configure({"bank": proxy.bank()}, auth="tokens")
    server, gate, token = serve_with(proxy, descriptors=160), proxy.gate(), issue(proxy, "honest").headers
    early = server.connect(headers=token)
    held = early.start("bank__charge", {"ref": "held", "gate": gate.path})
    proxy.ledger.wait_for("received")
    stalls = [b"", b"POST /mcp HTTP/1.1\r\nhost: loc", head("GET /healthz"), head(content_length=9, **token) + b"{"]
    with contextlib.ExitStack() as stack:
        for stall in stalls:
            for _ in range(170):
                stack.enter_context(dial(server.port, stall))
            assert server.status("/readyz") == 200
        isolated = issue(proxy, "late", "--isolate").headers  # it needs a process of its own
        assert server.connect(headers=isolated).call("bank__charge", {"ref": "late"})["structuredContent"]
        gate.open()
        assert held.result()["structuredContent"]["ref"] == "held"
    assert not early._listening.ended.is_set()
    assert "Too many open files" not in server.stderr


def test_one_callers_streams_leave_sockets_for_the_others_and_for_its_cancels(proxy):
    server, gate = serve_with(proxy, descriptors=128), proxy.gate()
    greedy = server.connect(listen=False)
    calls = [greedy.start("bank__charge", {"ref": str(n), "gate": gate.path}) for n in range(50)]
    eventually(lambda: len(proxy.ledger.entries("received")) + sum(each.done for each in calls) == 50)
    refused = next(each for each in calls if each.done)
    assert (refused.status, "its limit of the server's 64" in refused.response["error"]["message"]) == (503, True)
    assert server.connect(MODERN, headers=issue(proxy, "other").headers).call("bank__echo")["structuredContent"] == {}
    next(each for each in calls if not each.done).cancel("user abort")
    proxy.ledger.wait_for("cancelled")


def test_a_request_that_does_not_advance_is_closed_and_one_that_does_is_not(proxy):
    server, gate = serve_with(proxy, gateway__http__protocol__PATIENCE=2.0), proxy.gate()
    client = server.connect()
    answering = client.start("bank__charge", {"gate": gate.path})
    kept_alive = dial(server.port, head("GET /healthz"))
    assert response_on(kept_alive)[0] == 200
    refused = dial(server.port, head(content_length=10**12))
    assert response_on(refused)[0] == 413
    trickles = [dial(server.port, b"GET /"), dial(server.port, head(content_length=10_000)), refused]
    silent, steady = dial(server.port), dial(server.port, head(mcp_session_id=client.session_id, **CHUNKED))

    def all_closed():
        steady.sendall(b"10000\r\n" + b" " * 0x10000 + b"\r\n")
        for link in trickles:
            with contextlib.suppress(OSError):
                link.send(b"a")
        return all(map(is_closed, [silent, *trickles]))

    eventually(all_closed, interval=0.1)
    steady.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(PING), PING))
    assert json.loads(response_on(steady)[1])["result"] == {}
    gate.open()
    assert answering.result()
    assert not is_closed(kept_alive)
    for link in (kept_alive, silent, steady, *trickles):
        link.close()


def test_requests_cannot_pile_up_behind_a_stream(proxy):
    server = proxy.serve_http()
    before, began = peak_megabytes(server.process), time.monotonic()
    with dial(server.port, head("GET /sse")) as link, pytest.raises(ConnectionError):  # noqa: PT012
        while time.monotonic() < began + 30:
            link.sendall(head("GET /healthz") * 1000)
    assert peak_megabytes(server.process) < before + 20
    assert server.status("/readyz") == 200
