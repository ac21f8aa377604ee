"""A run that begins again from its start repeats no write."""

import os

import pytest

from tests.runs.kit import APPROVAL, CHARGE, LOST, UNDO, charge, charged, marks, of
from tests.support.proxy import call_id, call_meta, eventually

SCRIPT = "abbcb"


def play(client, attempt, refs=SCRIPT):
    return [charge(client, of(ref), run="r", attempt=attempt)["id"] for ref in refs]


def test_the_nth_equal_write_gets_the_nth_answer_and_what_goes_beyond_runs(proxy, store):
    client, earlier = proxy.connect(), []
    for reached in range(1, len(SCRIPT) + 1):
        made = play(client, str(reached), SCRIPT[:reached])
        assert made[:-1] == earlier
        earlier = made
    assert charged(proxy) == list(SCRIPT)
    assert all(proxy.cli("replay", each)["verified"] for each in earlier[:2])


def test_a_script_is_named_by_its_environment_and_its_reads_always_run(proxy):
    def start(attempt):
        env = {"MCP_DURABLE_RUN": "nightly", "MCP_DURABLE_ATTEMPT": attempt}
        client = proxy.connect(args=["--name", "bank", "--", *proxy.bank_command()], env=env)
        found = client.call("find_charge", {"ref": "a"})["structuredContent"]["found"]
        client.call("charge", CHARGE)
        client.call("charge", of("b"), marks(run="other"))
        return found

    assert [start("1"), start("2")] == [False, True]
    assert charged(proxy) == ["a", "b", "b"]
    assert "_meta" not in proxy.ledger.entries("received", tool="charge")[0]["params"], "a run adds no _meta"


def test_a_runs_name_alone_swallows_no_repeat(proxy):
    for client in (proxy.connect(), proxy.connect()):
        play(client, None, "aa")
    assert charged(proxy) == ["a"] * 4


def test_equal_writes_that_are_sent_together_each_get_their_own(proxy):
    client = proxy.connect()

    def together(attempt, count):
        sent = [client.start("bank__charge", CHARGE, marks(run="r", attempt=attempt)) for _ in range(count)]
        return {call_id(each.result()) for each in sent}

    assert together("1", 20) < together("2", 21)
    assert len(charged(proxy)) == 21


def test_an_attempt_that_outlives_its_successor_repeats_nothing_either(proxy):
    client = proxy.connect()
    for attempt in "121122":
        play(client, attempt, "a")
    assert charged(proxy) == ["a"] * 3
    assert [each["left_over"] for each in proxy.calls()] == [False] * 3


def test_a_retry_inside_an_attempt_is_not_its_next_equal_write(proxy):
    client, gate = proxy.connect(), proxy.gate()
    slow = {**CHARGE, "gate": gate.path}
    for attempt in ("1", "2", "2"):
        given = {**marks(run="r", attempt=attempt), "mcp-durable/announce": True, "progressToken": attempt}
        count = len(client.notifications) + 1
        waiting = client.start("bank__charge", slow, given)
        client.wait_for_notification("notifications/progress", count)
        waiting.cancel("Request timed out")
    gate.open()
    assert charge(client, slow, run="r", attempt="2")["replayed"]
    assert charged(proxy) == ["a"]
    assert not charge(client, slow, run="r", attempt="2")["replayed"]


def test_a_replay_that_is_thrown_away_is_not_followed_by_a_second_effect(proxy):
    client = proxy.connect()
    play(client, "1", "a")
    replay = client.start("bank__charge", CHARGE, marks(run="r", attempt="2"))
    assert call_meta(replay.result())["replayed"]
    replay.cancel("Request timed out")
    play(client, "2", "a")
    assert charged(proxy) == ["a"]


@pytest.mark.parametrize(("outcome", "effects"), [("applied", 2), ("not_applied", 3), ("run_again", 3)])
def test_an_unknown_write_stops_the_attempt_at_its_own_place(proxy, outcome, effects):
    client, gate = proxy.connect(), proxy.gate()
    arguments = {**CHARGE, "gate": gate.path}
    gate.open()
    first = charge(client, arguments, run="r", attempt="1")
    os.unlink(gate.path)
    client.start("bank__charge", arguments, marks(run="r", attempt="1"))
    proxy.ledger.wait_for("effect", 2)
    proxy.kill_all()
    gate.open()

    client = proxy.connect()
    again, lost = (charge(client, arguments, run="r", attempt="2") for _ in range(2))
    assert (again["id"], lost["state"]) == (first["id"], "unknown")
    proxy.cli("resolve", lost["id"], outcome, "--evidence", "checked")
    assert [charge(client, arguments, run="r", attempt="3")["effect"] for _ in range(2)] == ["applied"] * 2
    assert len(charged(proxy)) == effects


def test_a_write_that_is_run_again_keeps_its_place(proxy):
    client = proxy.connect()
    lost = charge(client, LOST, run="r", attempt="1")
    client.call("durable_resolve", {"call_id": lost["id"], "outcome": "run_again", "evidence": "wanted"})
    assert not charge(client, LOST, run="r", attempt="1")["replayed"]
    assert len(charged(proxy)) == 3


def test_an_approval_after_the_script_has_exited_runs_once(proxy):
    proxy.configure(tools=APPROVAL, hand_off_after="0.1s")
    with proxy.connect() as client:
        [held] = play(client, "1", "a")
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    assert play(proxy.connect(), "2", "a") == play(proxy.connect(), "3", "a") == [held]
    assert charged(proxy) == ["a"]


def test_what_a_new_attempt_does_not_make_again_is_left_over(proxy):
    proxy.configure(tools=UNDO)
    client = proxy.connect()
    _, second, third = play(client, "1", "abc")
    keyed = charge(client, of("k"), run="r", attempt="1", key="k")["id"]
    assert not any(each["left_over"] for each in proxy.calls())
    play(client, "2", "ad")
    assert charge(client, of("k"), run="r", attempt="2", key="k")["id"] == keyed
    assert [each["id"] for each in proxy.calls("--run", "r") if each["left_over"]] == [third, second]
    assert proxy.run("calls", "--run", "r").stdout.count("applied (left over)") == 2

    proxy.cli("compensate", "r", "--left-over")
    assert charged(proxy, "refund") == ["c", "b"]
    assert not any(each["left_over"] for each in proxy.calls())
    assert proxy.cli("compensate", keyed, "--left-over", status=2)["error"]["code"] == "usage"


def test_a_run_that_was_undone_makes_its_writes_anew(proxy):
    proxy.configure(tools=UNDO)
    client = proxy.connect()
    play(client, "1", "abc")
    proxy.cli("compensate", "r")
    assert charged(proxy, "refund") == ["c", "b", "a"]
    play(client, "2", "abc")
    assert charged(proxy) == list("abcabc")


def test_an_emptied_journal_still_stops_a_runs_writes(proxy):
    with proxy.connect() as client:
        play(client, "1", "aa")
        charge(client, of("b"), run="graph", id="1")
    eventually(lambda: not proxy.processes())
    for file in proxy.home.glob("journal.db*"):
        file.unlink()
    client = proxy.connect()
    play(client, "2", "aa")
    charge(client, of("b"), run="graph", id="1")
    assert charged(proxy) == ["a", "a", "b"]
