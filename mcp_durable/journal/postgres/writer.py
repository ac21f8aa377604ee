"""One connection that writes, and one try at committing a batch on it.

The first round trip takes the locks and brings what the batch is likely to ask. The second takes its changes and the
commit. In between the work runs on the event loop, and only work that has another question moves to a thread.

Every transaction shares the journal's own lock, or has it alone if it needs the whole journal. Then it takes its
lane's, and then any others in the order of their names. So none waits for another that waits for it.
"""

import asyncio
import hashlib
import secrets
import sys
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import psycopg

from mcp_durable.core.calls import Call
from mcp_durable.journal.codec import storable
from mcp_durable.journal.locks import Locked, NeedsLock
from mcp_durable.journal.postgres import foresight
from mcp_durable.journal.postgres.address import APPLICATION, LOCK_CLASS, Address, is_outage
from mcp_durable.journal.postgres.leases import CLOCK, Leases
from mcp_durable.journal.postgres.notifications import Notices, channel
from mcp_durable.journal.postgres.pipeline import Link, Question
from mcp_durable.journal.postgres.schema import ALWAYS_SYNC
from mcp_durable.journal.queue import Write
from mcp_durable.journal.store import LOCK_WAIT, Row

STALL = LOCK_WAIT / 2
"""A process that holds a lock and is silent this long is cut off, in time for those that wait behind it."""

_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{STALL}s",
    "lock_timeout": "250ms",  # then the connection goes to another principal for a turn
    "statement_timeout": f"{LOCK_WAIT - 0.5}s",
}
_LOCK_EVERYTHING = f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, ?)"
_LOCK_LANE = f"SELECT pg_advisory_xact_lock_shared({LOCK_CLASS}, ?), pg_advisory_xact_lock(?::bigint)"
_CLOCK = f"SELECT {CLOCK}"
_CLOCK_AND_FORESIGHT = f"SELECT {CLOCK}, {foresight.COLUMNS}"
# The idle timeout does not cover a process that froze halfway through sending or receiving.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = {LOCK_CLASS} AND objid = ?::int::oid AND objsubid = 2
      AND datname = current_database() AND usename = session_user AND application_name = '{APPLICATION}'
      AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{STALL}s'
"""
_MARK = """
    INSERT INTO journal_writers VALUES (?, ?, now())
    ON CONFLICT (id) DO UPDATE SET number = excluded.number, at = excluded.at
"""
_FORGET = """
    DELETE FROM journal_writers
    WHERE id IN (SELECT id FROM journal_writers WHERE at < now() - interval '30 days' FOR UPDATE SKIP LOCKED)
"""
_CHANGES_NOTHING = ("SELECT", "WITH")


@lru_cache(maxsize=4096)
def lock_key(schema: int, name: str) -> int:
    digest = hashlib.blake2b(f"{schema}/{storable(name)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@dataclass
class Batch:
    """Writes of one lane, and what earlier tries at committing them have shown."""

    lane: str | None
    writes: Sequence[Write] = ()
    more_locks: set[str | None] = field(default_factory=set)
    in_doubt: tuple[str, int] | None = None
    """The writer and the number of a COMMIT that was sent and not answered. Only these same writes may be tried."""


class _MustAsk(BaseException):
    """Work on the event loop has a question for the database."""


class _Abandoned(BaseException):
    """A statement has failed, perhaps an earlier write's. The transaction cannot go on."""


class _Transaction:
    """Round trips are made under a lock, so `run` travels with the next one."""

    dialect: Literal["postgres"] = "postgres"

    def __init__(self, link: Link, now: float, locked: Locked | None) -> None:
        self.now = now
        self.locked = locked
        self.wrote = False
        self._link = link
        self._may_ask = False

    @property
    def horizon(self) -> int:
        if self.locked:
            raise NeedsLock(None)
        return sys.maxsize

    def run(self, query: str, values: Sequence[Any] = (), /) -> None:
        self.wrote = True
        self._link.queue(query, values)

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        if not self._may_ask:
            raise _MustAsk
        self.wrote = self.wrote or not query.lstrip().startswith(_CHANGES_NOTHING)
        try:
            return self._link.ask(query, values)
        except psycopg.Error as error:
            raise _Abandoned(error) from None

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        self.rows(query, values)
        return self._link.rows_found > 0

    def run_at_once(self, writes: Sequence[Write]) -> Sequence[Write]:
        """As far as they ask nothing. Returns the rest. Nothing is sent yet, so a write is undone by forgetting it."""
        for number, write in enumerate(writes):
            queued, locked = self._link.queued, self.locked and self.locked.copy()
            try:
                if self._succeeds(write):
                    continue
                rest = None
            except _MustAsk:
                rest = writes[number:]
            self._link.unqueue(queued)
            self.locked = locked
            if rest:
                return rest
        return ()

    def run_asking(self, writes: Sequence[Write]) -> None:
        """It blocks."""
        self._may_ask = True
        for write in writes:
            locked = self.locked and self.locked.copy()
            self._link.queue("SAVEPOINT one_write")
            try:
                if not self._succeeds(write):
                    self._link.queue("ROLLBACK TO one_write")
                    self.locked = locked
            except _Abandoned as abandoned:
                raise abandoned.args[0] from None
            self._link.queue("RELEASE one_write")

    def _succeeds(self, write: Write) -> bool:
        write.error = None
        try:
            write.run(self)
        except Exception as error:
            write.error = error
        return write.error is None


