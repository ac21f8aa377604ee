"""What only a database across a network can do wrong."""

import asyncio
import signal
import threading
import time

import psutil
import psycopg
import pytest

from mcp_durable.core.errors import DurableError
from mcp_durable.journal import JournalError
from mcp_durable.journal.postgres import leases as postgres_leases
from tests.journal.kit import CUT_ALL, Ear, count_up, facts, put, soon, worker_record
from tests.journal.relay import Relay
from tests.support.postgres import TAKE_LOCK, query
from tests.support.proxy import free_port
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def relay(postgres, database):
    relay = Relay(database, postgres.port)
    yield relay
    relay.close()


def counting_into(relay, fault, runs):
    """Work that counts up, and whose first COMMIT meets the fault."""

    def work(tx):
        runs.append(count := count_up(tx))
        relay.fault = fault if len(runs) == 1 else None
        return count

    return work


@pytest.mark.parametrize(("fault", "times_run"), [("answer", 1), ("request", 2)])
async def test_a_commit_that_was_not_answered_happens_once(journals, relay, fault, times_run):
    journal, runs = await journals.open(relay.url), []
    assert await journal.write(counting_into(relay, fault, runs), sync=True) == 1
    assert (runs, await facts(journal)) == ([1] * times_run, {"count": 1})


@pytest.mark.parametrize("fault", ["answer", "request"])
async def test_a_commit_is_recognised_across_a_crash_and_others_commits(journals, postgres, database, relay, fault):
    def crash():
        postgres.restart(crash=True)
        for number in range(20):  # these may get the transaction ids that the crash lost
            query(database, f"CREATE TABLE other_{number} ()")

    journal = await journals.open(relay.url)
    relay.on_fault = crash
    assert await journal.write(counting_into(relay, fault, []), sync=True) == 1
    assert await facts(journal) == {"count": 1}


async def test_a_commit_that_cannot_be_checked_says_so(journals, postgres, relay):
    journal = await journals.open(relay.url)
    relay.on_fault = postgres.stop
    with pytest.raises(JournalError, match="may have gone through"):
        await journal.write(counting_into(relay, "answer", []), sync=True)
    postgres.start()
    assert await journal.write(count_up) == 2


async def test_a_batch_takes_two_round_trips_and_one_for_each_question(journals, relay):
    journal = await journals.open(relay.url)
    before = relay.exchanges
    await asyncio.gather(journal.write(count_up), *(journal.write(put(number), sync=True) for number in range(20)))
    assert relay.exchanges - before == 3


async def test_a_crash_takes_back_no_commit_whatever_the_servers_default(journals, postgres, database):
    query(database, f"ALTER DATABASE {database.rpartition('/')[2]} SET synchronous_commit = off")
    journal = await journals.open(database)
    for sync in [True] * 5 + [False] * 5:
        await journal.write(count_up, sync=sync)
    postgres.restart(crash=True)
    assert await facts(journal) == {"count": 10}


async def test_connections_that_died_while_idle_are_replaced_unnoticed(journals, database):
    journal, other = await journals.open(database), await journals.open(database)
    with journal.news.listen(ear := Ear()):
        await ear.settle(journal)
        query(database, CUT_ALL)
        assert await ear.hears()
        assert (await journal.write(count_up), await facts(journal)) == (1, {"count": 1})
        while await ear.hears(1):
            pass
        await other.write(count_up)
        assert await ear.hears()


async def test_with_the_database_down_writes_fail_and_what_is_owed_is_kept(journals, postgres, database):
    journal = await journals.open(database)
    postgres.stop()
    for attempt in (journal.write(put("owed"), owed=True), journal.write(count_up), facts(journal)):
        with pytest.raises(JournalError, match="cannot be reached") as failed:
            await attempt
        assert postgres.password not in failed.value.message
    postgres.start()
    await journal.write(count_up)
    assert await facts(journal) == {"owed": True, "count": 1}


async def test_a_database_that_never_answers_is_not_waited_for_without_end(journals, postgres, database):
    journal = await journals.open(database)
    with postgres.frozen():
        attempts = [journal.write(count_up), journals.open(database), *(facts(journal) for _ in range(100))]
        failures = await asyncio.wait_for(asyncio.gather(*attempts, return_exceptions=True), TIMEOUT)
    assert {type(failure) for failure in failures} == {JournalError}
    assert await journal.write(count_up) == 1


