"""Opening journals inside a test and in processes beside it."""

import asyncio
import contextlib
import json
import sqlite3
import sys
import textwrap

from mcp_durable.catalog.settings import Settings
from mcp_durable.core.calls import Call
from mcp_durable.core.events import Event, event
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Kind
from mcp_durable.engine import ids
from mcp_durable.journal import Journal
from mcp_durable.journal.postgres.schema import LOCK_CLASS
from tests.support.postgres import query
from tests.support.waiting import TIMEOUT

CUT_ALL = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'mcp-durable'"
TAKE_LOCK = f"SELECT pg_advisory_lock({LOCK_CLASS}, 'public'::regnamespace::oid::int)"

_PROGRAM = """
import asyncio, os, pathlib, signal, sys, time
from mcp_durable.catalog.settings import Settings
from mcp_durable.journal import Journal

async def main():
    journal = await Journal.open(pathlib.Path({home!r}), Settings(store={url!r}))
{body}
    await journal.close()

asyncio.run(main())
"""


class Journals:
    """Handles on the journal of one `Proxy`. Each stands for a process of its own."""

    def __init__(self, proxy):
        self.proxy = proxy
        self._open = []

    async def open(self, url=None):
        self._open.append(journal := await Journal.open(self.proxy.home, Settings(store=url or self.proxy.store)))
        return journal

    async def close(self):
        while self._open:
            await self._open.pop().close()

    def spawn(self, body, under=()):
        """Run `body` in a new process, with `journal` open. Returns the process and the file of its output."""
        body = textwrap.indent(textwrap.dedent(body), "    ")
        program = _PROGRAM.format(home=str(self.proxy.home), url=self.proxy.store, body=body)
        return self.proxy.spawn([*under, sys.executable, "-c", program])


def on_sqlite(home, statement):
    with contextlib.closing(sqlite3.connect(home / "journal.db", isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def put(name, value=True):
    return lambda tx: tx.set_fact(f"test/{name}", value)


def count_up(tx):
    tx.set_fact("test/count", count := (tx.fact("test/count") or 0) + 1)
    return count


async def facts(journal):
    return await journal.read(lambda tx: tx.facts_under("test"))


async def soon(check):
    """Wait until an async check is true."""
    async with asyncio.timeout(TIMEOUT):
        while not await check():
            await asyncio.sleep(0.05)


async def quiet(journal):
    """Use up the change notices so far."""
    assert await journal.changed(TIMEOUT)
    while await journal.changed(0.3):
        pass


def run_on(proxy, on_file, on_server=None):
    """A statement on whichever store the test has, from outside."""
    return query(proxy.store, on_server or on_file) if proxy.store else on_sqlite(proxy.home, on_file)


def send_call(tx, *, tool="charge", path="/e_root/", **fields):
    """Record a write that is running on worker `w_1`."""
    call = Call(
        id=ids.new_id("c"),
        principal="ada",
        envelope_path=path,
        server="bank",
        upstream="u_bank",
        tool=tool,
        effect_class=EffectClass.WRITE,
        twin="twin",
        arguments_digest="digest",
        checkpoint={"rule": {}, "transport": "stdio"},
        trace={"trace_id": ids.trace_id(), "span_id": ids.span_id()},
        created_at=tx.now,
        **{"owner": "w_1", "fence": 1, **fields},
    )
    sent = event(Kind.SENT, tx.now, span_id=ids.span_id(), bytes=10)
    return tx.record(call, Event(Kind.ACCEPTED, tx.now, call.stored()), sent)


def answer_call(tx, call):
    return tx.record(call, event(Kind.ANSWERED, tx.now, digest="answer", bytes=2**33))


def printed(log):
    with contextlib.suppress(ValueError):
        return json.loads(log.read_text())
    raise AssertionError(log.read_text())
