"""Noticing that the clock has jumped, ahead of any write that would go by it. `core.clock` says what follows."""

import math
import time

from mcp_durable.core import clock, holds, jsontext
from mcp_durable.core.clock import LOOK_EVERY, TOLERANCE, Reading
from mcp_durable.core.events import CallPolled
from mcp_durable.core.states import PauseReason
from mcp_durable.journal import history
from mcp_durable.journal.news import Concern
from mcp_durable.journal.queue import Commit
from mcp_durable.journal.transaction import CLOCK, Tx
from mcp_durable.platform.uptime import since_boot


class Timekeeper:
    """One process's. It costs a write two subtractions, until the clock moves against the process's own."""

    def __init__(self) -> None:
        self._offset = math.inf
        self._looked_at = 0.0
        self._uncommitted: tuple[Concern, float, float] | None = None
        """The latest look, by the concern of its transaction."""

    def committed(self, commit: Commit) -> None:
        """Only now is a look sure to have left its trace."""
        if (look := self._uncommitted) and look[0] is commit.concern:
            _, self._offset, self._looked_at = look

    def check(self, tx: Tx, queued_at: float) -> None:
        moment = time.monotonic()
        if abs(tx.now - moment - self._offset) < TOLERANCE and abs(moment - self._looked_at) < LOOK_EVERY:
            return
        boot, uptime = since_boot()
        before = tx.clock
        after = clock.after(
            before, Reading(tx.now, boot, uptime, time.monotonic() - queued_at), history.highest(tx.sql)
        )
        if after.skew != before.skew:
            tx.lock_everything()
        if after is not before:
            tx.lock(CLOCK)
            tx.set_fact(CLOCK, jsontext.to_plain(after))
        if after.skew < before.skew:
            _bring_forward(tx, before.skew - after.skew)
        self._uncommitted = tx.concern, tx.now - moment, moment


def _bring_forward(tx: Tx, seconds: float) -> None:
    """Work that was due after a pause would now wait that much longer. A timer waits for the time that it names."""
    for call in tx.calls.due_after(tx.now):
        if call.due_at and call.pause_reason not in (*holds.WAITS_FOR_OTHERS, PauseReason.TIMER):
            tx.record(call, CallPolled(tx.now, max(call.due_at - seconds, tx.now), call.tries))
