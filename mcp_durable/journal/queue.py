"""The writes that wait for a commit, and who hears of it afterwards.

The queue belongs to the event loop. A store takes a batch from its front, commits it, and hands it back. Writes run
in the order in which they were queued, and no batch of them begins while earlier work is owed. PostgreSQL first
moves them into lanes, by what they lock, and then the same holds within each lane.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import takewhile
from typing import Any

from msgspec import Struct

from mcp_durable.core.calls import Call
from mcp_durable.journal.debts import Debt, Repayment, Work, repay
from mcp_durable.journal.locks import Locking
from mcp_durable.journal.news import Concern
from mcp_durable.journal.store import JournalError, Sql
from mcp_durable.journal.transaction import Tx

logger = logging.getLogger(__name__)

_NOBODY = Concern()


class Commit(Struct, frozen=True, gc=False):
    """One of this process's writes, once it is committed."""

    calls: Collection[Call]
    """Those that it changed, as they now stand."""
    seconds: float
    """How long it took, from being queued."""
    synced: bool
    concern: Concern


class Write(Struct, eq=False):
    """`Journal.write` says what its options mean."""

    work: Work
    begin: Callable[[Sql, float], Tx]
    """It is also given `queued_at`."""
    sync: bool
    queued_at: float
    """On the monotonic clock."""
    outcome: asyncio.Future[Any] | None = None
    """A step of a repayment has none."""
    debt: Debt | None = None
    """What is owed if it fails."""
    then: Callable[[Any], None] | None = None
    topic: Hashable = None
    bulky: bool = False
    locking: Locking = None
    patient: bool = False
    alone: bool = False
    """It shares its commit with no other."""
    error: Exception | None = None
    """Set by the store: why the work, or its commit, failed."""
    result: object = None
    changed: Collection[Call] = ()
    concern: Concern = _NOBODY

    def run(self, sql: Sql) -> None:
        """It may run on another thread, and again if it was not committed."""
        tx = self.begin(sql, self.queued_at)
        self.result = self.work(tx)
        self.changed, self.concern = tx.changed.values(), tx.concern


class Lane:
    """Writes that keep their order."""

    def __init__(self, queue: "WriteQueue", name: str | None) -> None:
        self.name = name
        """What they lock."""
        self.waiting: list[Write] = []
        self.debts: list[Debt] = []
        self._queue = queue
        self._repayment: Repayment | None = None

    def next_batch(self, most: int) -> list[Write]:
        """The front of the lane, which must not be empty. The writes stay there until they are finished."""
        first = self.waiting[0]
        if self.debts and self._repayment is None:
            self._repayment = repay(self.debts)
            self._put_first(next(self._repayment), first)
        if self.waiting[0].alone:
            return self.waiting[:1]
        return self.waiting[:most]

    def overdue(self, seconds: float) -> list[Write]:
        """The front of the lane, as far as it has waited that long."""
        moment = time.monotonic() - seconds
        return list(takewhile(lambda write: write.queued_at < moment, self.waiting))

    def split(self, batch: Sequence[Write]) -> bool:
        """A commit failed, perhaps for one write's fault. Whether each is now to be tried alone."""
        for write in batch:
            write.alone = True
        return len(batch) > 1

    def finish(self, writes: Sequence[Write]) -> None:
        """Take these from the front of the lane: each was committed, or has its `error`."""
        del self.waiting[: len(writes)]
        topics = self._queue.topics
        for write in writes:
            if topics.get(write.topic) is write:
                del topics[write.topic]
            if write.outcome is None:
                self._finish_step(write, writes)
            elif write.error is None:
                self._succeed(write, write.outcome)
            else:
                self._fail(write, write.outcome, write.error)

    def _succeed(self, write: Write, outcome: asyncio.Future[Any]) -> None:
        self._queue.fault, self._queue.verified = None, True
        try:
            if write.then:
                write.then(write.result)
        except Exception as error:
            _reject(outcome, error)
        self._tell_listeners(write)  # ahead of the writer, since a client may be waiting on one of them
        if not outcome.done():
            outcome.set_result(write.result)

    def _fail(self, write: Write, outcome: asyncio.Future[Any], error: Exception) -> None:
        if isinstance(error, JournalError):
            self._queue.fault = error
        if write.debt and (isinstance(error, JournalError) or write.debt.otherwise):
            self.debts.append(write.debt)
        if self._queue.fault or self.debts:
            for listener in self._queue.fault_listeners:
                listener()
        _reject(outcome, error)

    def _tell_listeners(self, write: Write) -> None:
        commit = Commit(write.changed, time.monotonic() - write.queued_at, write.sync, write.concern)
        for listener in self._queue.listeners:
            try:
                listener(commit)
            except Exception:  # the others must still hear of it
                logger.exception("Reporting a commit failed unexpectedly")

    def _put_first(self, work: Work, waiter: Write) -> None:
        """A step of a repayment has only as much time as the write that waits for it."""
        self.waiting.insert(0, Write(work, waiter.begin, True, waiter.queued_at, locking=self.name, alone=True))

    def _finish_step(self, step: Write, finished_with: Sequence[Write]) -> None:
        assert self._repayment
        try:
            self._put_first(self._repayment.send(step.error), step)
        except StopIteration:
            self._repayment = None
        except Exception as outage:
            self._repayment = None
            if self.waiting and len(finished_with) == 1:  # the write that waits for it has yet to fail
                self.waiting[0].error = outage
                self.finish(self.waiting[:1])
        if step.error is None:
            self._tell_listeners(step)


class WriteQueue(Lane):
    """Every write begins here. It is itself the lane of those that lock the whole journal."""

    def __init__(self) -> None:
        super().__init__(self, None)
        self.lanes: dict[str, Lane] = {}
        """The others, for as long as they have writes or debts."""
        self.listeners: list[Callable[[Commit], None]] = []
        self.fault_listeners: list[Callable[[], None]] = []
        self.fault: JournalError | None = None
        self.verified = False
        """The journal was held against its witness in a write that was committed, and cannot have changed since."""
        self.topics: dict[Hashable, Write] = {}
        """The last of the waiting writes on each topic."""
        self.connections = 0
        """How many clients share the event loop."""
        self.stalled = False
        """A slow disk or another process has held the queue up, and it has not been empty since."""
        self.stall_listeners: set[Callable[[], None]] = set()

    def add(self, write: Write) -> None:
        self.waiting.append(write)
        if write.topic is not None:
            self.topics[write.topic] = write

    def stall(self) -> None:
        self.stalled = True
        for listener in self.stall_listeners:
            listener()


def _reject(outcome: asyncio.Future[Any], error: Exception) -> None:
    if outcome.done():
        return
    if isinstance(error, StopIteration):  # a future refuses it
        error = RuntimeError("the work raised StopIteration")
    outcome.set_exception(error)
    if isinstance(error, JournalError):
        outcome.exception()  # `fault` reports it, for the writes that nobody awaits
