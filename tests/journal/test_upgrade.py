"""A journal of each earlier format opens whole. Its rows were written by that release: see `record_release`."""

import base64
import gzip
import json
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from mcp_durable.core import events, jsontext
from mcp_durable.core.fold import fold
from mcp_durable.core.workers import WorkspaceRecord
from mcp_durable.journal import CallFilter, JournalError
from mcp_durable.journal.payloads import SLOTS
from mcp_durable.journal.search import indexing, segments
from mcp_durable.journal.store import LOCK_WAIT
from receipts import chain
from tests.journal.kit import Journals, answer_call, on_sqlite, run_on, send_call
from tests.journal.record_release import DATA
from tests.support.postgres import query
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.anyio

PRUNED = 7
"""How many events came after the last that is left, before their call was pruned."""


def load_on_sqlite(home, version):
    home.mkdir()
    database = sqlite3.connect(home / "journal.db")
    database.executescript(f"PRAGMA application_id = {0x4D435044}; PRAGMA user_version = {version}")
    database.execute("PRAGMA journal_mode = WAL")
    for step in range(1, version + 1):
        database.executescript((DATA / f"sqlite-{step}.sql").read_text())
    return database


def load_on_postgres(url, version):
    database = psycopg.connect(url)
    database.execute(
        f"CREATE TABLE journal_format (version INTEGER NOT NULL); INSERT INTO journal_format VALUES ({version})"
    )
    database.execute(
        "CREATE TABLE journal_writers (id TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL)"
    )
    for step in range(1, version + 1):
        database.execute((DATA / f"postgres-{step}.sql").read_text())
    return database


