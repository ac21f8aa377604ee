"""What both stores promise."""

import asyncio
import threading
import time

import pytest

from mcp_durable.core import events
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import Refusal
from mcp_durable.core.fold import fold
from mcp_durable.engine.steps.by_twin import silent_among
from mcp_durable.journal import CallFilter, JournalError
from tests.journal.kit import Ear, answer_call, count_up, facts, printed, send_call, soon, worker_record
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.anyio


async def test_writes_run_in_order_and_see_each_other(journal):
    writes = [journal.write(count_up, sync=number % 7 == 0) for number in range(600)]
    assert await asyncio.gather(*writes) == list(range(1, 601))


def refuse(tx):
    tx.fact("anything")
    raise Refusal("no")


def break_a_constraint(tx):
    tx.sql.run("INSERT INTO facts VALUES ('test/spoiled', '1')")


@pytest.mark.parametrize(("spoil", "error"), [(refuse, Refusal), (break_a_constraint, JournalError)])
async def test_a_write_that_fails_is_undone_alone(journal, spoil, error):
    def spoiled(tx):
        tx.set_fact("test/spoiled", True)
        spoil(tx)

    writes = [journal.write(work) for work in (count_up, spoiled, count_up, spoiled)]
    first, failed, second, last = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, second, type(failed), type(last)) == (1, 2, error, error)
    assert await facts(journal) == {"count": 2}


async def test_cancelling_the_future_does_not_stop_the_work(journal):
    journal.write(count_up).cancel()
    assert await journal.write(count_up) == 2


async def test_closing_finishes_what_is_queued(store, journals):
    first = await journals.open()
    for _ in range(100):
        first.write(count_up, sync=True)
    await journals.close()
    second = await journals.open()
    assert (await facts(second), second.key) == ({"count": 100}, first.key)


async def test_a_patient_write_keeps_its_place_and_needs_no_other_to_follow(store, journals):
    first = await journals.open()
    assert await asyncio.gather(first.write(count_up, patient=True), first.write(count_up)) == [1, 2]
    assert await asyncio.wait_for(first.write(count_up, patient=True), TIMEOUT) == 3
    first.write(count_up, patient=True)
    await journals.close()
    assert await facts(await journals.open()) == {"count": 4}


async def test_a_read_sees_one_snapshot_and_holds_up_no_write(journal):
    looked, written = threading.Event(), threading.Event()

    def look_twice(tx):
        before = tx.fact("test/count")
        looked.set()
        assert written.wait(TIMEOUT)
        return before, tx.fact("test/count")

    await journal.write(count_up)
    reading = asyncio.create_task(journal.read(look_twice))
    await asyncio.to_thread(looked.wait, TIMEOUT)
    await journal.write(count_up)
    written.set()
    assert await reading == (1, 1)


async def test_a_long_read_holds_up_no_other(journal):
    others_done = threading.Event()
    slow = [asyncio.create_task(journal.read(lambda tx: others_done.wait(TIMEOUT))) for _ in range(3)]
    await asyncio.sleep(0)
    assert await facts(journal) == {}
    others_done.set()
    assert await asyncio.gather(*slow) == [True] * 3


async def test_closing_ends_every_thread(store, journals):
    before = set(threading.enumerate())
    journal = await journals.open()
    with journal.news.listen(Ear()):
        await asyncio.gather(*(facts(journal) for _ in range(20)))
    await asyncio.gather(*(journal.write(count_up, sync=True) for _ in range(20)))
    await journals.close()
    assert [each.name for each in set(threading.enumerate()) - before if not each.name.startswith("asyncio")] == []


async def test_it_knows_its_size_and_finds_no_damage(store, journal):
    assert await journal.size() > 10_000
    assert await journal.damage() == {"sqlite": [], "postgres": None}[store]


async def test_every_listener_hears_of_each_commit(journal):
    heard = []
    journal.subscribe(lambda commit: 1 / 0)
    journal.subscribe(heard.append)
    call = await journal.write(send_call, sync=True)
    with pytest.raises(Refusal):
        await journal.write(refuse)
    await journal.write(count_up)
    assert [(list(commit.calls), commit.synced) for commit in heard] == [([call], True), ([], False)]
    assert all(0 < commit.seconds < TIMEOUT for commit in heard)


async def test_a_read_cannot_write(journal):
    with pytest.raises(JournalError):
        await journal.read(count_up)
    assert await facts(journal) == {}


async def test_many_processes_create_a_journal_and_write_to_it_at_once(store, journals):
    body = """
        from mcp_durable.core.events import EnvelopePaused

        def count(tx):
            tx.set_fact("count", number := (tx.fact("count") or 0) + 1)
            tx.append("counter", EnvelopePaused(tx.now, epoch=number))

        for turn in range(20):
            await asyncio.gather(*(journal.write(count, sync=turn % 2 == 0) for _ in range(3)))
        print(f'"{journal.key.hex()}"')
    """
    children = [journals.spawn(body) for _ in range(5)]
    assert [process.wait(90) for process, _ in children] == [0] * 5, [log.read_text() for _, log in children]
    journal = await journals.open()
    assert {printed(log) for _, log in children} == {journal.key.hex()}
    counted = [logged.event for logged in await journal.read(lambda tx: tx.events_after(0, 1000))]
    assert [each.epoch for each in counted] == list(range(1, 301))
    assert [each.at for each in counted] == sorted(each.at for each in counted)