class Writer:
    def __init__(self, address: Address, leases: Leases, notices: Notices, threads: Executor) -> None:
        """It connects, and so blocks."""
        self._id = secrets.token_hex(12)
        self._number = 0
        self._leases = leases
        self._notices = notices
        self._threads = threads
        self._link = Link(address.connect(), address, _SETTINGS)
        self._link.queue(ALWAYS_SYNC)
        self._link.queue(_FORGET)
        try:
            self._link.ask("SELECT 1")
        except BaseException:
            self._link.close()
            raise

    async def commit(self, batch: Batch) -> None:
        """Leaves each write with its result or its own error. Raises what befell them all."""
        while True:
            try:
                return await self._transact(batch)
            except NeedsLock as needed:
                batch.more_locks.add(needed.name)
                self._link.unqueue(0)
                self._link.queue("ROLLBACK")

    async def _transact(self, batch: Batch) -> None:
        link = self._link
        sql = await self._begin(batch)
        if not (batch.in_doubt and await self._was_committed(*batch.in_doubt)):
            batch.in_doubt = None
            if rest := sql.run_at_once(batch.writes):
                await asyncio.get_running_loop().run_in_executor(self._threads, sql.run_asking, rest)
        # Even after a commit that went through: this one waits for the standby, which may lack that.
        self._number += 1
        link.queue(_MARK, (self._id, self._number))
        if sql.wrote and (notice := self._notices.of(write.concern for write in batch.writes)):
            link.queue("SELECT pg_notify(?, ?)", (channel(link), notice))
        try:
            await link.ask_soon("COMMIT")
        except psycopg.Error as error:
            if is_outage(error) or error.diag.severity_nonlocalized != "ERROR":
                batch.in_doubt = batch.in_doubt or (self._id, self._number)
            raise
        batch.in_doubt = None
        self._leases.committed_at = sql.now
        if sql.wrote:
            self._notices.committed()

    async def _begin(self, batch: Batch) -> _Transaction:
        link, lane = self._link, batch.lane
        link.queue("BEGIN ISOLATION LEVEL READ COMMITTED")
        if lane is None or None in batch.more_locks:
            link.queue("SET LOCAL lock_timeout = '1s'")  # every transaction under way must end within it
            link.queue(_LOCK_EVERYTHING, (link.schema,))
            [clock] = await link.ask_soon(_CLOCK)
            return _Transaction(link, self._leases.note_clock(clock), None)
        link.queue(_LOCK_LANE, (link.schema, lock_key(link.schema, lane)))
        others = sorted(name for name in batch.more_locks if name is not None)
        for name in others:
            link.queue("SELECT pg_advisory_xact_lock(?::bigint)", (lock_key(link.schema, name),))
        names = frozenset((lane, *others))
        if not (calls := [write.locking for write in batch.writes if isinstance(write.locking, Call)]):
            [clock] = await link.ask_soon(_CLOCK)
            return _Transaction(link, self._leases.note_clock(clock), Locked(names))
        foreseen = foresight.Foresight(lane, calls, self._notices.worker_id or "")
        [found] = await link.ask_soon(_CLOCK_AND_FORESIGHT, foreseen.values)
        return _Transaction(link, self._leases.note_clock(found[:3]), foreseen.locked(names, found[3:]))

    async def _was_committed(self, writer_id: str, number: int) -> bool:
        """We hold its locks, so the earlier transaction is over.

        Its transaction id would be poor evidence: after a crash, PostgreSQL gives a lost one to someone else.
        """
        return await self._link.ask_soon("SELECT number FROM journal_writers WHERE id = ?", (writer_id,)) == [(number,)]

    async def give_way(self) -> None:
        """After a lock was not to be had in time."""
        self._link.unqueue(0)
        self._link.queue("ROLLBACK")
        self._link.queue("SELECT pg_advisory_unlock_all()")  # the wait may have ended just as it got `numbering`'s
        await self._link.ask_soon(_EVICT, (self._link.schema,))

    async def ask_each(self, questions: Sequence[Question]) -> list[list[Row]]:
        return await self._link.ask_each(questions)

    async def notify(self, notice: str) -> None:
        await self._link.ask_soon("SELECT pg_notify(?, ?)", (channel(self._link), notice))

    def disconnect(self) -> None:
        """Its mark stays, since a commit of its may be in doubt."""
        self._link.close()

    def close(self) -> None:
        """It blocks."""
        with suppress(psycopg.Error):
            self._link.queue("SET synchronous_commit = off")
            self._link.ask("DELETE FROM journal_writers WHERE id = ?", (self._id,), patience=0.5)
        self.disconnect()
