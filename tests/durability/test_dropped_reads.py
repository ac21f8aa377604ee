"""A read that its server never answers must not hold the reads after it. One that is only slow must lose nothing."""

import pytest

from tests.delegation.kit import grant
from tests.durability.kit import KEY, TIMED_OUT, wait_for_events
from tests.holds.kit import EVERY_CONTROL_TOOL
from tests.support.client import MODERN
from tests.support.proxy import call_id, call_meta, eventually
from tests.upstream.entries import talkative

DROPPED = {"drop": 1}


def number(result):
    return result["structuredContent"]["number"]


def dropped(proxy, client, meta=None):
    pending = client.start("bank__look", DROPPED, meta)
    proxy.ledger.wait_for("looked")
    return pending


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_keyed_read_is_sent_again_once_a_retry_has_timed_out(proxy, transport):
    proxy.configure(talkative(proxy, transport=transport))
    client = proxy.connect()
    dropped(proxy, client, {KEY: "k"}).cancel(TIMED_OUT)
    retry = client.start("bank__look", DROPPED, {KEY: "k"})
    wait_for_events(proxy, "joined", 2)
    retry.cancel(TIMED_OUT)
    answered = client.call("bank__look", DROPPED, {KEY: "k"}, timeout=8)
    assert (number(answered), proxy.show(call_id(answered))["attempts"]) == (2, 2)
    assert proxy.ledger.wait_for("cancelled")
    assert proxy.cli("replay", call_id(answered))["verified"]


def test_hand_offs_do_not_go_round_for_ever(proxy):
    proxy.configure(talkative(proxy))
    client = proxy.connect(args=["--client-timeout", "1s"])
    states = [call_meta(client.call("bank__look", DROPPED))["state"] for _ in range(2)]
    assert (states, len(proxy.ledger.entries("looked"))) == (["running", "running"], 1)
    assert (
        number(eventually(lambda: "structuredContent" in (got := client.call("bank__look", DROPPED)) and got, 8)) == 2
    )


def test_closed_connections_do_not_go_round_for_ever(proxy):
    proxy.configure(talkative(proxy))
    server = proxy.serve_http()
    dropped(proxy, server.connect()).drop()
    wait_for_events(proxy, "left", 1)
    retry = server.connect().start("bank__look", DROPPED)
    wait_for_events(proxy, "joined", 2)
    retry.drop()
    wait_for_events(proxy, "left", 2)
    assert number(server.connect(MODERN).call("bank__look", DROPPED, timeout=8)) == 2


def test_a_client_that_never_gives_up_is_answered_by_its_own_server_after_a_restart(proxy):
    proxy.configure(talkative(proxy))
    first = proxy.connect()
    dropped(proxy, first)
    first.close()
    wait_for_events(proxy, "left", 1)
    assert number(proxy.connect().call("bank__look", DROPPED)) == 2
    assert len({each["pid"] for each in proxy.ledger.entries("looked")}) == 2
    eventually(lambda: len(proxy.workspaces()) == 1)


def test_a_slow_read_that_was_sent_again_still_gives_its_first_answer(proxy):
    proxy.configure(talkative(proxy), hand_off_after="300ms")
    client, gate = proxy.connect(), proxy.gate()
    slow = {"gate": gate.path, "drop_after": 1}
    eventually(lambda: client.call("bank__look", slow) and len(proxy.ledger.entries("looked")) == 2)
    gate.open()
    assert number(eventually(lambda: "structuredContent" in (got := client.call("bank__look", slow)) and got)) == 1
    assert len(proxy.calls()) == 1
    assert proxy.ledger.wait_for("cancelled")


def test_a_read_that_reports_progress_is_not_sent_again(proxy):
    proxy.configure(talkative(proxy), hand_off_after="700ms")
    client, slow = proxy.connect(), {"sleep": 3, "progress": 60}
    eventually(lambda: "structuredContent" in client.call("bank__look", slow, {"progressToken": 1}))
    assert len(proxy.ledger.entries("looked")) == 1


def test_a_dropped_read_gives_up_its_place_in_line(proxy):
    proxy.configure(talkative(proxy), control_tools=EVERY_CONTROL_TOOL)
    client = proxy.connect()
    left, silent = (grant(client, name, max_outstanding=1).meta for name in ("left", "silent"))
    dropped(proxy, client, left).cancel(TIMED_OUT)
    client.start("bank__look", again := {**DROPPED, "who": "silent"}, silent)
    proxy.ledger.wait_for("looked", 2)

    another, equal = client.start("bank__echo", {"text": "next"}, left), client.start("bank__look", again, silent)
    assert another.result()["structuredContent"] == {"text": "next"}
    assert number(equal.result()) == 3
