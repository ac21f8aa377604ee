"""What a writer remembers between transactions is never believed once it may be untrue."""

import asyncio

import pytest
from msgspec.structs import replace

from mcp_durable.core import envelopes, gate
from mcp_durable.core.errors import Refusal
from mcp_durable.core.events import event
from mcp_durable.core.states import Kind, PauseReason
from mcp_durable.journal import JournalError
from tests.journal.kit import answer_call, run_on, send_call

pytestmark = pytest.mark.anyio


def begin(tx):
    """A call that a request waits for, and its envelope: the rows that are remembered."""
    tx.envelopes.insert(envelopes.root("e_root", "ada", tx.now))
    call = tx.record(send_call(tx), event(Kind.JOINED, tx.now, span_id="s", worker="w_1"))
    assert look(tx, call) == ("running", "active", False)
    return call


def change_everything(tx, call):
    answer_call(tx, tx.calls.get(call.id))
    tx.envelopes.update(replace(tx.envelopes.chain("/e_root/")[0], standing="paused"))
    unsent = event(Kind.UNSENT, tx.now, effect="none")
    tx.record(send_call(tx), unsent, gate.hold(PauseReason.BACKPRESSURE, tx.now, "it waits its turn"))


def look(tx, call):
    return tx.calls.get(call.id).state, tx.envelopes.chain("/e_root/")[0].standing, tx.calls.anyone_in_line()


@pytest.mark.parametrize("by_another", [False, True])
async def test_a_commit_is_seen_by_the_next_write(journal, journals, by_another):
    changer = await journals.open() if by_another else journal
    call = await journal.write(begin)
    await changer.write(lambda tx: change_everything(tx, call))
    assert await journal.write(lambda tx: look(tx, call)) == ("completed", "paused", True)
    await journal.write(send_call)
    numbers = [each.seq for each in await journal.read(lambda tx: tx.events_after(0, 100))]
    assert numbers == list(range(1, 11))


async def test_an_edit_from_outside_is_seen_by_the_next_write(proxy, journal):
    call = await journal.write(begin)
    run_on(proxy, "UPDATE envelopes SET record = replace(record, 'active', 'paused')")
    assert await journal.write(lambda tx: look(tx, call)) == ("running", "paused", False)


def refuse(tx):
    raise Refusal("no")


def spoil_the_batch(tx):
    tx.sql.rows("SELECT * FROM a_table_that_is_not_there")


@pytest.mark.parametrize("spoil", [refuse, spoil_the_batch])
async def test_what_was_undone_is_forgotten(journal, spoil):
    def spoiled(tx):
        change_everything(tx, call)
        spoil(tx)

    call = await journal.write(begin)
    writes = journal.write(spoiled), journal.write(lambda tx: look(tx, call))
    failure, beside_it = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(failure, Refusal | JournalError)
    assert isinstance(beside_it, JournalError) or beside_it == ("running", "active", False)
    assert await journal.write(lambda tx: look(tx, call)) == ("running", "active", False)


async def test_a_call_is_let_go_when_nobody_waits_for_it(journal):
    def remembered(tx):
        call = begin(tx)
        before = list(tx.sql.memo.calls)
        tx.record(call, event(Kind.LEFT, tx.now, span_id="s"))
        return before == [call.id], tx.sql.memo.calls

    assert await journal.write(remembered) == (True, {})