class OldJournal:
    """The test's journal as a release left it. `rows` are by table."""

    def __init__(self, proxy, version):
        self.version = version
        self.rows = json.loads(gzip.decompress((DATA / f"rows-{version}.json.gz").read_bytes()))
        self.rows.pop("sqlite_sequence", None)
        self.highest_seq = max(row["seq"] for row in self.rows["events"]) + PRUNED
        database = load_on_postgres(proxy.store, version) if proxy.store else load_on_sqlite(proxy.home, version)
        with closing(database):
            for table, rows in self.rows.items():
                for row in rows:
                    marks = ", ".join(["%s" if proxy.store else "?"] * len(row))
                    values = [value.encode("latin-1") if name == "body" else value for name, value in row.items()]
                    database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", values)
            database.commit()
        if version == 1:
            run_on(
                proxy,
                f"UPDATE sqlite_sequence SET seq = {self.highest_seq}",
                f"SELECT setval('events_seq_seq', {self.highest_seq})",
            )
        else:
            run_on(proxy, f"UPDATE facts SET value = '{self.highest_seq}' WHERE name = 'events/issued'")

    def payloads(self):
        if self.version == 1:
            return {(row["call_id"], row["slot"]): row["body"].encode("latin-1") for row in self.rows["payloads"]}
        ids, found = {row["seq"]: row["id"] for row in self.rows["calls"]}, {}
        for row in self.rows["payloads"]:
            seq, slot = divmod(row["place"] // 65536, 4)
            found[ids[seq], SLOTS[slot]] = found.get((ids[seq], SLOTS[slot]), b"") + row["body"].encode("latin-1")
        return found


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def old(request, store, proxy):
    return OldJournal(proxy, request.param)


def here(call):
    return WorkspaceRecord(call.checkpoint.cwd, [], [call.upstream], [])


def version_of(proxy):
    return run_on(proxy, "PRAGMA user_version", "SELECT version FROM journal_format")[0][0]


def missing(stored, typed):
    """The stored fields that the typed record does not have, or has with another value."""
    if isinstance(stored, dict) and not isinstance(typed, dict):
        names = {
            field: name for name, field in zip(typed.__struct_fields__, typed.__struct_encode_fields__, strict=True)
        }
        return [
            name for name, value in stored.items() if name not in names or missing(value, getattr(typed, names[name]))
        ]
    return stored != typed


async def test_every_call_event_and_payload_is_whole(old, journals):
    def check(tx):
        calls, logged = tx.calls.find(CallFilter())[::-1], tx.events_after(0, 10_000)
        for row, call in zip(old.rows["calls"], calls, strict=True):
            assert missing(jsontext.loads(row["record"]), call) == ([] if call.compensates else ["twin"])
            assert fold(each.event for each in tx.events_of(call.id)) == call
        for row, (seq, subject, event) in zip(old.rows["events"], logged, strict=True):
            assert (seq, subject, event.kind, event.at) == (row["seq"], row["subject"], row["kind"], row["at"])
            if isinstance(event, events.CallAccepted):
                assert missing(jsontext.loads(row["data"]), event.call) in ([], ["twin"])
            else:
                assert missing(jsontext.loads(row["data"]), event) == []
        envelopes = {each.id: each for each in tx.envelopes.subtree()}
        for row in old.rows["envelopes"]:
            assert missing(jsontext.loads(row["record"]), envelopes[row["id"]]) in ([], ["last_twin"])
        assert [worker.record.workspace for worker in tx.workers.all()] == [None]
        places = [(call.id, slot) for call in calls for slot in SLOTS]
        assert {place: body for place in places if (body := tx.calls.payload(*place))} == old.payloads()
        return {each.event.kind for each in logged}

    assert len(await (await journals.open()).read(check)) >= 30


async def test_seals_and_the_receipt_chain_still_verify(old, journals):
    def check(tx):
        for call in tx.calls.find(CallFilter()):
            assert call.seal == call.seal_with(tx.calls.payload(call.id, "request"), tx.key)
            if call.answered:
                assert call.answer_digest == jsontext.bytes_digest(tx.calls.payload(call.id, "answer"), tx.key)
        return tx.receipts.between(0, 10_000), tx.fact("receipts/keys"), tx.fact("receipts/place")

    receipts, keys, (_, *sealed) = await (await journals.open()).read(check)
    assert [row._asdict() for row in receipts] == old.rows["receipts"]
    tip = chain.Tip()
    for row in receipts:
        signed = chain.signed_bytes(row.payload.encode())
        load_pem_public_key(keys[row.key_id].encode()).verify(base64.b64decode(row.signature), signed)
        assert json.loads(row.payload)["prev"] == tip.digest
        tip = tip.after(row.payload.encode())
    assert (list(tip), tip.seq > 20) == (sealed, True)


async def test_twins_go_by_the_servers_name(old, journals):
    def check(tx):
        calls = [call for call in tx.calls.find(CallFilter()) if not call.compensates]
        for call in calls:
            assert call.twin == jsontext.digest([call.principal, call.server, call.tool, call.arguments_digest], tx.key)
            assert tx.calls.recent_twin(call.twin, call.created_at).twin == call.twin
        unknown = [call for call in calls if call.state == "unknown"]
        assert unknown
        assert [tx.calls.twins(call.twin) for call in unknown] == [[call] for call in unknown]
        assert tx.envelopes.chain(calls[0].envelope_path)[0].last_twin == calls[0].twin

    await (await journals.open()).read(check)


async def test_calls_go_on_and_no_event_number_is_given_again(old, journals, monkeypatch):
    monkeypatch.setattr(indexing, "MOST_BEHIND", 0)  # so that the upgrade indexes even these few

    def go_on(tx):
        assert segments.place(tx.sql).event == tx.latest_event()
        [running] = tx.calls.find(CallFilter(states=["running"]))
        assert running in tx.calls.tied_to(tx.workers.all()[0].id)
        assert tx.calls.last_write("bank")[0] in {row["call_id"] for row in old.rows["last_writes"]}
        [resent] = tx.calls.find(CallFilter(search="keyed/"))
        sendings = [each.seq for each in tx.events_of(resent.id) if isinstance(each.event, events.Sending)]
        assert (len(sendings), tx.calls.last_write("keyed")) == (2, (resent.id, sendings[0]))
        [held] = tx.calls.find(CallFilter(pause_reason="approval"))
        assert held in tx.calls.due([held.owner or "w_new"], [here(held)], held.due_at, 9)
        return answer_call(tx, running), send_call(tx)

    journal = await journals.open()
    answered, new = await journal.write(go_on)
    history = await journal.read(lambda tx: tx.events_of(answered.id))
    assert (history[-1].seq, fold(each.event for each in history)) == (old.highest_seq + 1, answered)
    assert await journal.read(lambda tx: tx.calls.find(CallFilter(), 1)) == [new]


def definitions(world):
    """Everything that the database says of its tables. The two formats wrote the shared ones with other comments."""
    if world.store:
        return [
            sorted(query(world.store, each))
            for each in (
                "SELECT table_name, ordinal_position, column_name, data_type, collation_name, is_nullable, "
                "column_default, is_identity FROM information_schema.columns WHERE table_schema = 'public'",
                "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
                "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint "
                "WHERE connamespace = 'public'::regnamespace",
                "SELECT relname, relkind FROM pg_class WHERE relnamespace = 'public'::regnamespace",
            )
        ]
    found = on_sqlite(world.home, "SELECT name, coalesce(sql, '') FROM sqlite_master WHERE name <> 'sqlite_sequence'")
    return {name: re.sub(r"--.*", "", text).split() for name, text in found}


async def test_an_upgraded_journal_has_the_schema_of_a_fresh_one(old, proxy, journals, request):
    await journals.open()
    fresh = type(proxy)(proxy.root)
    fresh.store = proxy.store and request.getfixturevalue("postgres").new_database()
    await (await Journals(fresh).open()).close()
    assert definitions(proxy) == definitions(fresh)


def stopping_halfway(how):
    return f"""
        from mcp_durable.journal import upgrade

        def copy_calls(*given, copy=upgrade._copy_calls):
            copied = copy(*given)
            print("halfway", flush=True)
            {how}
            return copied

        upgrade._copy_calls = copy_calls
    """


async def test_an_upgrade_that_is_killed_leaves_the_journal_as_it_was(old, proxy, journals):
    process, log = journals.spawn("pass", first=stopping_halfway("os.kill(os.getpid(), signal.SIGKILL)"))
    assert (process.wait(TIMEOUT), log.read_text()) == (-9, "halfway\n")
    assert (version_of(proxy), run_on(proxy, "SELECT count(*) FROM events")) == (
        old.version,
        [(len(old.rows["events"]),)],
    )
    journal = await journals.open()
    assert await journal.read(lambda tx: tx.calls.count(CallFilter())) == len(old.rows["calls"])


@pytest.mark.parametrize("old", [2], indirect=True)
async def test_others_wait_for_an_upgrade_longer_than_for_any_write(old, journals):
    process, log = journals.spawn("pass", first=stopping_halfway(f"time.sleep({LOCK_WAIT + 2})"))
    eventually(log.read_text)
    journal = await journals.open()
    assert await journal.read(lambda tx: tx.calls.count(CallFilter())) == len(old.rows["calls"])
    assert (process.wait(TIMEOUT), log.read_text()) == (0, "halfway\n")


@pytest.mark.parametrize("old", [2], indirect=True)
async def test_a_damaged_event_is_kept_and_a_damaged_call_stops_the_upgrade(old, proxy, journals):
    first = old.rows["calls"][0]
    run_on(proxy, "UPDATE events SET data = 'torn' WHERE kind = 'denied'")
    run_on(proxy, f"UPDATE calls SET record = replace(record, '\"server\"', '\"torn\"') WHERE seq = {first['seq']}")
    with pytest.raises(JournalError, match=first["id"]):
        await journals.open()
    assert version_of(proxy) == 2
    run_on(proxy, "UPDATE calls SET record = replace(record, '\"torn\"', '\"server\"')")
    logged = await (await journals.open()).read(lambda tx: tx.events_after(0, 10_000))
    unreadable = [each.seq for each in logged if isinstance(each.event, events.Unreadable)]
    assert unreadable == [row["seq"] for row in old.rows["events"] if row["kind"] == "denied"]


def test_the_commands_check_an_upgraded_journal_and_carry_its_chain_on(old, proxy):
    calls = proxy.calls()
    assert len(calls) == len(old.rows["calls"])
    for state in ("completed", "unknown"):
        assert proxy.cli("replay", next(call["id"] for call in calls if call["state"] == state))["verified"]
    proxy.cli("delegate", "--to", "newcomer", "--scope", "bank/*")
    export, keys = proxy.root / "receipts.jsonl", proxy.root / "keys.pem"
    export.write_text(proxy.run("receipts", "export").stdout)
    [(stored,)] = run_on(proxy, "SELECT value FROM facts WHERE name = 'receipts/keys'")
    keys.write_text("".join(json.loads(stored).values()))
    assert proxy.run("receipts", "verify", export, "--key", keys).returncode == 0
    assert len(export.read_text().splitlines()) > len(old.rows["receipts"]) + 1
