"""The queries on calls give the same answers on both stores, and the same as the rules that they stand for."""

import itertools

import pytest

from mcp_durable.core import events, holds
from mcp_durable.core.calls import OpenJob, destination
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import PauseReason
from mcp_durable.core.workers import WorkspaceRecord
from mcp_durable.journal import CallFilter
from tests.journal.kit import answer_call, hold_call, joined, send_call

pytestmark = pytest.mark.anyio


def due_at(moment):
    return holds.hold(PauseReason.TIMER, moment, "it is for later", due_at=moment)


def deliver(tx, call):
    return tx.record(answer_call(tx, call), events.RequestResponded(tx.now, delivered=True))


async def test_lists_counts_and_what_may_be_pruned(journal):
    def fill(tx):
        running = send_call(tx, tool="Pay_100%", envelope_path="/e_root/e_child/", key="k")
        done = answer_call(tx, send_call(tx, tool="pay-1000"))
        lost = tx.record(send_call(tx), events.CallLost(tx.now, "cut", stopped=True, due_at=tx.now + 5))
        assert tx.calls.get(lost.id) is lost
        return running, done, lost, tx.now

    running, done, lost, now = await journal.write(fill)

    def check(tx):
        calls = tx.calls
        assert calls.find(CallFilter()) == [lost, done, running]
        assert calls.find(CallFilter(before=lost.id), limit=1) == [done]
        assert calls.find(CallFilter(search="pay_100%")) == [running]
        assert calls.find(CallFilter(within="/e_root/e_child/")) == [running]
        assert calls.find(CallFilter(search="'?\0")) == calls.find(CallFilter(pause_reason="job")) == []
        assert calls.count(CallFilter(states=["running", "unknown"], effects=["unknown"])) == 2
        assert calls.by_state() == {"running": 1, "completed": 1, "unknown": 1}
        assert (calls.keyed("k"), calls.get("no\0such"), calls.anyone_in_line("/e_root/")) == (running, None, False)
        assert calls.newer_than({done.id: 1, lost.id: lost.version} | {f"c_{n}": 0 for n in range(600)}) == [done]
        assert [each.id for each in calls.open_within("/e_root/")] == [running.id]
        assert calls.with_old_payloads(reads=False, closed_before=now, limit=5) == [done]
        assert calls.closed_before("c_z", now, now, now, 5) == [done]
        assert calls.closed_before("c_z", now, now, now - 1, 5) == []
        assert calls.prunable_bytes() == 2**33 + 11

    await journal.read(check)


async def test_twins_are_those_that_matter_and_the_recent_one_may_be_delivered(journal):
    def check(tx):
        waited_for = tx.record(send_call(tx), joined(tx.now))
        undelivered, delivered = answer_call(tx, send_call(tx)), deliver(tx, send_call(tx))
        for _ in range(1100):
            send_call(tx, twin="another")
        assert tx.calls.twins("twin") == [waited_for, undelivered]
        assert (tx.calls.recent_twin("twin", tx.now), tx.calls.recent_twin("twin", tx.now + 1)) == (delivered, None)
        latest = send_call(tx)
        assert tx.calls.recent_twin("twin", tx.now) == latest
        newest = tx.record(latest, joined(tx.now))
        assert tx.calls.twins("twin", attendant="w_1") == [undelivered, newest]

    await journal.write(check)


