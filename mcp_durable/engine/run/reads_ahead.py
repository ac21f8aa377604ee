"""Reads that are sent ahead of their checkpoints, and recorded while their upstreams work.

The checkpoint is queued before the read is sent, so every later step finds the call. It waits a moment for the answer,
to share one commit with it. The answer waits for that commit, unless the journal is stalled, as by a slow disk.
"""

import asyncio
import time
from collections.abc import Callable, Hashable
from functools import partial

from mcp_durable.core import notices
from mcp_durable.core.fold import apply
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.waiters import ActiveCall
from mcp_durable.engine.steps import record_read
from mcp_durable.engine.steps.record_outcome import Answer
from mcp_durable.journal import Journal, JournalError, NewCall, Payload, Tx

Step = Callable[[Tx], None]

_SMALL_ANSWER = 2**16
_MOST_UNRECORDED = 32 * 2**20
_BESIDE_PAYLOADS = 2**13
"""About how much memory a call takes while it waits to be recorded."""


class Unrecorded:
    """The memory of one workspace's reads that were answered before they were recorded. Past its limit, they wait."""

    def __init__(self) -> None:
        self.bytes = 0

    def has_room_for(self, size: int) -> bool:
        return self.bytes + size <= _MOST_UNRECORDED


class ReadAhead:
    def __init__(
        self,
        read: NewCall,
        active: ActiveCall,
        topic: Hashable,
        journal: Journal,
        presence: Presence,
        unrecorded: Unrecorded,
    ) -> None:
        self._read = read
        self._active = active
        self._journal = journal
        self._presence = presence
        self._unrecorded = unrecorded
        self._begun = False
        self._held_bytes = 0
        self._checkpoint = journal.write(self._record_checkpoint, owed=True, patient=True, topic=topic)

    def _record_checkpoint(self, tx: Tx) -> None:
        if self._begun and tx.calls.exists(self._read.call.id):
            return
        self._begun = True
        self._presence.enrol_if_new(tx)
        record_read.record(tx, self._read)

    async def record(self, outcome: Step, smaller: Step | None) -> None:
        """As `Journal.write` would. Raises `JournalError`."""
        journal, recorded = self._journal, self._queue(outcome, smaller)
        if journal.stalled:
            self._answer_meanwhile()
        journal.stall_listeners.add(self._answer_meanwhile)
        try:
            await recorded
        except JournalError as error:
            if self._checkpoint.exception():  # it was queued first, so it has ended
                self._active.notice = notices.unrecorded_read(error.message)
            raise
        finally:
            journal.stall_listeners.remove(self._answer_meanwhile)
            self._unrecorded.bytes -= self._held_bytes

    def _queue(self, outcome: Step, smaller: Step | None) -> asyncio.Future[None]:
        if (answer := self._active.answer) and self._can_share_checkpoint(answer):
            self._read.add(answer.event(time.time()), payload=Payload("answer", answer.body))
            self._journal.hurry()
            return self._checkpoint
        otherwise = smaller and partial(self._after_checkpoint, smaller)
        return self._journal.write(partial(self._after_checkpoint, outcome), owed=True, otherwise=otherwise)

    def _can_share_checkpoint(self, answer: Answer) -> bool:
        still_queued = not (self._begun or self._checkpoint.done())
        return still_queued and len(answer.body) <= _SMALL_ANSWER and self._read.call.rule.record != "digests"

    def _after_checkpoint(self, step: Step, tx: Tx) -> None:
        """Had the checkpoint been dropped, the step alone would succeed, and never end the call."""
        self._record_checkpoint(tx)
        step(tx)

    def _answer_meanwhile(self) -> None:
        active, answer = self._active, self._active.answer
        if answer is None or active.provisional or not active.call.open:
            return
        size = _BESIDE_PAYLOADS + active.call.bytes_sent + len(answer.body) - self._held_bytes
        if self._unrecorded.has_room_for(size):
            self._held_bytes += size
            self._unrecorded.bytes += size
            active.provisional = apply(active.call, answer.event(time.time()))
            active.wake()
