"""A journal of each earlier format opens whole. `tests/data/journal-N.json` holds rows that format N wrote."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from mcp_durable.core.events import fold
from mcp_durable.journal import CallFilter, migrations
from tests.journal.kit import answer_call, run_on
from tests.support.postgres import query

pytestmark = pytest.mark.anyio

ROWS = json.loads((Path(__file__).parents[1] / "data" / "journal-1.json").read_text())
PRUNED = 12
"""The highest number that an event had, before its call was pruned."""


@pytest.fixture
async def journal(store, proxy, journals, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "FORMAT_VERSION", 1)
        await journals.open()
        await journals.close()
    connection = psycopg.connect(proxy.store) if proxy.store else sqlite3.connect(proxy.home / "journal.db")
    with closing(connection):
        for table, rows in ROWS.items():
            for row in rows:
                marks = ", ".join(["%s" if proxy.store else "?"] * len(row))
                values = [value.encode() if name == "body" else value for name, value in row.items()]
                connection.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", values)
        connection.commit()
    run_on(proxy, f"UPDATE sqlite_sequence SET seq = {PRUNED}", f"SELECT setval('events_seq_seq', {PRUNED})")
    if proxy.store:
        query(proxy.store, "SELECT setval('calls_seq_seq', 4)")
    return await journals.open()


async def test_every_event_and_payload_is_where_it_was(journal):
    def look(tx):
        for subject in {row["subject"] for row in ROWS["events"]}:
            found = [(each.seq, each.event.kind, each.event.data) for each in tx.events_of(subject)]
            rows = [row for row in ROWS["events"] if row["subject"] == subject]
            assert found == [(row["seq"], row["kind"], json.loads(row["data"])) for row in rows]
        calls = tx.calls.find(CallFilter())
        assert [fold(each.event for each in tx.events_of(call.id)) for call in calls] == calls
        slots = [(call.id, slot) for call in calls for slot in ("request", "answer", "input")]
        return [call.state for call in calls], {place: body for place in slots if (body := tx.calls.payload(*place))}

    states, payloads = await journal.read(look)
    assert states == ["unknown", "running", "completed"]
    assert payloads == {(row["call_id"], row["slot"]): row["body"].encode() for row in ROWS["payloads"]}


async def test_a_call_goes_on_and_no_event_number_is_given_again(journal):
    [running] = await journal.read(lambda tx: tx.calls.find(CallFilter(states=["running"])))
    answered = await journal.write(lambda tx: answer_call(tx, running))
    events = await journal.read(lambda tx: tx.events_of(running.id))
    assert [each.seq for each in events] == [4, 5, PRUNED + 1]
    assert fold(each.event for each in events) == answered