async def test_the_last_write_goes_by_name_counts_resends_and_outlives_pruning(journal):
    def send(moment, **fields):
        def work(tx):
            tx.now = moment
            return send_call(tx, **fields)

        return journal.write(work)

    def last(tx):
        return [tx.calls.last_write("bank", *principals) for principals in ([], ["ada"], ["bob"], ["eve"])]

    def resend(tx):
        call = tx.record(ada, events.CallLost(5.0, "cut", stopped=True), events.CallResent(6.0, "span", 1))
        return answer_call(tx, call)

    assert await journal.read(last) == [None] * 4
    ada = await send(1.0, rule={"idempotency_arg": "id"})
    bob = await send(2.0, principal="bob", upstream="u_moved")
    await send(3.0, effect_class=EffectClass.READ)
    await send(4.0, server="shop")
    assert await journal.read(last) == [(bob.id, 4), (ada.id, 2), (bob.id, 4), None]
    await journal.write(resend)
    assert await journal.read(last) == [(ada.id, 10), (ada.id, 10), (bob.id, 4), None]
    set_back = await send(0.5)
    await journal.write(lambda tx: [tx.forget(call) for call in (ada, bob, set_back)])
    assert await journal.read(last) == [(set_back.id, 13), (set_back.id, 13), (bob.id, 4), None]


async def test_of_many_twins_a_few_of_each_kind_are_read_and_none_that_decides_is_missed(journal):
    def check(tx):
        def many(**fields):
            return [answer_call(tx, send_call(tx, **fields)) for _ in range(100)]

        first = many()
        lost = tx.record(send_call(tx), events.CallLost(tx.now, "cut", stopped=True))
        left, awaited = send_call(tx), tx.record(send_call(tx), joined(tx.now))
        delegates = answer_call(tx, send_call(tx, envelope_path="/e_root/e_child/"))
        last = many()
        assert tx.calls.twins("twin") == [*first[:3], lost, left, awaited, *last[-3:]]
        assert tx.calls.twins("twin", within="/e_root/e_child/") == [lost, awaited, delegates]

    await journal.write(check)


async def test_a_call_is_tied_to_its_owner_and_to_each_worker_that_waits_for_it(journal):
    def check(tx):
        own = tx.record(send_call(tx), joined(tx.now))
        shared = tx.record(send_call(tx), joined(tx.now, "t", "w_2"))
        awaited = answer_call(tx, tx.record(send_call(tx), joined(tx.now, "u", "w_10")))
        tied = [tx.calls.tied_to(worker) for worker in ("w_1", "w_2", "w_10", "w_3")]
        assert tied == [[own, shared], [shared], [awaited], []]

    await journal.write(check)


async def test_what_is_due_is_what_the_workspaces_serve(journal):
    ways = {
        "upstream": ["u_a", "u_b"],
        "cwd": ["/a", "/ß\udc80"],
        "transport": ["stdio", "http"],
        "credential": [None, "c"],
    }
    workspaces = [
        WorkspaceRecord(cwd, [], upstreams, destinations, any_folder)
        for cwd in ways["cwd"]
        for upstreams in ([], ["u_a"], ["u_b", "u_c"])
        for destinations in ([], [destination("bank", "entry", "c")])
        for any_folder in (False, True)
    ]

    def check(tx):
        kinds = [dict(zip(ways, each, strict=True)) for each in itertools.product(*ways.values())]
        calls = [hold_call(tx, due_at(float(number + 1)), **kind) for number, kind in enumerate(kinds)]
        own, _ = (hold_call(tx, due_at(100.0), owner=owner, upstream="u_a") for owner in ("w_1", "w_2"))
        for some in [(), *zip(workspaces), *zip(workspaces, workspaces[::-1], strict=True)]:
            served = [call for call in calls if any(each.serves(call) for each in some)]
            assert tx.calls.due(["w_1"], some, 100, 99) == [*served, own]
        assert tx.calls.due(["w_1"], workspaces, 2.5, 99) == calls[:2]

    await journal.write(check)


@pytest.mark.parametrize("elsewhere", [{"cwd": "/gone"}, {"upstream": "u_gone"}], ids=["folder", "catalog"])
async def test_due_calls_that_no_worker_serves_starve_nothing(journal, elsewhere):
    await journal.write(lambda tx: [hold_call(tx, due_at(1.0), **elsewhere) for _ in range(400)])
    approved = await journal.write(lambda tx: hold_call(tx, due_at(2.0)))
    here = [WorkspaceRecord("/work", [], ["u_bank"], [])]
    assert await journal.read(lambda tx: tx.calls.due(["w_1"], here, tx.now, 10)) == [approved]


