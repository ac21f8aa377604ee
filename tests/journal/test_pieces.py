"""A large payload that is written, or deleted, over many transactions."""

import asyncio
import os

import pytest

from mcp_durable.journal import Payload, pieces
from tests.journal.kit import run_on
from tests.support.waiting import eventually

pytestmark = pytest.mark.anyio

OURS, THEIRS = (Payload("answer", os.urandom(700_000), digest) for digest in ("ours", "theirs"))


def rows(proxy):
    return [run_on(proxy, f"SELECT count(*) FROM {table}")[0][0] for table in ("payloads", "partial_payloads")]


def stored(journal):
    return journal.read(lambda tx: (tx.calls.payload("c_1", "answer"), tx.calls.payload_size("c_1", "answer")))


def put(journal, payload):
    return journal.write(lambda tx: tx.calls.put_payload("c_1", *payload))


async def test_pieces_are_nobodys_to_read_until_a_transaction_takes_them_over(proxy, journal):
    async with pieces.written_ahead(journal, "c_1", OURS):
        assert rows(proxy) == [3, 1]
        assert await stored(journal) == (None, None)
        await put(journal, OURS._replace(body=bytes(700_000)))  # other bytes, to show that none are written now
    assert await stored(journal) == (OURS.body, 700_000)
    assert rows(proxy) == [3, 0]


async def test_a_payload_is_written_whole_if_the_pieces_are_anothers_or_too_few(proxy, journal):
    async with pieces.written_ahead(journal, "c_1", OURS), pieces.written_ahead(journal, "c_1", THEIRS):
        await put(journal, THEIRS)
    async with pieces.written_ahead(journal, "c_1", OURS):  # nor does this spoil what the slot holds
        assert await stored(journal) == (THEIRS.body, 700_000)

    await journal.write(lambda tx: tx.calls.drop_payloads("c_1"))
    assert await journal.write(
        lambda tx: tx.calls.begin_partial("c_1", OURS, tx.now) and tx.calls.add_piece("c_1", OURS)
    )
    await put(journal, OURS)
    assert await stored(journal) == (OURS.body, 700_000)
    assert rows(proxy) == [3, 0]


async def test_pieces_that_nothing_takes_over_are_deleted(proxy, journal):
    async with pieces.written_ahead(journal, "c_1", OURS):
        pass
    await asyncio.to_thread(eventually, lambda: rows(proxy) == [0, 0])

    def crash(tx):
        for call_id, age in (("c_old", 4000), ("c_new", 0)):
            tx.calls.begin_partial(call_id, OURS, tx.now - age)
            tx.calls.add_piece(call_id, OURS)

    await journal.write(crash)
    await put(journal, OURS)
    await journal.write(lambda tx: tx.calls.abandon_payloads("c_1", tx.now))
    assert await stored(journal) == (None, None)
    await pieces.delete_abandoned(journal)
    assert run_on(proxy, "SELECT call_id FROM payloads") == [("c_new",)]
    assert rows(proxy) == [1, 1]
