"""Opening journals inside a test and in processes beside it."""

import asyncio
import contextlib
import json
import os
import sqlite3
import sys
import textwrap
import time

from mcp_durable.catalog.settings import Settings
from mcp_durable.core import events
from mcp_durable.core.calls import Call, Checkpoint, ClientInfo
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.tracing import TraceContext
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.journal import Journal
from tests.support.waiting import TIMEOUT

CUT_ALL = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'mcp-durable'"

_PROGRAM = """
import asyncio, os, pathlib, signal, sys, time
from mcp_durable.catalog.settings import Settings
from mcp_durable.journal import Journal

{first}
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

    def spawn(self, body, under=(), first=""):
        """Run `body` in a new process, with `journal` open, and `first` before that.

        Returns the process and the file of its output."""
        body = textwrap.indent(textwrap.dedent(body), "    ")
        program = _PROGRAM.format(
            home=str(self.proxy.home), url=self.proxy.store, body=body, first=textwrap.dedent(first)
        )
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


class Ear:
    """For `news.listen` or `news.follow`."""

    def __init__(self):
        self._heard = asyncio.Event()

    def __call__(self):
        self._heard.set()

    async def hears(self, within=TIMEOUT):
        """Whether there is news since the last that it heard."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self._heard.wait()
        heard = self._heard.is_set()
        self._heard.clear()
        return heard

    async def settle(self, journal):
        """Use up the news so far. On PostgreSQL, beginning to listen is the first."""
        assert not journal.leases or await self.hears()
        while await self.hears(0.2):
            pass


def run_on(proxy, on_file, on_server=None):
    """A statement on whichever store the test has, from outside."""
    if not proxy.store:
        return on_sqlite(proxy.home, on_file)
    from tests.support.postgres import query  # Windows has no such server

    return query(proxy.store, on_server or on_file)


def worker_record(pid=1):
    return WorkerRecord(pid, "host", "1.0", "stdio", 0.5, draining=False, connections=[], servers=[])


def new_call(now, *, cwd="/work", transport="stdio", rule=None, **fields):
    client = ClientInfo("2025-11-25", {}, "tests")
    usual = {
        "id": f"c_{int(time.time() * 1000):011x}{os.urandom(12).hex()}",
        "principal": "ada",
        "envelope_path": "/e_root/",
        "server": "bank",
        "upstream": "u_bank",
        "tool": "charge",
        "effect_class": EffectClass.WRITE,
        "twin": "twin",
        "arguments_digest": "digest",
        "checkpoint": Checkpoint("tool", "entry", rule or {}, transport, [], [], cwd, "trusted", client, "", 0),
        "trace": TraceContext(os.urandom(16).hex(), os.urandom(8).hex()),
        "created_at": now,
    }
    return Call(**{**usual, **fields})


def joined(now, span_id="s", worker="w_1"):
    request = {"method": "tools/call", "name": "bank__charge", "request_id": "1", "client": "tests"}
    link = {"revision": "2025-11-25", "transport": "pipe"}
    return events.RequestJoined(now, worker, "new", span_id, "trace", True, now, **request, **link, origin=True)


def send_call(tx, *, payload=None, **fields):
    """Record a write that is running on worker `w_1`."""
    call = new_call(tx.now, **{"owner": "w_1", "fence": 1, **fields})
    return tx.record(call, events.CallAccepted(tx.now, call), events.CallSent(tx.now, "span", 10), payload=payload)


def hold_call(tx, hold, **fields):
    """Record a call that is nobody's, and waits."""
    call = new_call(tx.now, **fields)
    return tx.record(call, events.CallAccepted(tx.now, call), hold)


def answer_call(tx, call, payload=None):
    return tx.record(call, events.CallAnswered(tx.now, "answer", 2**33), payload=payload)


def printed(log):
    with contextlib.suppress(ValueError):
        return json.loads(log.read_text())
    raise AssertionError(log.read_text())