async def test_the_calls_that_lapse_are_those_that_time_alone_ends(journal):
    def check(tx):
        job = events.CallParked(0.5, pause_reason=PauseReason.JOB, reason="", expires_at=1, job=OpenJob("job", 1, 1))
        polled = tx.record(send_call(tx), job, events.CallDisowned(0.5, "w_1"))
        expired = [hold_call(tx, holds.hold(PauseReason.BACKPRESSURE, 0.5, "", expires_at=at)) for at in (3, 2, 11)]
        hold_call(tx, holds.hold(PauseReason.PAUSED, 0.5, "", expires_at=1), owner="w_1")
        assert (holds.expiry(polled, 10), tx.calls.lapsing(10, 9)) == (None, [expired[1], expired[0]])
        assert tx.calls.lapsing(10, 1) == [expired[1]]
        assert (tx.calls.anyone_in_line("/e_root/"), tx.calls.by_pause_reason()) == (
            True,
            {"job": 1, "backpressure": 3, "paused": 1},
        )

    await journal.write(check)


async def test_no_query_of_a_worker_reads_a_whole_table(journals):
    class Explaining:
        dialect, horizon, locked = "sqlite", 2**62, None

        def __init__(self, sql):
            self.now, self._sql = sql.now, sql

        def rows(self, query, values=()):
            steps.extend((step, query) for *_, step in self._sql.rows(f"EXPLAIN QUERY PLAN {query}", values))
            return self._sql.rows(query, values)

        run = finds = rows

    def work(tx):
        *_, call = (answer_call(tx, send_call(tx)) for _ in range(20))
        calls = tx.calls
        calls.get("c"), calls.keyed("k"), calls.twins("twin"), calls.recent_twin("t", 0), calls.tied_to("w")
        calls.find(CallFilter(states=["unknown"]), 50), calls.count(CallFilter(states=["unknown"]))
        (
            calls.last_write("bank"),
            calls.last_write("bank", "ada"),
            calls.anyone_in_line("/e_root/"),
            calls.open_within("/"),
        )
        calls.due(["w"], [WorkspaceRecord("/", [], ["u"], ["d"])], 1, 1), calls.lapsing(1, 1)
        calls.next_due(["w"], [WorkspaceRecord("/", [], ["u"], ["d"])], 1), calls.next_lapse()
        tx.envelopes.next_expiry()
        calls.payload("c", "answer"), calls.put_payload("c", "input", b""), tx.events_of("c"), tx.events_after(0, 1)
        calls.with_old_payloads(reads=True, closed_before=1, limit=1), calls.closed_before("c", 1, 1, 1, 1)
        runs = tx.runs
        runs.with_id("i", "e", "t"), runs.others_with_id("i", "e", "t"), runs.pass_ids_on(call, call)
        runs.last_ordinal("e", "t"), list(runs.writes_after("e", "t", 0)), runs.has_calls("e", "n"), runs.named("n")
        runs.reached("e", "1", "t"), runs.knows_attempt("e", "1"), runs.forget_attempts("e")
        tx.append("e", events.EnvelopePaused(1, 0)), tx.forget(call)

    journal, steps = await journals.open(), []
    await journal.write(lambda tx: work(journal._begin(Explaining(tx.sql), 0)))
    large = ("calls", "history", "payloads", "tool_call_ids", "attempt_places")
    scans = [(step, query) for step, query in steps if step.startswith(tuple(f"SCAN {each}" for each in large))]
    by_twin = {step for step, query in steps if "calls_by_twin" in step and "one_end" in query}
    used = {step.partition("(")[2] for step in by_twin}
    assert used == {"twin=? AND stops_twins=? AND run_id=?)", "twin=? AND stops_twins=?)"}
    assert not scans
