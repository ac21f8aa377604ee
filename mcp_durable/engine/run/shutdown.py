"""A workspace's way out: draining, stopping, and signing off.

One with no client stays only while it has something to do. It withdraws in the same transaction that finds
nothing, so whoever makes work due after that knows to start another.
"""

import asyncio
import logging
import time
from contextlib import ExitStack, suppress
from functools import partial

import anyio
from msgspec.structs import replace

from mcp_durable.core.calls import Call
from mcp_durable.core.holds import needs_worker
from mcp_durable.core.units import HOUR
from mcp_durable.core.workers import WorkerRecord
from mcp_durable.engine.run.firings import needs_to_stay
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.steps import recover
from mcp_durable.journal import REPLACED, Journal, JournalError, Tx
from mcp_durable.platform.processes import forget_servers

logger = logging.getLogger(__name__)

_MOST_LOOKED_AT = 2560
_STOP_IDLE_EVERY = 30.0
_LOOK_AGAIN = 0.5


class Shutdown:
    def __init__(self, journal: Journal, presence: Presence, active_calls: ActiveCalls, runner: Runner) -> None:
        self._journal = journal
        self._presence = presence
        self._active_calls = active_calls
        self._runner = runner
        self._keeps_schedules = False

    async def drain(self) -> None:
        """With no client left: return once nothing is in flight, and no waiting work needs this worker."""
        self._presence.draining = True
        self._wake_all()
        next_stop = 0.0
        while True:
            news = [self._active_calls.looked.wait(), self._runner.finished.wait()]
            pause = _STOP_IDLE_EVERY if self._runner.busy else await self._try_to_retire()
            if pause is None:
                break
            if time.monotonic() >= next_stop:
                await self._stop_idle_upstreams()
                next_stop = time.monotonic() + _STOP_IDLE_EVERY
            pause = min(pause, next_stop - time.monotonic())
            await asyncio.wait(news, timeout=pause, return_when=asyncio.FIRST_COMPLETED)
        await self.finish_in_flight()

    async def finish_in_flight(self) -> None:
        """Take on nothing more, and return when the steps under way are over."""
        self._presence.draining = True
        self._presence.stop()
        self._wake_all()
        await self._runner.idle()

    async def look_for_heirs(self) -> list[float]:
        """Since when each other replica that will stay has listened. A PostgreSQL that cannot be asked has one."""

        def staying(tx: Tx) -> list[float]:
            others = (each.record for each in tx.workers.all() if each.alive and each.id != self._presence.worker_id)
            return [each.listens_since or time.time() for each in others if each.mode == "http" and not each.draining]

        heirs = [0.0] if self._journal.leases else []
        with anyio.move_on_after(1), suppress(JournalError):
            heirs = await self._journal.read(staying)
        self._presence.has_heirs = bool(heirs)
        return heirs

    async def pass_work_on(self) -> None:
        """Until it is cancelled: give the heirs each call that comes to rest. Its requests stay, and hear from them."""
        worker_id = self._presence.worker_id
        while True:
            news = [self._active_calls.looked.wait(), self._runner.finished.wait()]
            with suppress(JournalError):
                tied = await self._journal.read(lambda tx: tx.calls.tied_to(worker_id))
                resting = [each for each in tied if recover.can_be_passed_on(each, worker_id) and not self._runs(each)]
                if resting:
                    step = partial(recover.pass_on, worker_id=worker_id)
                    await self._journal.write_each((partial(step, known=each), each) for each in resting)
            await asyncio.wait(news, return_when=asyncio.FIRST_COMPLETED)

    async def stop_upstreams(self) -> None:
        """That ends whatever is still in flight, which gets a moment to record it."""
        self._presence.has_heirs = False
        self._presence.stop()
        self._wake_all()
        await self._presence.workspace.directory.pool.close()
        with anyio.move_on_after(1):
            await self._runner.idle()

    async def sign_off(self) -> None:
        """When no task is left: free what is still tied to this workspace, as recovery would.

        It is owed, since nobody else would do it for as long as this worker lives on with other workspaces.
        """
        worker_id = self._presence.worker_id

        def sign_off(tx: Tx) -> None:
            for worker in tx.workers.all():
                if worker.id == worker_id:
                    recover.recover_worker(tx, worker, ended=True)

        try:
            await self._journal.write(sign_off, owed=True)
        except JournalError as error:
            logger.warning("%s The calls of a workspace that has ended are freed later.", error.message)
        else:
            forget_servers(self._presence.home, worker_id)  # one that never had a row has left some too

    def _runs(self, call: Call) -> bool:
        active = self._active_calls.by_id.get(call.id)
        return active is not None and active.running

    def _wake_all(self) -> None:
        for active in list(self._active_calls.by_id.values()):
            active.wake()

    async def _try_to_retire(self) -> float | None:
        """`None` once it has. Otherwise how soon to try again, should there be no news."""
        record = self._presence.record()

        def retire(tx: Tx) -> float | None:
            if _any_needs(record, self._own_work(tx), tx.now) or needs_to_stay(tx, self._presence):
                return _STOP_IDLE_EVERY
            if record.mode == "background" and _any_needs(record, _others_work(tx), tx.now):
                return _LOOK_AGAIN
            tx.workers.announce(self._presence.worker_id, replace(record, retired=True))
            return None

        def stop(pause: float | None) -> None:
            self._presence.stopping |= pause is None

        try:
            # By a look first, since it may stay for months, and that write takes the whole journal.
            self._keeps_schedules = await self._journal.read(partial(needs_to_stay, presence=self._presence))
            return _STOP_IDLE_EVERY if self._keeps_schedules else await self._journal.write(retire, then=stop)
        except JournalError as error:
            outlasts_fault = self._journal.has_debts or self._keeps_schedules
            return _LOOK_AGAIN if outlasts_fault and error.code != REPLACED else None

    def _own_work(self, tx: Tx) -> list[Call]:
        worker_id = self._presence.worker_id
        owners, workspaces = [worker_id], [self._presence.workspace.record]
        calls = tx.calls.due(owners, workspaces, tx.now + HOUR, _MOST_LOOKED_AT) + tx.calls.a_timer(owners, workspaces)
        return calls + [call for call in tx.calls.tied_to(worker_id) if call.owner == worker_id]

    async def _stop_idle_upstreams(self) -> None:
        """A server may keep a job or a task in its memory, so one with a call open is not idle."""
        with suppress(JournalError), ExitStack() as holds:
            tied = await self._journal.read(lambda tx: tx.calls.tied_to(self._presence.worker_id))
            needed = {call.server for call in tied if call.job or call.id in self._active_calls.by_id}
            pool = self._presence.workspace.directory.pool
            for upstream in pool.all():
                if upstream.entry.name in needed:
                    holds.enter_context(upstream.hold())
            await pool.stop_idle()


def _others_work(tx: Tx) -> list[Call]:
    """A background worker may have been started for work whose owner is dead or stopping."""
    theirs = (call for each in tx.workers.all() for call in tx.calls.tied_to(each.id))
    return [call for call in theirs if call.due_at and call.due_at <= tx.now]


def _any_needs(worker: WorkerRecord, calls: list[Call], now: float) -> bool:
    return any(needs_worker(call, now) and worker.serves(call) for call in calls)
