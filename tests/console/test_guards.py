"""Who gets in, and what bad requests are told."""

import json
import signal
import sys

import psutil

from tests.console.kit import RULES, Console, awaiting_approval
from tests.support.issuer import Issuer
from tests.support.proxy import eventually

VIEWS = ("pulse", "attention", "calls", "call", "payload", "envelopes", "servers", "recovery")


def test_only_its_own_page_with_its_token_gets_in(proxy, console):
    call = awaiting_approval(proxy.connect(), "a")
    order = {"action": "approve", "id": call}
    listening = [each.laddr.ip for each in psutil.Process(console.process.pid).net_connections() if not each.raddr]
    assert listening == ["127.0.0.1"]
    for status, headers in [
        (401, {"authorization": None}),
        (401, {"authorization": "Bearer \xe9" + console.token}),
        (401, {"authorization": f"Basic {console.token}"}),
        (403, {"host": "console.example"}),
        (403, {"host": "localhost.example"}),
        (403, {"origin": "https://site.example"}),
        (403, {"origin": "http://127.0.0.1:1"}),
        (403, {"origin": "null"}),
        (403, {"sec_fetch_site": "same-site"}),
        (403, {"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}),
    ]:
        assert console.request("api/actions", order, **headers).status == status, headers
        assert {console.request(f"api/{view}?id={call}", **headers).status for view in VIEWS} == {status}, headers
    assert console.request("api/actions", order, content_type="text/plain").status == 415
    assert console.get("call", id=call)["pause_reason"] == "approval"

    page = console.request("", authorization=None, sec_fetch_site="cross-site", sec_fetch_dest="document")
    assert page.status == 200
    assert console.token not in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert console.request("main.js", sec_fetch_site="cross-site", sec_fetch_dest="script").status == 403
    assert console.request("", host="console.example").status == 403
    assert console.request("../app.py").status == 404
    assert console.request("api/actions", order, origin=console.base.rstrip("/")).status == 200
    proxy.ledger.wait_for("effect")


def test_bad_requests_say_what_is_wrong(proxy, console):
    call = awaiting_approval(proxy.connect(), "a")
    for view, status, query, said in [
        ("call", 404, {"id": "c_\0"}, "There is no call"),
        ("calls", 400, {"state": "done"}, "state must be one of held"),
        ("calls", 400, {"below": "9" * 30}, "whole number"),
        ("calls", 413, {"search": "x" * 201}, "201 characters; the limit is 200"),
        ("calls", 404, {"envelope": "e_1"}, "There is no envelope"),
        ("payload", 400, {"id": call, "part": "arguments", "page": 0}, "whole number"),
        ("payload", 404, {"id": call, "part": "result"}, "does not have this call's result"),
    ]:
        assert said in console.get(view, status, **query)["error"]["message"]
    for body, status, said in [
        ("{", 400, "not JSON"),
        ("[]", 400, "action is refused"),
        ({"action": "prune", "id": call}, 400, "action is refused"),
        ({"action": "resolve", "id": call, "outcome": "applied", "evidence": " "}, 400, "with evidence"),
        ({"action": "resume", "id": call}, 409, "cannot be resumed. It is held (approval)"),
        ({"action": "approve", "id": call, "reason": "x" * 2001}, 413, "the limit is 2000"),
        (" " * 70_000, 413, "70000 bytes; the limit is 65536"),
    ]:
        response = console.request("api/actions", body)
        assert (response.status, said in response.text) == (status, True), response.text
    assert console.get("call", id=call)["pause_reason"] == "approval"


def test_the_command(proxy):
    proxy.configure()
    opened, browser = proxy.root / "opened", proxy.root / "browser"
    browser.write_text(f"#!{sys.executable}\nimport sys\nopen({str(opened)!r}, 'w').write(sys.argv[1])\n")
    browser.chmod(0o700)
    console = Console.start(proxy, "--port", "0", env={"BROWSER": browser})
    base, _, ticket = eventually(lambda: opened.exists() and opened.read_text()).partition("#ticket=")
    assert (base, ticket != console.token) == (console.base, True)
    assert console.request("api/pulse", authorization=f"Bearer {ticket}").status == 401
    wrong, first, again = (
        console.request("api/tickets", {"ticket": each}, authorization=None) for each in ("x", ticket, ticket)
    )
    assert (wrong.status, json.loads(first.text), again.status) == (401, {"token": console.token}, 401)

    port = console.base.rstrip("/").rpartition(":")[2]
    assert proxy.cli("console", "--port", port, status=2)["error"]["code"] == "cannot_listen"
    token = proxy.cli("delegate", "--to", "agent", "--scope", "*")["token"]
    assert proxy.cli("console", env={"MCP_DURABLE_ENVELOPE": token}, status=1)["error"]["code"] == "forbidden"
    console.process.send_signal(signal.SIGINT)
    assert console.process.wait(30) == 0
    assert len(console.log.read_text().splitlines()) == 1


def test_beside_mcp_it_is_for_operators_and_none_approves_their_own_call(proxy):
    assert proxy.serve_http().status("/console/") == 404
    with Issuer() as issuer:
        proxy.configure(auth=issuer.auth(operator_role="ops"), tools=RULES)
        server = proxy.serve_http()
        call = awaiting_approval(server.connect(headers=issuer.bearer("ada")), "a")
        delegate = proxy.cli("delegate", "--to", "agent", "--scope", "*")["token"]

        def holder(token):
            return Console(f"{server.base}/console/", token)

        for token, status in [("nonsense", 401), (issuer.token("bob"), 403), (delegate, 403)]:
            holder(token).get("calls", status)
            holder(token).act("approve", call, status)
        ada, grace = (holder(issuer.token(name, roles=["ops"])) for name in ("ada", "grace"))
        assert grace.request("api/calls", authorization=None).status == 401
        assert grace.request("api/calls", origin="http://localhost:1").status == 403
        assert "your own" in ada.act("approve", call, 403)["error"]["message"]
        assert not proxy.ledger.effects()
        assert grace.act("approve", call)["approval"]["by"] == grace.get("pulse")["actor"]
        assert "grace" in grace.get("pulse")["actor"]
        proxy.ledger.wait_for("effect")
