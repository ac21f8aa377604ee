"""Calls that wait for a time, for `resume`, or for their upstream."""

from datetime import datetime

import pytest

from tests.holds.kit import BACKGROUND, after, begin, collect, comes_to, refs, refusal, standing, stands, words
from tests.support.authorization_server import AuthorizationServer
from tests.support.client import RpcError
from tests.support.proxy import call_id, call_meta, eventually

NOT_BEFORE = "mcp-durable/not-before"


def test_a_timer_outlives_every_process_and_runs_once_with_two_workers(proxy):
    client = proxy.connect()
    client.tools()
    moment = after(4)
    id = begin(client, "bank__charge", {NOT_BEFORE: moment}, ref="a")
    proxy.kill_all()
    assert not refs(proxy)

    clients = [proxy.connect(handshake=False) for _ in range(2)]
    for client in clients:
        client.handshake()
    assert [standing(collect(client, id)) for client in clients] == ["completed"] * 2
    (received,) = proxy.ledger.entries("received")
    assert received["at"] >= datetime.fromisoformat(moment).timestamp()
    assert NOT_BEFORE not in received["_meta"]


def test_durable_start_and_a_worker_that_stays_for_timers(proxy):
    proxy.configure(control_tools=["start", "wait", "cancel"])
    client = proxy.connect()

    def start(ref, **more):
        return client.call("durable_start", {"tool": "bank__charge", "arguments": {"ref": ref}, **more})

    now = start("now")
    assert not now["isError"]
    assert standing(collect(client, call_id(now))) == "completed"
    assert (
        standing(client.call("bank__charge", {"ref": "past"}, {NOT_BEFORE: "2001-01-01T00:00:00+02:00"})) == "completed"
    )
    assert "ISO 8601" in words(start("bad", not_before="tomorrow"))
    with pytest.raises(RpcError, match="ISO 8601"):
        client.call("bank__charge", {"ref": "bad"}, {NOT_BEFORE: 5})

    distant = start("distant", not_before=after(2 * 3600))
    cancelled = call_id(start("cancelled", not_before=after(2)))
    client.call("durable_cancel", {"id": cancelled})
    assert [standing(distant), standing(start("soon", not_before=after(2)))] == ["timer"] * 2
    client.close()
    eventually(lambda: refs(proxy) == ["now", "past", "soon"])
    assert proxy.show(call_id(distant))["pause_reason"] == "timer"
    assert proxy.workers()
    proxy.cli("cancel", call_id(distant))
    eventually(lambda: not proxy.processes())


def test_pausing_a_call_or_an_envelope(proxy):
    client, gate = proxy.connect(), proxy.gate()
    running = begin(client, "bank__charge", ref="running", gate=gate.path)
    proxy.ledger.wait_for("effect")
    assert "It is running" in refusal(proxy, "pause", running)
    root = proxy.show(running)["envelope_id"]
    singled_out = begin(client, "bank__charge", {NOT_BEFORE: after(3600)}, ref="singled out")
    proxy.cli("pause", singled_out)
    proxy.cli("pause", root)
    first, second = (begin(client, "bank__charge", ref=ref) for ref in ("first", "second"))
    gate.open()
    assert standing(collect(client, running)) == "completed"
    assert {stands(client, each) for each in (first, second, singled_out)} == {"paused"}
    assert f"while envelope {root} is paused" in refusal(proxy, "resume", first)
    proxy.kill_all()

    proxy.cli("resume", root)
    proxy.ledger.wait_for("effect", 3)
    assert sorted(refs(proxy)) == ["first", "running", "second"]
    assert proxy.show(singled_out)["pause_reason"] == "paused"
    assert "It is completed" in refusal(proxy, "resume", proxy.wait_for_state(first, "completed")["id"])
    assert "active" in refusal(proxy, "resume", root)


def test_only_a_promised_call_is_parked_while_its_upstream_is_down(proxy):
    down = proxy.root / "down"
    entry = {"command": "sh", "args": ["-c", 'test ! -e "$0" && exec "$@"', str(down), *proxy.bank_command()]}
    proxy.configure({"bank": entry}, tools={"bank/charge": {"approval": True}})
    client = proxy.connect()
    approved = begin(client, "bank__charge", ref="approved")
    down.touch()
    client.call("bank__set_limit", {"fault": "exit_before"})

    waited_for = client.call("bank__refund", {"ref": "waited for"})
    assert (standing(waited_for), call_meta(waited_for)["effect"]) == ("failed", "none")
    proxy.cli("approve", approved)
    comes_to(client, approved, "upstream_unavailable")
    down.unlink()
    assert standing(collect(client, approved, 60)) == "completed"
    assert (refs(proxy), refs(proxy, "refund")) == (["approved"], [])


def test_an_approved_call_is_parked_until_its_user_logs_in_again(proxy, with_a_browser):
    with AuthorizationServer() as wiki:
        proxy.configure({"wiki": {"url": wiki.url}}, tools={"wiki/*": {"approval": True}})
        proxy.cli("login", "wiki", env=with_a_browser)
        client = proxy.connect()
        id = begin(client, "wiki__whoami")
        proxy.cli("login", "--logout", "wiki")
        proxy.cli("approve", id)
        comes_to(client, id, "reauth_required")
        assert "mcp-durable login wiki" in words(collect(client, id, 0))
        assert not wiki.calls

        proxy.cli("login", "wiki", env=with_a_browser)
        assert standing(collect(client, id, 60)) == "completed"
        assert wiki.calls == ["ada"]


def test_due_calls_of_a_workspace_that_no_worker_serves_starve_nothing(proxy):
    proxy.configure(tools={"bank/refund": {"approval": True}})
    (elsewhere := proxy.root / "elsewhere").mkdir()
    gone, moment = proxy.connect(cwd=elsewhere), after(20)
    timed = {**BACKGROUND, NOT_BEFORE: moment}
    for pending in [gone.start("bank__charge", {"ref": str(number)}, timed) for number in range(400)]:
        pending.result()
    proxy.kill_all()
    client = proxy.connect()
    held = begin(client, "bank__refund", ref="here")
    eventually(lambda: after(0) > moment, 30)
    sent_there = len(refs(proxy))
    proxy.cli("approve", held)
    comes_to(client, held, "completed")
    assert (len(refs(proxy)), refs(proxy, "refund")) == (sent_there, ["here"])
    assert sent_there < 100
