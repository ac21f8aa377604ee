"""The same tool-call id, tool and arguments are one call, and a new id is no licence."""

from tests.runs.kit import APPROVAL, CHARGE, LOST, UNDO, charge, charged, marks, of
from tests.support.proxy import call_id, call_meta


def test_a_delivered_answer_is_given_again_unchanged(proxy, store):
    first = proxy.connect().call("bank__charge", CHARGE, marks(id="1"))
    client = proxy.connect()
    again = client.call("bank__charge", CHARGE, marks(id="1"))
    assert {**again, "_meta": None} == {**first, "_meta": None}
    assert call_meta(again) == {**call_meta(first), "replayed": True}
    charge(client, id="2")
    charge(client, of("b"), id="1")
    assert charged(proxy) == ["a", "a", "b"]
    assert proxy.cli("replay", call_id(first))["verified"]


def test_claude_codes_id_counts_and_goes_on_to_the_server(proxy):
    client = proxy.connect()
    for given in ("toolu_1", "toolu_1", "toolu_2", {"odd": True}):
        client.call("bank__charge", CHARGE, {"claudecode/toolUseId": given})
    assert len(charged(proxy)) == 3
    assert proxy.ledger.entries("received", tool="charge")[0]["_meta"]["claudecode/toolUseId"] == "toolu_1"


def test_a_retry_under_a_new_id_joins_and_that_id_is_then_the_calls_too(proxy, store):
    client, gate = proxy.connect(), proxy.gate()
    slow = {**CHARGE, "gate": gate.path}
    first = client.start("bank__charge", slow, marks(run="r", id="1"))
    proxy.ledger.wait_for("effect")
    first.cancel("Request timed out")
    retry = client.start("bank__charge", slow, marks(run="r", id="2"))
    gate.open()
    assert charge(proxy.connect(), slow, run="r", id="2")["id"] == call_id(retry.result())
    assert charge(proxy.connect(), slow, run="r", id="2")["id"] == call_id(retry.result())
    assert charged(proxy) == ["a"]


def test_equal_requests_that_race_under_one_id_are_one_call(proxy):
    clients = [proxy.connect() for _ in range(3)]
    racing = [each.start("bank__charge", CHARGE, marks(run="r", id="1")) for each in clients * 4]
    assert len({call_id(each.result()) for each in racing}) == 1
    assert charged(proxy) == ["a"]


def test_an_id_follows_the_verdict_on_its_call(proxy, store):
    client = proxy.connect()
    for outcome, effects in [("applied", 1), ("not_applied", 2), ("run_again", 2)]:
        arguments = {**LOST, "ref": outcome}
        lost = charge(client, arguments, id=outcome)
        assert (
            charge(client, arguments, id=outcome)["state"] == charge(client, arguments, id="new")["state"] == "unknown"
        )
        proxy.cli("resolve", lost["id"], outcome, "--evidence", "checked")
        assert [charge(client, arguments, id=outcome)["effect"] for _ in range(2)] == ["applied"] * 2
        assert charged(proxy).count(outcome) == effects


def test_a_step_that_a_person_stopped_stays_stopped(proxy):
    proxy.configure(tools=APPROVAL, hand_off_after="0.1s")
    client = proxy.connect()
    for command, state in [("deny", "denied"), ("cancel", "cancelled")]:
        held = charge(client, of(command), id=command)
        proxy.cli(command, held["id"])
        again = [charge(client, of(command), id=command) for _ in range(2)]
        assert [(each["id"], each["state"]) for each in again] == [(held["id"], state)] * 2
    assert charged(proxy) == []


def test_a_call_that_was_never_sent_frees_its_id(proxy):
    proxy.configure(tools=APPROVAL)
    client = proxy.connect()
    held = client.start("bank__charge", CHARGE, {**marks(id="1"), "mcp-durable/announce": True, "progressToken": 1})
    first = call_id(client.wait_for_notification("notifications/progress")["params"])
    held.cancel("the user pressed Stop")
    proxy.wait_for_state(first, "cancelled")
    proxy.configure()
    assert charge(client, id="1")["effect"] == "applied"


def test_a_request_that_is_sent_again_after_a_visit_to_a_page_reaches_the_server(proxy):
    client, asking = proxy.connect(), {"error": {"code": -32042, "message": "Visit this page"}}
    refusing = {"error": {"code": -32000, "message": "No"}}
    for arguments in (asking, asking, refusing, refusing):
        assert "error" in client.start("bank__reply", arguments, marks(id="1")).wait()
    assert [each["arguments"] for each in proxy.ledger.entries("received", tool="reply")] == [asking, asking, refusing]


def test_an_id_is_not_answered_by_another_servers_call(proxy):
    charge(proxy.connect(), id="1")
    proxy.configure({"bank": {**proxy.bank(), "env": {"REGION": "eu"}}})
    assert "another configuration" in charge(proxy.connect(), id="1")["text"]
    assert charged(proxy) == ["a"]


def test_a_step_that_goes_another_way_leaves_its_write_over_until_it_is_made_again(proxy):
    proxy.configure(tools=UNDO)
    client = proxy.connect()
    first = charge(client, run="r", id="step-1")["id"]
    charge(client, of("b"), run="r", id="step-1")
    assert [each["id"] for each in proxy.calls() if each["left_over"]] == [first]
    assert "already done" in charge(client, run="r", id="step-2")["text"]
    assert [each for each in proxy.calls() if each["left_over"]] == []
    assert charged(proxy) == ["a", "b"]

    proxy.cli("compensate", first)
    assert "has since been undone" in charge(client, run="r", id="step-1")["text"]
