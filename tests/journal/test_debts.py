"""Owed work is kept while the journal is down, and never blocks a journal that is up."""

import asyncio
import os
import sqlite3

import pytest

from mcp_durable.core.errors import Refusal
from mcp_durable.journal import JournalError, Payload
from tests.journal.kit import answer_call, count_up, facts, printed, put, run_on, send_call
from tests.support.postgres import query
from tests.support.waiting import TIMEOUT

pytestmark = pytest.mark.anyio

HUGE = Payload("answer", os.urandom(3_000_000))
DISK_FULL = "RAISE 'no room' USING ERRCODE = 'disk_full'"


def refuse_on_postgres(proxy, table, how):
    query(
        proxy.store,
        f"CREATE FUNCTION refuse_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {how}; RETURN NEW; END $$;"
        f"CREATE TRIGGER refuse BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION refuse_{table}()",
    )


def leave_room(proxy, journal, pages):
    """The journal takes small writes or, with no pages, none that adds much."""
    if proxy.store:
        for table in ["payloads"] if pages else ["payloads", "history", "facts"]:
            refuse_on_postgres(proxy, table, DISK_FULL)
    else:
        [(used,)] = run_on(proxy, "PRAGMA page_count")
        journal._store._writer.execute(f"PRAGMA max_page_count = {used + pages}")


def make_room(proxy, journal):
    if proxy.store:
        query(proxy.store, "DROP FUNCTION refuse_payloads, refuse_history, refuse_facts CASCADE")
    else:
        journal._store._writer.execute("PRAGMA max_page_count = 1000000")


def little_room(proxy, journal):
    leave_room(proxy, journal, 200)


def too_large_for_the_store(proxy, journal):
    if proxy.store:
        query(proxy.store, "ALTER TABLE payloads ADD CHECK (length(body) < 200000)")
    else:
        journal._store._writer.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 200_000)


def it_breaks_the_connection(proxy, journal):
    refuse_on_postgres(proxy, "payloads", "PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(1)")


@pytest.mark.parametrize(
    ("store", "fault"),
    [
        *((store, fault) for store in ("sqlite", "postgres") for fault in (little_room, too_large_for_the_store)),
        ("postgres", it_breaks_the_connection),
    ],
    indirect=["store"],
)
async def test_an_outcome_that_cannot_be_written_gives_way_to_a_smaller_record(proxy, journal, fault):
    call, heard = await journal.write(send_call), []
    fault(proxy, journal)
    journal.subscribe(lambda commit: heard.extend(commit.calls))
    with pytest.raises(JournalError):
        await journal.write(
            lambda tx: answer_call(tx, call, HUGE), owed=True, otherwise=lambda tx: answer_call(tx, call)
        )
    assert journal.owes
    seen = await journal.write(lambda tx: (tx.calls.get(call.id), tx.calls.payload(call.id, "answer")))
    assert (seen, seen[0].state) == ((heard[0], None), "completed")
    assert (journal.owes, journal.fault) == (False, None)


async def test_with_the_disk_nearly_full_later_writes_go_on(journals):
    process, log = journals.spawn("""
        import json, logging, resource
        logging.disable()
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        lost = lambda tx: tx.set_fact("test/answer", "lost")
        huge = journal.write(lambda tx: tx.set_fact("test/answer", "x" * 1_500_000), owed=True, otherwise=lost)
        later = journal.write(lambda tx: tx.fact("test/answer"), sync=True)
        print(json.dumps([await later, huge.exception().code]))
    """)
    assert process.wait(TIMEOUT) == 0, log.read_text()
    assert printed(log) == ["lost", "journal_unavailable"]


@pytest.mark.parametrize("owed", [False, True])
async def test_a_write_that_is_too_large_fails_no_other_of_its_batch(proxy, journal, owed):
    call = await journal.write(send_call)
    little_room(proxy, journal)
    writes = (
        journal.write(count_up),
        journal.write(lambda tx: answer_call(tx, call, HUGE), owed=owed),
        journal.write(count_up),
    )
    first, failed, second = await asyncio.gather(*writes, return_exceptions=True)
    assert (first, failed.code, second) == (1, "journal_full", 2)


def refuse(tx):
    raise Refusal("no")


@pytest.mark.parametrize("otherwise", [None, refuse, lambda tx: tx.sql.rows("SELECT * FROM nowhere")])
async def test_what_cannot_be_written_at_all_is_dropped_with_an_error(proxy, journal, caplog, otherwise):
    call = await journal.write(send_call)
    little_room(proxy, journal)
    journal.write(lambda tx: answer_call(tx, call, HUGE), owed=True, otherwise=otherwise)
    assert await journal.write(count_up) == 1
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == [
        "A record that was owed cannot be written, and is dropped"
    ]
    assert (journal.owes, await facts(journal)) == (False, {"count": 1})


async def test_owed_work_with_a_bug_gives_way_too(journal):
    with pytest.raises(KeyError):
        await journal.write(lambda tx: {}["bug"], owed=True, otherwise=put("smaller"))
    assert await journal.write(lambda tx: tx.facts_under("test")) == {"smaller": True}


@pytest.mark.parametrize("one_is_hopeless", [False, True])
async def test_while_the_journal_is_down_debts_are_kept_and_then_repaid_first(proxy, journal, one_is_hopeless):
    def owed(name):
        def work(tx):
            tx.set_fact(f"filler/{name}", "x" * 10_000)
            if one_is_hopeless and name == "b":
                tx.sql.rows("SELECT * FROM nowhere")
            tx.set_fact("test/order", (tx.fact("test/order") or "") + name)

        return work

    leave_room(proxy, journal, 0)
    for name in "abc":
        with pytest.raises(JournalError):
            await journal.write(owed(name), owed=True, otherwise=put(f"lost {name}"))
    decisions = await asyncio.gather(*(journal.write(count_up) for _ in range(5)), return_exceptions=True)
    assert {each.code for each in decisions} == {journal.fault.code} == {"journal_full"}
    make_room(proxy, journal)
    expected = {"order": "ac", "lost b": True} if one_is_hopeless else {"order": "abc"}
    assert await journal.write(lambda tx: tx.facts_under("test")) == expected
    assert (journal.owes, journal.fault) == (False, None)
