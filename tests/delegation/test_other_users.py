"""With no token, only the server's own OS user and root get in. A child process plays the other user."""

import json
import os
import socket
import subprocess
import sys

import pytest

from mcp_durable.platform.peers import Peer, peer_of
from mcp_durable.platform.posix import peers
from tests.delegation.kit import issue
from tests.limits.kit import exchange, head, initialize, serve_with
from tests.support.proxy import COMMAND, eventually

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or sys.platform != "linux", reason="needs root on Linux")

OTHER = 54321
_DIAL = """
import encodings.idna, os, socket, sys
uid, host, port, then = int(sys.argv[1]), sys.argv[2], int(sys.argv[3]), sys.argv[4]
os.setuid(uid)
link = socket.create_connection((host, port), 30)
if then == "stay":
    sys.stdin.read()
else:
    link.sendall(sys.stdin.buffer.read())
    while then == "read" and (data := link.recv(65536)):
        sys.stdout.buffer.write(data)
"""


def dialling(uid, host, port, then):
    return [sys.executable, "-S", "-c", _DIAL, str(uid), host, str(port), then]


def as_other(port, line, body="", then="read", **headers):
    """What the other user is answered."""
    request = head(line, connection="close", content_length=len(body), **headers) + body.encode()
    command = dialling(OTHER, "127.0.0.1", port, then)
    return subprocess.run(command, input=request, capture_output=True, check=True, timeout=60).stdout.decode()


def message(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def test_another_user_needs_a_token_on_every_route(proxy):
    server = proxy.serve_http()
    own, charge = server.connect(), message("tools/call", name="bank__charge")
    session = {"mcp_session_id": own.session_id}
    forwarded = {"x_forwarded_for": "127.0.0.1", "forwarded": "for=127.0.0.1", "x_real_ip": "127.0.0.1"}
    for line, body, headers in [
        ("POST /mcp", message("initialize"), {}),
        ("POST /mcp", charge, session),
        ("POST /mcp/", charge, session | forwarded),
        ("GET /mcp", "", session),
        ("DELETE /mcp", "", session),
        ("GET /sse", "", {}),
        (f"POST /messages?session={own.session_id}", charge, {}),
    ]:
        said = as_other(server.port, line, body, **headers)
        assert (said.split()[1], "only its own OS user" in said) == ("401", True), line
    assert as_other(server.port, "GET /healthz").split()[1] == "200"

    token = issue(proxy, "guest").headers
    assert as_other(server.port, "POST /mcp", charge, **session, **token).split()[1] == "404"
    opened = as_other(server.port, "POST /mcp", message("initialize"), **token)
    theirs = opened.partition("mcp-session-id: ")[2].split()[0]
    assert not proxy.ledger.effects()
    assert '"applied"' in as_other(server.port, "POST /mcp", charge, mcp_session_id=theirs, **token)
    assert own.call("bank__echo", {"text": "mine"})["structuredContent"] == {"text": "mine"}


def test_another_user_cannot_spend_the_consoles_ticket(proxy):
    browser, opened = proxy.root / "browser", proxy.root / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {opened}.draft && mv {opened}.draft {opened}\n')
    browser.chmod(0o755)
    proxy.configure()
    proxy.spawn([COMMAND, "console"], {"BROWSER": browser})
    eventually(opened.exists)
    origin, _, ticket = opened.read_text().strip().partition("/#ticket=")
    port, body = int(origin.rpartition(":")[2]), json.dumps({"ticket": ticket})
    assert as_other(port, "POST /api/tickets", body).split()[1] == "401"
    status, said = exchange(port, head("POST /api/tickets", content_length=len(body)) + body.encode())
    assert (status, list(json.loads(said))) == (200, ["token"])


@pytest.fixture(params=["sock_diag", "proc"])
def one_interface(request, monkeypatch):
    """As in a sandbox whose kernel has only one of the two."""
    if request.param == "proc":
        monkeypatch.setattr(peers, "_NETLINK_SOCK_DIAG", 31)
    else:
        monkeypatch.setattr(peers, "_TABLES", ())


def judged(uid, listen_on="127.0.0.1", dial="127.0.0.1", then="stay"):
    family = socket.AF_INET6 if ":" in listen_on else socket.AF_INET
    with socket.create_server((listen_on, 0), family=family) as listening:
        listening.settimeout(30)
        with subprocess.Popen(dialling(uid, dial, listening.getsockname()[1], then), stdin=subprocess.PIPE) as child:
            if then != "stay":
                child.communicate()
            with listening.accept()[0] as accepted:
                return peer_of(accepted)


@pytest.mark.parametrize(
    ("listen_on", "dial"), [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")]
)
def test_a_peer_is_known_by_its_socket(one_interface, monkeypatch, listen_on, dial):
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    found = [judged(uid, listen_on, dial) for uid in (0, 1234, OTHER)]
    assert found == [Peer.OURS, Peer.OURS, Peer.STRANGER]


def test_a_peer_that_has_closed_does_not_pass_for_root(one_interface):
    assert judged(OTHER, then="close") is Peer.STRANGER


def test_a_peer_that_has_only_finished_writing_is_known(one_interface):
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.create_connection(listening.getsockname()) as link:
        link.shutdown(socket.SHUT_WR)
        with listening.accept()[0] as accepted:
            assert peer_of(accepted) is Peer.OURS


@pytest.mark.parametrize(("uid_map", "expected"), [("0 0 4294967295", Peer.OURS), ("65534 1000 1", Peer.STRANGER)])
def test_in_a_user_namespace_the_overflow_uid_is_nobodys(monkeypatch, tmp_path, uid_map, expected):
    (tmp_path / "uid_map").write_text(uid_map)
    monkeypatch.setattr(peers, "_UID_MAP", tmp_path / "uid_map")
    monkeypatch.setattr(peers, "_uid_of_the_unmapped", peers._uid_of_the_unmapped.__wrapped__)
    monkeypatch.setattr(os, "geteuid", lambda: 65534)
    assert judged(65534) is expected


def test_a_system_that_cannot_tell_asks_for_a_token(proxy):
    server = serve_with(proxy, platform__posix__peers___TABLES=(), platform__posix__peers___NETLINK_SOCK_DIAG=31)
    refused = initialize(server.connect(handshake=False))
    assert (refused.status, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert b"cannot tell which OS user" in refused.body
    assert server.connect(headers=issue(proxy, "me").headers).tools()