async def test_a_lock_that_a_stranger_holds_is_reported_and_reads_go_on(journals, database):
    await journals.open(database)
    with psycopg.connect(database, autocommit=True) as stranger:
        stranger.execute(TAKE_LOCK)
        journal = await journals.open(database)
        with pytest.raises(JournalError) as failed:
            await journal.write(count_up)
        assert (failed.value.code, await facts(journal)) == ("journal_locked", {})
        assert stranger.execute("SELECT 'still here'").fetchall()
    assert await journal.write(count_up) == 1


async def test_a_process_frozen_with_the_lock_is_cut_off_and_starts_over_when_it_thaws(proxy, journals, database):
    proxy.store = database
    journal = await journals.open()
    process, log = journals.spawn("""
        def count(tx):
            tx.set_fact("test/count", number := (tx.fact("test/count") or 0) + 1)
            if number == 1:
                signal.raise_signal(signal.SIGSTOP)

        await journal.write(count, sync=True)
    """)
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, message=log.read_text)
    assert await journal.write(count_up) == 1
    process.send_signal(signal.SIGCONT)
    assert process.wait(TIMEOUT) == 0, log.read_text()
    assert await facts(journal) == {"count": 2}


async def test_a_process_that_stalls_halfway_through_sending_is_cut_off_too(journals, postgres, database, relay):
    query(database, f"CREATE ROLE plain LOGIN PASSWORD '{postgres.password}'; CREATE SCHEMA AUTHORIZATION plain")
    stalling, other = [await journals.open(url.replace("durable:", "plain:")) for url in (relay.url, database)]
    stalled = threading.Event()
    relay.on_fault = stalled.set
    writing = stalling.write(counting_into(relay, "half", []), sync=True)
    await asyncio.to_thread(stalled.wait, TIMEOUT)
    assert {await other.write(count_up), await writing} == {1, 2}
    assert await facts(other) == {"count": 2}


async def test_journals_in_two_schemas_share_nothing(journals, database):
    query(database, 'CREATE SCHEMA "Team B"')
    first = await journals.open(database)
    second = await journals.open(f"{database}?options=-csearch_path%3D%22Team%5C%20B%22,public")
    with second.news.follow(ear := Ear()):
        await ear.settle(second)
        await first.write(put("first"))
        with psycopg.connect(database, autocommit=True) as holder:
            holder.execute(TAKE_LOCK)
            await second.write(put("second"))
        assert not await ear.hears(0.3)
    assert (await facts(first), await facts(second)) == ({"first": True}, {"second": True})
    assert first.key != second.key


@pytest.mark.parametrize("outage", ["restart", "network", "sleep"])
async def test_after_an_outage_the_others_get_a_lease_in_which_to_return(
    journals, postgres, database, monkeypatch, outage
):
    lease = 3
    monkeypatch.setattr(postgres_leases, "LEASE", lease)

    async def alive():
        return await journal.write(lambda tx: tx.workers.all()[0].alive)

    async def dead():
        return not await alive()

    journal = await journals.open(database)
    journal.enter("w_self")
    await journal.write(lambda tx: tx.workers.announce("w_other", worker_record()))
    query(database, "UPDATE workers SET lease_until = 0")
    await soon(dead)
    if outage == "restart":
        await journals.close()
        postgres.restart()
        journal = await journals.open(database)
    elif outage == "network":
        query(database, CUT_ALL)
    else:
        time.sleep(lease / 2 + 0.1)
    assert await alive()
    await soon(dead)


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgresql://durable:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://durable@127.0.0.1:{port}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://durable:hunter2@127.0.0.1:{unused}/postgres", "cannot be reached"),
        ("postgresql://durable:{password}@127.0.0.1:{port}/nowhere", "does not exist"),
        ("postgresql://durable:{password}@127.0.0.1:{port}/postgres?options=-csearch_path%3Dnone", "has no schema"),
        ("postgresql://durable:hunter2%zz@127.0.0.1:{port}/postgres", "not valid"),
        ("postgresql://durable:x@hunter2@127.0.0.1:{port}/postgres", "not valid"),
        ("postgresql://durable:1/hunter2@127.0.0.1:{port}/postgres", "not valid"),
        ("postgresql://127.0.0.1:hunter2/postgres", "not valid"),
        ("postgresql://durable:hunter2@[::1/postgres", "not valid"),
        ("postgresql://durable:hunter2@127.0.0.1:{port}/postgres?colour=red", "not valid"),
        ("mysql://durable:hunter2@127.0.0.1:{port}/postgres", "must be a postgresql:// URL"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(journals, postgres, url, says):
    with pytest.raises(DurableError, match=says) as failed:
        await journals.open(url.format(port=postgres.port, unused=free_port(), password=postgres.password))
    assert "hunter2" not in failed.value.message
    assert postgres.password not in failed.value.message
