"""On PostgreSQL a write locks one principal's tree. What may then run side by side, and what still may not."""

import asyncio
import threading
from contextlib import ExitStack, suppress
from functools import partial

import pytest
from msgspec.structs import replace

from mcp_durable.core import envelopes, events
from mcp_durable.engine.ids import root_id
from mcp_durable.journal import JournalError
from mcp_durable.journal.postgres.writers import WRITERS
from tests.journal.kit import count_up, facts, new_call, put, soon
from tests.journal.relay import Relay
from tests.support.postgres import frozen_principal, pgbouncer, query
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.anyio

ADA, BOB = root_id("ada"), root_id("bob")


def make_roots(tx):
    for name in ("ada", "bob"):
        tx.envelopes.insert(envelopes.root(root_id(name), name, tx.now))


def spend(tx, tree):
    root = tx.envelopes.get(tree)
    tx.envelopes.update(replace(root, calls=root.calls + 1))
    return root.calls + 1


def admit(tx, draft):
    """As far as the journal can tell. `None` for a retry."""
    assert tx.workers.exists("w_1")
    if tx.calls.keyed(draft.key) or tx.calls.twins(draft.twin):
        return None
    spend(tx, ADA)
    return tx.record(draft, events.CallAccepted(tx.now, draft), events.CallSent(tx.now, "span", 10))


def answer(tx, known):
    assert not tx.calls.anyone_in_line(known.envelope_path)
    return tx.record_if_current(known, events.CallAnswered(tx.now, "answer", 2))


def draft(twin, key):
    return new_call(1.0, envelope_path=f"/{ADA}/", owner="w_1", fence=1, twin=twin, key=key)


async def test_ordinary_calls_share_two_round_trips_and_still_see_each_other(journals, postgres, database, monkeypatch):
    def each(step, calls):
        return journal.write_each((partial(step, **{name: call}), call) for name, call in calls)

    monkeypatch.setattr("mcp_durable.journal.postgres.notifications._GATHERING", TIMEOUT)
    relay = Relay(database, postgres.port)
    journal = await journals.open(relay.url)
    journal.enter("w_1")
    query(database, "INSERT INTO workers (id, lease_until, record) VALUES ('w_1', 0, '')")
    await journal.write(make_roots)

    before = relay.exchanges
    calls = await each(admit, [("draft", draft(f"twin {number}", f"key {number}")) for number in range(8)])
    answered = await each(answer, [("known", call) for call in (*calls, calls[0])])
    assert relay.exchanges - before == 4
    assert [call is not None for call in answered] == [True] * 8 + [False]

    again = [("twin 0", "a"), ("a", "key 0"), ("b", "b"), ("b", "c"), ("d", "b"), ("e", "e")]
    admitted = await each(admit, [("draft", draft(*each)) for each in again])
    assert [call is not None for call in admitted] == [False, False, True, False, False, True]
    assert await journal.write(partial(spend, tree=ADA), locking=ADA) == 11
    await journals.close()
    relay.close()


@pytest.mark.parametrize("asks_first", [False, True])
async def test_a_write_that_fails_leaves_nothing_in_what_its_batch_remembers(journals, database, asks_first):
    def spoiled(tx):
        spend(tx, ADA)
        if asks_first:
            tx.fact("anything")
        raise LookupError

    journal, call = await journals.open(database), draft("twin", None)
    await journal.write(make_roots)
    writes = [journal.write(work, locking=call) for work in (partial(spend, tree=ADA), spoiled) * 2]
    first, failed, second, _ = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, type(failed), second) == (1, LookupError, 2)
    assert await journal.read(lambda tx: tx.envelopes.get(ADA).calls) == 2


async def test_frozen_principals_hold_up_no_other_however_many_they_are(journals, database):
    journal, names = await journals.open(database), [f"frozen {number}" for number in range(WRITERS + 2)]
    await journal.write(make_roots)
    with ExitStack() as frozen:
        for name in names:
            frozen.enter_context(frozen_principal(database, name))
        waiting = [journal.write(put(name), locking=root_id(name)) for name in names]
        assert [await journal.write(partial(spend, tree=BOB), locking=BOB) for _ in range(30)][-1] == 30
        assert not any(write.done() for write in waiting)
    await asyncio.gather(*waiting)


async def test_counts_stay_exact_when_writes_reach_beyond_what_they_named(journals, database):
    def count_shared(tx, names):
        for name in names:
            tx.lock(name)
        return count_up(tx)

    async def run(journal, own, other, names):
        for _ in range(10):
            steps = partial(spend, tree=own), partial(spend, tree=other), partial(count_shared, names=names)
            await journal.write_each((step, own) for step in steps[:2])
            await journal.write(steps[2], locking=own)

    first, second = await journals.open(database), await journals.open(database)
    await first.write(make_roots)
    await asyncio.gather(*(run(each, *how) for each in (first, second) for how in ((ADA, BOB, "xy"), (BOB, ADA, "yx"))))
    assert await first.read(lambda tx: [tx.envelopes.get(tree).calls for tree in (ADA, BOB)]) == [40, 40]
    assert await facts(first) == {"count": 40}