async def test_a_process_killed_in_a_transaction_leaves_nothing_and_blocks_nobody(journal, journals):
    process, _ = journals.spawn("""
        def die(tx):
            tx.set_fact("test/half", tx.fact("test/half") is None)
            tx.fact("test/half")
            os.kill(os.getpid(), signal.SIGKILL)

        await journal.write(die, sync=True)
    """)
    assert process.wait(TIMEOUT) == -9
    await journal.write(count_up)
    assert await facts(journal) == {"count": 1}


async def test_a_worker_lives_until_it_is_killed(journal, journals):
    async def alive():
        return [worker.alive for worker in await journal.read(lambda tx: tx.workers.all())]

    process, log = journals.spawn("""
        from mcp_durable.core.workers import WorkerRecord

        journal.enter("w_1")
        record = WorkerRecord(1, "host", "1.0", "stdio", 0.5, False, [], [])
        await journal.write(lambda tx: tx.workers.announce("w_1", record))
        print("in", flush=True)
        await asyncio.sleep(600)
    """)
    eventually(log.read_text)
    assert await alive() == [True]
    process.kill()

    async def dead():
        return await alive() == [False]

    await soon(dead)


async def test_pings_are_answered_by_announcing(journal):
    def converse(tx):
        tx.workers.announce("w_1", worker_record(1))
        asked = tx.workers.ping("w_1"), tx.workers.ping("w_1"), tx.workers.ping("w_gone")
        tx.workers.announce("w_1", worker_record(2))
        tx.workers.ask_to_stop(["w_1"])
        return asked, tx.workers.all()

    asked, [worker] = await journal.write(converse)
    assert (asked, worker.pongs, worker.stop, worker.record) == ((1, 2, 0), 2, True, worker_record(2))


async def test_a_worker_that_is_taken_for_dead_has_not_thereby_answered(journal, monkeypatch):
    def ask(tx):
        tx.workers.announce("w_1", worker_record())
        return [tx.workers.ping_about("w_1", tree) for tree in ("e_ada", "e_bob")]

    for_ada, for_bob = await journal.write(ask)
    await journal.write(lambda tx: tx.workers.answer(for_bob))
    monkeypatch.setattr(journal._store, "lives", lambda *_: False)
    assert await journal.read(lambda tx: silent_among(tx, [for_ada])) == ({"w_1"}, False)
    assert await journal.read(lambda tx: silent_among(tx, [for_bob])) == (set(), False)


async def test_a_record_is_the_fold_of_its_events(journal):
    call = await journal.write(lambda tx: send_call(tx, tool="naïve \0 \ud800 ?", cost=0.1))
    call = await journal.write(lambda tx: tx.record(call, events.CallLost(tx.now, "cut", stopped=False)))
    call = await journal.write(lambda tx: answer_call(tx, call))
    stored, history = await journal.read(lambda tx: (tx.calls.get(call.id), tx.events_of(call.id)))
    assert stored == call == fold(logged.event for logged in history)
    assert abs(call.created_at - time.time()) < TIMEOUT


async def test_two_calls_cannot_hold_one_key_and_a_running_call_needs_an_owner(journal):
    first = await journal.write(lambda tx: send_call(tx, key="k"))
    for fields in ({"key": "k"}, {"owner": None}):
        with pytest.raises(JournalError):
            await journal.write(lambda tx, fields=fields: send_call(tx, **fields))
    assert await journal.read(lambda tx: tx.calls.find(CallFilter())) == [first]
    assert len(await journal.read(lambda tx: tx.events_after(0, 100))) == 2


async def test_a_pruned_events_number_is_not_given_again(journal, journals):
    def record(tx):
        call = send_call(tx)
        numbers = [logged.seq for logged in tx.events_of(call.id)]
        tx.forget(call)
        return numbers

    assert max(await journal.write(record)) < min(await (await journals.open()).write(record))


async def test_ranges_of_paths_and_names_go_by_bytes(journal):
    paths = ["/e_a/", "/e_a/e_B/", "/e_a/e_a/", "/e_a-/", "/e_a0/", "/e_A/", "/e_ab/"]

    def fill(tx):
        for number, path in enumerate(paths):
            tx.envelopes.insert(Envelope(f"e{number}", path, "ada", "ada", "bot", tx.now))
        for name in ("test/z", "test/-", "test-/a", "test0", "Test/a", "testa"):
            tx.set_fact(name, 1)

    await journal.write(fill)
    assert [each.path for each in await journal.read(lambda tx: tx.envelopes.subtree("/e_a/"))] == paths[:3]
    assert await facts(journal) == {"z": 1, "-": 1}


async def test_a_commit_is_reported_to_the_rest_of_its_batch_when_one_listener_fails(journal):
    writes = journal.write(count_up, then=lambda count: 1 / 0), journal.write(count_up)
    first, second = await asyncio.gather(*writes, return_exceptions=True)
    assert (type(first), second) == (ZeroDivisionError, 2)
