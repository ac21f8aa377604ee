"""One write, from the queue to whoever hears of its commit."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from mcp_durable.core.calls import Call
from mcp_durable.journal.store import JournalError, Sql
from mcp_durable.journal.transaction import Tx

if TYPE_CHECKING:
    from mcp_durable.journal.journal import Journal

logger = logging.getLogger(__name__)

Work = Callable[[Tx], object]


class QueuedWrite(Struct):
    """A store's `Write`. `Journal.write` says what its options mean."""

    journal: "Journal"
    work: Work
    sync: bool
    owed: bool
    patient: bool
    outcome: asyncio.Future[Any]
    queued_at: float
    then: Callable[[Any], None] | None = None
    error: Exception | None = None
    result: object = None
    changed: Iterable[Call] = ()
    repaid: Sequence[Work] = ()
    repaying: Work | None = None

    def run(self, sql: Sql) -> None:
        tx = self.journal.writing(sql)
        self.repaid = self.journal.debts
        for debt in self.repaid:
            self.repaying = debt
            debt(tx)
        self.repaying = None
        self.result, self.changed = self.work(tx), tx.changed.values()

    def finish(self) -> None:
        if self.error is not None:
            self._fail(self.error)
            return
        journal = self.journal
        journal.fault = None
        if self.repaid:
            journal.debts = [debt for debt in journal.debts if debt not in self.repaid]
        if self.then:
            try:
                self.then(self.result)
            except Exception as error:
                self._fail(error)
        if not self.outcome.done():
            self.outcome.set_result(self.result)
        if journal.on_commit:
            journal.on_commit(self.changed)
        if journal.on_latency:
            journal.on_latency(time.monotonic() - self.queued_at, self.sync)

    def _fail(self, error: Exception) -> None:
        journal, outcome = self.journal, self.outcome
        if self.repaying and not isinstance(error, JournalError):
            # The fault is in that work, which would fail every write from now on.
            logger.error("A record that was owed cannot be written, and is dropped", exc_info=error)
            journal.debts = [debt for debt in journal.debts if debt is not self.repaying]
            error = JournalError("The journal was busy with an earlier record that failed.")
        if not outcome.done():
            outcome.set_exception(error)
        if isinstance(error, JournalError):
            journal.fault = error
            if self.owed:
                journal.debts = [*journal.debts, self.work]
            if not outcome.cancelled():
                outcome.exception()  # `fault` reports it, for the writes that nobody awaits
