"""`mcp-durable migrate`, on journals built row by row. tests/replicas/ moves one that a proxy wrote."""

import pytest

from mcp_durable.core.envelopes import Envelope
from mcp_durable.journal import CallFilter, Payload
from tests.journal.kit import answer_call, on_sqlite, put, send_call, worker_record
from tests.support.postgres import query

pytestmark = pytest.mark.anyio

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


def fill(tx):
    tx.envelopes.insert(Envelope("e_root", "/e_root/", "ada", "ada", "ada", tx.now, expires_at=1 / 3))
    tx.workers.announce("w_1", worker_record())
    tx.set_fact("test/naïve\t\\N", "\n\\.\n\0\ud800")
    for number in range(300):
        call = send_call(tx, key=f"k{number}", payload=Payload("request", bytes(range(number % 257))))
        if number % 2:
            answer_call(tx, call, Payload("answer", b"x" * 300 * number))
    tx.forget(call)  # so the highest event number is in no row


def everything(tx):
    calls = tx.calls.find(CallFilter())
    payloads = [tx.calls.payload(call.id, slot) for call in calls for slot in ("request", "answer")]
    workers = [worker.record for worker in tx.workers.all()]
    rest = tx.envelopes.subtree(), tx.facts_under("test"), tx.calls.last_write("bank"), tx.key
    return calls, payloads, tx.events_after(0, 10_000), workers, rest


@pytest.fixture
async def original(journals):
    journal = await journals.open()
    await journal.write(fill, sync=True)
    contents = await journal.read(everything)
    await journals.close()
    return contents


async def test_the_whole_journal_moves(proxy, journals, database, original):
    await journals.open(database)  # as any command does, once the catalog names the store
    proxy.configure(store=database)
    moved = proxy.cli("migrate")
    assert (moved["rows"]["calls"], moved["rows"]["history"]) == (299, 448)
    journal = await journals.open(database)
    assert await journal.read(everything) == original
    call = await journal.write(send_call)
    assert [logged.seq for logged in await journal.read(lambda tx: tx.events_of(call.id))] == [751, 752]
    assert await journal.read(lambda tx: tx.calls.find(CallFilter(), 1)) == [call]


async def test_it_says_what_is_left_to_do_and_shows_no_password(proxy, postgres, database, original):
    (proxy.home / "tokens").mkdir()
    done = proxy.run("migrate", "--to", database)
    assert done.returncode == 0, done.stderr
    assert "Set durable.store" in done.stdout
    assert f"Not copied: {proxy.home / 'tokens'}" in done.stdout
    assert postgres.password not in done.stdout + done.stderr


async def test_a_target_in_use_is_refused_and_keeps_its_key(proxy, journals, database, original):
    target = await journals.open(database)
    await target.write(put("mine"))
    assert proxy.cli("migrate", "--to", database, status=1)["error"]["code"] == "target_not_empty"
    assert query(database, "SELECT count(*) FROM calls") == [(0,)]
    assert (await journals.open(database)).key == target.key


async def test_a_journal_with_a_live_worker_is_refused(proxy, journals, database, original):
    (await journals.open()).enter("w_2")
    assert proxy.cli("migrate", "--to", database, status=1)["error"]["code"] == "workers_alive"
    assert query(database, TABLES) == []


async def test_a_table_that_would_be_left_out_stops_it(proxy, database, original):
    on_sqlite(proxy.home, 'CREATE TABLE "my ""notes""" (note TEXT)')
    assert 'my "notes"' in proxy.cli("migrate", "--to", database, status=1)["error"]["message"]
    assert query(database, TABLES) == []


async def test_a_copy_that_differs_is_not_kept(proxy, journals, database, original):
    await journals.open(database)
    query(
        database,
        """
        CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.first_number = 9; RETURN NEW; END';
        CREATE TRIGGER spoil BEFORE INSERT ON history FOR EACH ROW WHEN (NEW.last_seq = 2) EXECUTE FUNCTION spoil()
        """,
    )
    assert proxy.cli("migrate", "--to", database, status=2)["error"]["code"] == "copy_differs"
    assert query(database, "SELECT count(*) FROM calls") == [(0,)]


def test_it_needs_a_journal_and_a_target(proxy, database):
    assert "--to URL" in proxy.cli("migrate", status=2)["error"]["message"]
    assert proxy.cli("migrate", "--to", database, status=1)["error"]["code"] == "no_journal"
    proxy.cli("status")
    assert "not valid" in proxy.cli("migrate", "--to", "sqlite:///elsewhere.db", status=2)["error"]["message"]