async def test_a_write_of_the_whole_journal_keeps_its_order_with_every_lane(journals, database):
    journal = await journals.open(database)
    writes = [journal.write(count_up, locking=name) for name in (ADA, ADA, None, BOB, None, None, ADA)]
    assert await asyncio.gather(*writes) == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("commits", [True, False])
async def test_whoever_follows_the_events_passes_none_that_may_yet_be_committed(journals, database, commits):
    numbered, go_on = threading.Event(), threading.Event()

    def slow(tx):
        tx.append(ADA, events.EnvelopePaused(tx.now, epoch=1))
        tx.fact("so that it is sent")
        numbered.set()
        assert go_on.wait(TIMEOUT)
        assert commits

    def epochs(tx):
        return [each.event.epoch for each in tx.events_after(0, 10)]

    journal = await journals.open(database)
    query(database, f"SELECT setval('event_seqs', {2**32 - 2})")  # past what the key of a lock holds
    await journal.write(lambda tx: tx.append(BOB, events.EnvelopePaused(tx.now, epoch=0)), locking=BOB)
    writing = journal.write(slow, locking=ADA)
    await asyncio.to_thread(numbered.wait, TIMEOUT)
    await journal.write(lambda tx: tx.append(BOB, events.EnvelopePaused(tx.now, epoch=2)), locking=BOB)
    latest = asyncio.create_task(journal.latest_event())
    assert (await journal.read(epochs), latest.done()) == ([0], False)
    go_on.set()
    assert await latest == 2**32 + 1
    assert await journal.read(epochs) == ([0, 1, 2] if commits else [0, 2])
    with suppress(AssertionError):
        await writing


async def test_what_a_lane_owes_is_repaid_unasked_and_holds_up_only_what_must_follow_it(journals, database):
    def outage(tx):
        if is_down:
            raise JournalError("its tree is locked", code="journal_locked")

    async def is_repaid():
        return not journal.has_debts

    journal, is_down = await journals.open(database), True
    with pytest.raises(JournalError):
        await journal.write(lambda tx: outage(tx) or count_up(tx), locking=ADA, owed=True)
    await journal.write(put("bob"), locking=BOB)
    for follows in (ADA, None):
        with pytest.raises(JournalError):
            await journal.write(count_up, locking=follows)
    is_down = False
    await soon(is_repaid)
    assert await facts(journal) == {"bob": True, "count": 1}


async def test_with_few_connections_to_be_had_the_lanes_take_turns(journals, postgres, database):
    role = f"CREATE ROLE sparing LOGIN CONNECTION LIMIT 3 PASSWORD '{postgres.password}'"
    query(database, f"{role}; CREATE SCHEMA AUTHORIZATION sparing")
    journal = await journals.open(database.replace("durable:", "sparing:"))
    await journal.write_each((put(number), f"lane {number}") for number in range(40))
    assert len(await facts(journal)) == 40


async def test_no_setting_of_the_servers_lets_a_commit_go_unsynced(journals, database):
    for default in ("off", "local", "remote_write", "on", "remote_apply"):
        journal = await journals.open(f"{database}?options=-csynchronous_commit%3D{default}")
        in_force = await journal.write(lambda tx: tx.sql.rows("SELECT current_setting('synchronous_commit')"))
        assert in_force == [("remote_apply" if default == "remote_apply" else "on",)]


def test_pgbouncer_serves_in_session_mode_and_is_refused_at_start_in_any_other(proxy, postgres, database):
    modes = {mode: f"pool_mode={mode}" for mode in ("session", "transaction", "statement")}
    with pgbouncer(postgres, database, **modes) as (session, *sharing):
        for proxy.store in sharing:
            proxy.configure()
            done = proxy.run("serve", "--http", "127.0.0.1:0")
            assert (done.returncode, "pool_mode = session" in done.stderr) == (2, True), done.stderr
        assert not query(database, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'")

        proxy.store = session
        proxy.configure(tools={"bank/refund": {"approval": True}})
        client = proxy.serve_http().connect()
        assert not client.call("bank__charge", {"ref": "a"}).get("isError")
        held = client.call("bank__refund", {"ref": "b"}, {"mcp-durable/background": True})
        proxy.cli("approve", held["_meta"]["mcp-durable/call"]["id"])
        proxy.ledger.wait_for("effect", 2)
        proxy.kill_all()
