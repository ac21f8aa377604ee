"""What becomes of the requests that wait for one workspace's calls: what each is told, and how it ends.

The gateway reports what it saw. This queues the step that records it, at once, and so ahead of any retry's admission.
What a report means is for `steps.deliver` to say.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TypeVar

import anyio
from msgspec.structs import replace

from mcp_durable.core import delivery, races
from mcp_durable.core.calls import Call
from mcp_durable.core.delivery import Ending, Report
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.sessions import URGENT_FOR
from mcp_durable.engine import ids, topics
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run import attempt
from mcp_durable.engine.run.waiters import ActiveCall, ActiveCalls, Waiter
from mcp_durable.engine.steps import deliver
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.wire.large import reading
from mcp_durable.wire.large.turns import in_turns

T = TypeVar("T")

_BETWEEN_LOOKS = 0.01


class Deliveries:
    def __init__(self, worker_id: str, journal: Journal, active_calls: ActiveCalls) -> None:
        self._worker_id = worker_id
        self._journal = journal
        self._active_calls = active_calls
        self._held_back: dict[Waiter, Report] = {}
        """Answers that were written, and do not count as delivered yet."""

    async def answer_of(self, call: Call, active: ActiveCall | None = None) -> JsonObject | None:
        """The upstream's answer, if it gave one and that is still to be had."""
        if not call.answered:
            return None
        if active and active.answer and active.answer.digest == call.answer_digest:
            return active.answer.message
        if body := await self._journal.read(lambda tx: tx.calls.payload(call.id, "answer")):
            return dict(await in_turns(reading.loads(body)))
        return self._active_calls.unstored.get(call.id)

    def will_tell(self, waiter: Waiter, call: Call, *, as_our_error: bool) -> None:
        """The waiter's response says how this ended call came out. That counts only once it is written."""
        waiter.call_id = call.id  # a task's poll is never seated
        waiter.tells_outcome = delivery.tells(call, as_our_error=as_our_error)

    async def hand_off(self, waiter: Waiter) -> None:
        """Commit the promise that a call goes on, before it is made. A slow journal does not hold it up for long."""
        if waiter.report is None:
            with anyio.move_on_after(1), suppress(JournalError):
                await self._note_departure(waiter, partial(deliver.handed_off, request=waiter, at=time.time()))

    def report(self, waiter: Waiter, report: Report) -> None:
        """How a request ended, by its transport's word."""
        if waiter.report:
            return
        if report.ending is Ending.WRITTEN:
            reach(CrashPoint.AFTER_RESPONSE)
            waiter.report = report
            self._note_written(waiter, report)
        else:
            reach(CrashPoint.BEFORE_DEPARTURE)
            waiter.report = report
            unanswered = partial(deliver.unanswered, request=waiter)
            recorded = self._note_departure(waiter, unanswered, sync=report.ending is Ending.CANCELLED)
            if active := waiter.active:
                active.wake()
                if delivery.cancels(report, active.call) and not active.is_awaited(self._worker_id):
                    active.cancel_unless(recorded, report.reason)

    def hold_back(self, waiter: Waiter, report: Report, waited: float) -> bool:
        """In place of `report`, for an answer to a client whose cancels may come by way of another replica.

        One that says it has timed out may be on its way, and its retry must not find the answer delivered. So the
        request stays seated for a moment, and a twin waits for it. If this is true, `release_soon` must follow.
        """
        call = waiter.active.call if waiter.active else None
        if waiter.report or not (
            call and waiter.tells_outcome and races.may_cross_a_cancel(call, waiter.joining, waited)
        ):
            return False
        waiter.report = self._held_back[waiter] = report
        return True

    async def release_soon(self, waiter: Waiter) -> None:
        tree = waiter.caller.chain[0].id
        try:
            await anyio.sleep(races.OVERTAKING)
            with anyio.move_on_after(URGENT_FOR), suppress(JournalError):
                while await self._journal.look_up(lambda tx: tx.sessions.has_urgent_letters(tree)):
                    await anyio.sleep(_BETWEEN_LOOKS)
        finally:
            if report := self._held_back.pop(waiter, None):
                self._note_written(waiter, report)

    def step_away(self, waiter: Waiter, report: Report) -> None:
        """Its caller has left, but it stays beside its call, since that caller may `come_back`."""
        if waiter.report is None:
            waiter.report = report
            self._note_departure(waiter, partial(deliver.unanswered, request=copy(waiter)))

    def come_back(self, waiter: Waiter) -> None:
        waiter.report = None
        self._journal.write(
            partial(deliver.came_back, request=waiter, span_id=ids.span_id()), locking=waiter.caller.tree, owed=True
        )

    async def note_poll(self, call: Call) -> None:
        """A client that polls a running call still wants it. Its worker is told so now and then."""
        every = attempt.UNATTENDED_DEADLINE / 6
        if call.running_since and not call.requests and time.time() - call.running_since > every:
            with suppress(JournalError):
                if await self._journal.read(partial(deliver.is_quiet, call_id=call.id, seconds=every)):
                    await self._journal.write(partial(deliver.polled, call_id=call.id), locking=call)

    def take_back(self, caller: Caller, call_id: str, why: str) -> None:
        """An answer that was written has turned out not to be read."""
        for waiter in [each for each in self._held_back if each.call_id == call_id]:
            self._note_written(waiter, replace(self._held_back.pop(waiter), late=True))
        step = partial(deliver.taken_back, call_id=call_id, why=why)
        self._journal.write(step, locking=caller.tree, owed=True, topic=topics.TAKEN_BACK)

    def interrupt(self, connection_id: str, caller: Caller, report: Report) -> None:
        """After Ctrl-C: cancel what a connection had left under way before."""
        step = partial(deliver.interrupted, worker_id=self._worker_id, connection_id=connection_id)
        recorded = self._journal.write(
            partial(step, caller=caller, report=report), locking=caller.tree, sync=True, owed=True
        )
        for active in self._active_calls.by_id.values():
            left = active.call.departure
            if left and left.connection == connection_id and delivery.yields_to_interrupt(active.call):
                active.cancel_unless(recorded, report.reason)

    def unseat(self, waiter: Waiter, error_type: str | None) -> None:
        """It waits for its call no longer, and has been told nothing of it."""
        waiter.tells_outcome = False
        self._note_written(waiter, Report(Ending.WRITTEN, time.time(), error_type=error_type))

    def _note_written(self, waiter: Waiter, report: Report) -> None:
        if waiter.call_id:
            known = waiter.active.call if waiter.active else None
            told = waiter.tells_outcome and not (report.late or waiter.given_up)
            step = partial(deliver.written, request=waiter, report=report, known=known, told=told)
            topic = topics.departures(known) if known and not told else None
            self._journal.write(step, locking=known or waiter.caller.tree, owed=True, patient=True, topic=topic)

    def _note_departure(self, waiter: Waiter, step: Callable[[Tx], T], *, sync: bool = False) -> asyncio.Future[T]:
        topic = topics.departures(waiter.active.call) if waiter.active else None
        return self._journal.write(step, locking=waiter.caller.tree, sync=sync, owed=True, topic=topic)
