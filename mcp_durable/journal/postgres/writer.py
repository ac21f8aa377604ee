"""One try at committing a batch to PostgreSQL. It blocks, so it runs on the store's writer thread."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.errors import LockNotAvailable

from mcp_durable.journal.batch import run_each
from mcp_durable.journal.postgres.address import APPLICATION, Address, is_outage
from mcp_durable.journal.postgres.leases import Leases
from mcp_durable.journal.postgres.notifications import channel, notice_of
from mcp_durable.journal.postgres.pipeline import Link
from mcp_durable.journal.postgres.schema import ALWAYS_SYNC, LOCK_CLASS
from mcp_durable.journal.queue import Write
from mcp_durable.journal.store import LOCK_WAIT, Row

STALL = LOCK_WAIT / 2
"""A process that holds the lock and is silent this long is cut off, in time for those that wait behind it."""

_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{STALL}s",
    "lock_timeout": "1s",
    "statement_timeout": f"{LOCK_WAIT - 0.5}s",
}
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
_FORGET = "DELETE FROM journal_writers WHERE at < now() - interval '30 days'"
_CHANGES_NOTHING = ("SELECT", "WITH", "SAVEPOINT", "RELEASE", "ROLLBACK")


def _one_writes_fault(error: psycopg.Error) -> bool:
    """No row, bad data, a constraint, a bad query or a limit passed, as opposed to trouble with the database."""
    return (error.sqlstate or "").startswith(("02", "21", "22", "23", "42", "54"))


class _Abandoned(Exception):
    """The transaction cannot go on. Its `failure` says why."""


class _Transaction:
    """Round trips are made under the lock, so `run` and `finds` travel with the next one.

    By then an error is nobody's in particular. So the batch is run again, `careful`, with a trip for each statement.
    """

    locked = None

    def __init__(self, link: Link, now: float, *, careful: bool) -> None:
        self.now = now
        self.wrote = False
        self.failure: psycopg.Error | None = None
        self._link = link
        self._careful = careful

    def run(self, query: str, values: Sequence[Any] = (), /) -> None:
        if self._careful:
            self.rows(query, values)
        else:
            self._note(query)
            self._link.queue(query, values)

    def rows(self, query: str, values: Sequence[Any] = (), /) -> list[Row]:
        if self.failure is None:
            self._note(query)
            try:
                return self._link.ask(query, values)
            except psycopg.Error as error:
                if self._careful and _one_writes_fault(error):
                    raise
                self.failure = error
        raise _Abandoned

    def finds(self, query: str, values: Sequence[Any] = (), /) -> bool:
        if self._careful:
            self.rows(query, values)
            return self._link.rows_found > 0
        self._note(query)
        self._link.queue(query, values, must_find=True)
        return True

    def _note(self, query: str) -> None:
        self.wrote = self.wrote or not query.lstrip().startswith(_CHANGES_NOTHING)


class Writer:
    def __init__(self, address: Address, leases: Leases) -> None:
        self.id = secrets.token_hex(12)
        self.in_doubt = False
        """The latest batch's COMMIT was sent and not answered. The next try must be for that same batch."""
        self._address = address
        self._leases = leases
        self._link: Link | None = None
        self._number = 0

    def _connect(self) -> Link:
        self._link = Link(self._address.connect(), self._address, _SETTINGS)
        self._link.ask(ALWAYS_SYNC)
        return self._link

    def commit(self, batch: Sequence[Write]) -> None:
        """Leaves each write with its result or its own error. Raises what befell them all."""
        try:
            link = self._link or self._connect()
            try:
                self._transact(link, batch, careful=False)
            except LockNotAvailable:
                link.roll_back()
                link.ask(_EVICT, (link.schema,))
                raise
            except psycopg.Error as error:
                if not _one_writes_fault(error):
                    raise
                link.roll_back()
                self._transact(link, batch, careful=True)
        except LockNotAvailable:
            raise
        except BaseException:
            self._disconnect()
            raise

    def _transact(self, link: Link, batch: Sequence[Write], *, careful: bool) -> None:
        link.queue("BEGIN ISOLATION LEVEL READ COMMITTED")
        link.queue(f"SELECT pg_advisory_xact_lock({LOCK_CLASS}, ?)", (link.schema,))
        sql = _Transaction(link, self._leases.read_clock(link), careful=careful)
        if not (self.in_doubt and self._was_committed(link)):
            self.in_doubt = False
            self._number += 1
            with suppress(_Abandoned):
                run_each(batch, lambda: sql, fatal=_Abandoned)
            if sql.failure:
                raise sql.failure
        if self._number == 1:
            link.queue(_FORGET)
        link.queue(_MARK, (self.id, self._number))
        if sql.wrote:
            notice = notice_of(self.id, (write.concern for write in batch), by_worker=self._leases.renews)
            link.queue("SELECT pg_notify(?, ?)", (channel(link), notice))
        if link.unconfirmed:  # the server would commit, since finding no row is no error to it
            link.ask("SELECT 1")
        try:
            link.ask("COMMIT")
        except psycopg.Error as error:
            self.in_doubt = self.in_doubt or is_outage(error) or error.diag.severity_nonlocalized != "ERROR"
            raise
        self.in_doubt = False
        self._leases.committed_at = sql.now

    def _was_committed(self, link: Link) -> bool:
        """We hold the lock, so the earlier transaction is over.

        Its transaction id would be poor evidence: after a crash, PostgreSQL gives a lost one to someone else.
        """
        return link.ask("SELECT number FROM journal_writers WHERE id = ?", (self.id,)) == [(self._number,)]

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def close(self) -> None:
        if self._link:
            with suppress(psycopg.Error):
                self._link.queue("SET synchronous_commit = off")
                self._link.ask("DELETE FROM journal_writers WHERE id = ?", (self.id,), patience=0.5)
        self._disconnect()
