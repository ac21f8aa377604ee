"""Recording events and payloads: what it costs, what it refuses, and that everything comes back as it went in."""

import random
import time
from decimal import Decimal

import pytest

from mcp_durable.core import envelopes, events, jsontext
from mcp_durable.core.calls import Checkpoint, ClientInfo, OpenJob
from mcp_durable.core.fold import fold
from mcp_durable.core.states import PauseReason
from mcp_durable.journal import CallFilter, JournalError, Payload
from tests.journal.kit import answer_call, joined, new_call, run_on, send_call

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(5_000_000)


class Counting:
    def __init__(self, sql, statements):
        self.now, self._sql, self._statements = sql.now, sql, statements

    def __getattr__(self, name):
        if name not in ("run", "rows", "finds"):
            return getattr(self._sql, name)

        def counted(query, values=()):
            self._statements.append(query.split()[0])
            return getattr(self._sql, name)(query, values)

        return counted


async def test_a_write_costs_four_rows_and_eight_changes_and_two_lookups(proxy, journal):
    def counted(work):
        def count(tx):
            result = work(journal._begin(Counting(tx.sql, of_this_run := []), time.monotonic()))
            statements.extend(of_this_run)
            return result

        return journal.write(count)

    def admit(tx):
        [root] = envelopes.spend(tx.envelopes.chain("/e_root/"), "twin", 0)
        assert tx.calls.twins("twin", attendant="w_1") == []
        tx.envelopes.update(root)
        call = new_call(tx.now, owner="w_1", fence=1)
        step = events.CallAccepted(tx.now, call), joined(tx.now), events.CallSent(tx.now, "span", 2)
        return tx.record(call, *step, payload=Payload("request", b"{}"))

    def rows():
        tables = run_on(
            proxy,
            "SELECT name FROM sqlite_master WHERE type = 'table'",
            "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
        )
        return sum(run_on(proxy, f"SELECT count(*) FROM {table}")[0][0] for (table,) in tables)

    await journal.write(lambda tx: tx.envelopes.insert(envelopes.root("e_root", "ada", tx.now)))
    await journal.write(lambda tx: answer_call(tx, send_call(tx, twin="an earlier write")))
    before, statements, answer = rows(), [], Payload("answer", b'{"result":{}}')
    call = await counted(admit)
    call = await counted(lambda tx: tx.record_if_current(call, events.CallAnswered(tx.now, "d", 13), payload=answer))
    call = await counted(lambda tx: tx.record_if_current(call, events.RequestResponded(tx.now, "s", delivered=True)))
    assert rows() - before == 4
    assert statements == ["SELECT", "SELECT", "UPDATE", "INSERT", "INSERT", "INSERT", *["UPDATE", "INSERT"] * 2]
    assert await journal.read(lambda tx: (tx.calls.get(call.id), tx.calls.payload(call.id, "answer"))) == (
        call,
        answer.body,
    )


async def test_a_stale_copy_of_a_call_records_nothing(journal, journals):
    def late(tx):
        return tx.record_if_current(
            known, events.CallAnswered(tx.now, "d", 1), payload=Payload("answer", LARGE)
        ), tx.changed

    def look(tx):
        return tx.calls.get(known.id), len(tx.events_after(0, 100)), tx.calls.payload(known.id, "answer")

    known, other = await journal.write(send_call), await journals.open()
    moved_on = await other.write(lambda tx: tx.record(known, joined(tx.now), events.CallCancelled(tx.now, "ada")))
    assert await journal.write(late) == (None, {})
    with pytest.raises(JournalError):
        await journal.write(lambda tx: answer_call(tx, known))
    assert await journal.read(look) == (moved_on, 4, None)
    await other.write(lambda tx: tx.forget(known))
    assert await journal.write(late) == (None, {})
    assert await journal.read(look) == (None, 0, None)


async def test_events_can_be_taken_from_anywhere_in_a_step(proxy, journal):
    def fill(tx):
        call = send_call(tx)
        tx.append("e_root", events.EnvelopePaused(tx.now, 0))
        tx.record(call, joined(tx.now), events.CallAnswered(tx.now, "d", 1), events.RequestResponded(tx.now, "s"))
        tx.append("e_root", events.EnvelopeResumed(tx.now, 0))
        return call.id

    def check(tx):
        whole = tx.events_after(0, 100)
        assert ([each.seq for each in whole], tx.latest_event()) == ([1, 2, 3, 4, 5, 6, 7], 7)
        for after in range(9):
            for limit in range(1, 9):
                assert tx.events_after(after, limit) == whole[after : after + limit]
        assert tx.events_of("e_root") == [whole[2], whole[6]]

    call_id = await journal.write(fill)
    await journal.read(check)
    numbers = run_on(proxy, "SELECT subject, first_number FROM history ORDER BY last_seq")
    assert numbers == [(call_id, 1), ("e_root", 1), (call_id, 3), ("e_root", 2)]


