"""A clock that jumps, under real processes; and the journal's account of it."""

import pytest

from mcp_durable.core.clock import Clock as JournalClock
from mcp_durable.core.clock import Reading, after
from tests.continuity.kit import effects, keyed, stop
from tests.durability.kit import TIMED_OUT, pause_between_tries, timed_out, under_way
from tests.holds.kit import JOB, begin
from tests.support.clock import DAY, HOUR, MINUTE, Clock
from tests.support.proxy import call_id, call_meta


@pytest.fixture
def clock(proxy):
    return Clock(proxy)


def test_a_leap_forward_prunes_no_key_and_no_answer(proxy, clock):
    first = keyed(proxy.connect(), "keyed")
    stop(proxy)
    clock.set(400 * DAY)
    pruned = proxy.cli("prune")
    assert (pruned["payloads_dropped"], pruned["records_deleted"], round(pruned["clock_leapt"] / DAY)) == (0, 0, 400)
    for offset in (400 * DAY, 0):
        clock.set(offset)
        proxy.cli("prune", "--older-than", "1h")
        assert keyed(proxy.connect(), "keyed")["structuredContent"] == first["structuredContent"]
    assert effects(proxy) == ["keyed"]


def test_a_clock_that_was_wrong_and_is_put_right_prunes_nothing_either(proxy, clock):
    clock.set(-400 * DAY)
    client = proxy.connect()
    first = keyed(client, "keyed")
    clock.set(0)
    assert proxy.cli("prune", "--older-than", "1h")["records_deleted"] == 0
    assert call_id(keyed(client, "keyed")) == call_id(first)


@pytest.mark.parametrize("jump", [3 * DAY, -3 * DAY, -5])
@pytest.mark.parametrize("ends_first", [False, True])
def test_a_retry_across_a_jump_runs_no_write_again(proxy, clock, jump, ends_first):
    client = proxy.connect()
    arguments, gate = timed_out(proxy, client)
    [call] = proxy.calls()
    if ends_first:
        gate.open()
        proxy.wait_for_state(call["id"], "completed")
    clock.set(jump)
    retry = client.start("bank__charge", arguments)
    client.call("bank__echo", {"text": "after the retry"})
    gate.open()
    assert (call_id(retry.result()), effects(proxy)) == (call["id"], ["a"])


def test_a_silent_retry_after_the_clock_is_set_back_joins(proxy, clock):
    client = proxy.connect()
    first, arguments, gate = under_way(proxy, client)
    pause_between_tries()
    clock.set(-HOUR)
    retry = client.start("bank__charge", arguments)
    client.call("bank__echo", {"text": "after the retry"})
    gate.open()
    assert call_id(retry.result()) == call_id(first.result())


@pytest.mark.parametrize("with_a_write", [False, True])
def test_a_clock_that_is_set_back_replays_no_stale_read(proxy, clock, with_a_write):
    client, gate = proxy.connect(), proxy.gate()
    read = client.start("bank__find_charge", arguments := {"ref": "a", "gate": gate.path})
    proxy.ledger.wait_for("received")
    read.cancel(TIMED_OUT)
    client.call("bank__echo", {"text": "after the cancel"})
    gate.open()
    proxy.wait_for_state(proxy.calls()[-1]["id"], "completed", delivered=False)
    clock.set(-HOUR)
    if with_a_write:
        client.call("bank__charge", {"ref": "a"})
    again = client.call("bank__find_charge", arguments)
    assert (call_meta(again)["replayed"], again["structuredContent"]["found"]) == (False, with_a_write)


def test_once_the_clock_is_put_right_a_write_from_its_future_spoils_no_replay(proxy, clock):
    client = proxy.connect()
    clock.set(400 * DAY)
    client.call("bank__charge", {"ref": "future"})
    clock.set(0)
    arguments, gate = timed_out(proxy, client)
    gate.open()
    proxy.wait_for_state(proxy.calls()[0]["id"], "completed")
    assert client.call("bank__charge", arguments)["structuredContent"]["charged"] == 5


def test_a_job_is_still_polled_after_the_clock_is_set_back(proxy, clock):
    proxy.configure(tools={"bank/start_job": {"job": JOB}})
    gate = proxy.gate()
    job = begin(proxy.connect(), "bank__start_job", ref="job", gate=gate.path)
    proxy.wait_for_state(job, "held", pause_reason="job")
    clock.set(-HOUR)
    gate.open()
    proxy.wait_for_state(job, "completed")


START = 2_000_000_000.0


def seen(*readings):
    """Each is the clock, the boot and its uptime."""
    clock = JournalClock(START)
    for seq, (now, boot, uptime) in enumerate([(0, "a", 0), *readings]):
        clock = after(clock, Reading(START + now, boot, uptime, 0), seq)
    return clock


@pytest.mark.parametrize(
    ("readings", "left_out"),
    [
        ([(100 * DAY, "a", 100 * DAY)], 0),
        ([(100 * DAY, "a", DAY)], 99 * DAY),
        ([(100 * DAY, "a", DAY), (106 * DAY, "a", 7 * DAY)], 99 * DAY),
        ([(100 * DAY, "a", DAY), (108 * DAY, "a", 9 * DAY)], 0),
        ([(3 * DAY, "b", MINUTE)], 0),
        ([(100 * DAY, "b", MINUTE)], 100 * DAY),
        ([(number * DAY, "a", number) for number in range(1, 101)], 100 * DAY - 100),
    ],
    ids=["uptime", "a leap", "six days later", "eight days later", "a weekend off", "a long time off", "many leaps"],
)
def test_what_an_age_leaves_out(readings, left_out):
    clock, now = seen(*readings), START + readings[-1][0]
    assert now - clock.ago(now, 90 * DAY) == pytest.approx(90 * DAY + left_out)
    assert clock.ago(now, 0) == now


def test_replicas_whose_uptimes_disagree_settle_on_one_account():
    turns = [(10 * DAY + number, boot, 10 * DAY * (boot == "a") + number) for number in range(9) for boot in "ba"]
    assert seen(*turns[:6]) == seen(*turns)


def test_a_reading_that_was_only_late_is_no_jump():
    clock = seen()
    assert after(clock, Reading(START + 10, "a", 13, lateness=3), 5) is clock
    assert after(clock, Reading(START + 10, "a", 13, lateness=0), 5).set_back_after == 5