@pytest.mark.parametrize("odd", [10**40, "\ud800\0", Decimal("0.10000000000000000000001"), Decimal("NaN"), 1e22, 2.0])
async def test_odd_values_are_kept_and_sealed_as_in_plain_json(journal, odd):
    client = ClientInfo("2025-11-25", {"odd": odd}, "naïve")
    checkpoint = Checkpoint(None, "entry", {"cost": 1.0}, "stdio", [], [], "/work", "trusted", client, "", 0)

    def park(tx):
        call = send_call(tx, checkpoint=checkpoint)
        job = OpenJob("job", {"id": odd}, tx.now + 1)
        return tx.record(
            call, events.CallParked(tx.now, pause_reason=PauseReason.JOB, reason="", expires_at=1e12, job=job)
        )

    call = await journal.write(park)
    stored, history = await journal.read(lambda tx: (tx.calls.get(call.id), tx.events_of(call.id)))
    for found in (stored, fold(each.event for each in history)):
        assert repr((found.job.ref, found.checkpoint.client.capabilities)) == repr(({"id": odd}, {"odd": odd}))
        assert jsontext.digest([found.checkpoint]) == jsontext.digest([jsontext.loads(jsontext.encode(checkpoint))])


async def test_an_event_that_cannot_be_read_leaves_the_others_readable(proxy, journal):
    call = await journal.write(lambda tx: answer_call(tx, send_call(tx)))
    run_on(proxy, 'UPDATE history SET events = replace(events, \'"span_id":"span"\', \'"span_id":5\')')
    run_on(proxy, "UPDATE history SET events = 'torn' WHERE last_seq = 3")
    accepted, sent, answered = await journal.read(lambda tx: tx.events_of(call.id))
    assert [each.event.kind for each in (accepted, sent, answered)] == ["accepted", "unreadable", "unreadable"]
    assert (sent.seq, sent.event.at, answered.seq) == (2, call.created_at, 3)
    assert "span_id" in sent.event.problem


async def test_a_record_that_cannot_be_read_is_named(proxy, journal):
    call = await journal.write(send_call)
    run_on(proxy, "UPDATE calls SET record = replace(record, '\"running\"', '\"flying\"')")
    with pytest.raises(JournalError, match=call.id) as failed:
        await journal.read(lambda tx: tx.calls.find(CallFilter()))
    assert failed.value.code == "journal_corrupt"


@pytest.mark.parametrize("first", [b"", b"small", LARGE], ids=len)
@pytest.mark.parametrize("second", [b"other", LARGE[::-1][: 2**20]], ids=len)
async def test_a_payload_replaces_what_its_slot_held_and_comes_back_byte_for_byte(journal, first, second):
    def held(tx, call, slot):
        body = tx.calls.payload(call.id, slot)
        assert tx.calls.payload_size(call.id, slot) == (None if body is None else len(body))
        return body

    def check(tx):
        call = send_call(tx, payload=Payload("request", first))
        tx.calls.put_payload(call.id, "answer", second)
        call = answer_call(tx, call, Payload("answer", first))
        assert [held(tx, call, slot) for slot in ("request", "answer", "input")] == [first, first, None]
        call = tx.record(call, joined(tx.now), payload=Payload("answer", second))
        tx.calls.put_payload(call.id, "request", second)
        for body in (first, second):
            call = tx.record(call, joined(tx.now), payload=Payload("input", body))
        assert [held(tx, call, slot) for slot in ("request", "answer", "input")] == [second] * 3
        tx.calls.drop_payloads(call.id, ["input"])
        assert [held(tx, call, slot) for slot in ("request", "answer", "input")] == [second, second, None]

    await journal.write(check)


@pytest.mark.parametrize("size", [700, 1500, 30_000, 300_000])
async def test_dropped_payloads_are_gone_from_the_file_and_their_room_is_used_again(proxy, journals, size):
    count = min(300, 3_000_000 // size)
    body = b"a secret. " * (size // 10)

    def fill(tx):
        calls = [send_call(tx, payload=Payload("request", body)) for _ in range(count)]
        return [answer_call(tx, call, Payload("answer", body)).id for call in calls]

    journal = await journals.open()
    ids = await journal.write(fill)
    await journal.write(lambda tx: [tx.calls.drop_payloads(each) for each in ids])
    await journals.close()
    assert b"a secret" not in b"".join(path.read_bytes() for path in proxy.home.glob("journal.db*"))
    [(free,)] = run_on(proxy, "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")
    assert free > 0.6 * 2 * count * size


async def test_a_calls_events_and_payloads_go_with_it_and_leave_the_others(proxy, journal):
    def fill(tx):
        calls = [send_call(tx, payload=Payload("request", b"small")) for _ in range(3)]
        for call in calls:
            tx.calls.put_payload(answer_call(tx, call).id, "input", call.id.encode())
        return [call.id for call in calls]

    first, *others = await journal.write(fill)
    assert await journal.write(lambda tx: [tx.forget(tx.calls.get(each)) or tx.calls.get(each) for each in others]) == [
        None,
        None,
    ]
    assert len(await journal.read(lambda tx: tx.events_of(first))) == 3
    assert run_on(proxy, "SELECT DISTINCT subject FROM history") == [(first,)]
    assert run_on(proxy, "SELECT body FROM payloads") == [(first.encode(),)]
