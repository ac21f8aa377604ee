"""A worker's rounds: hear of other processes' commits, show life, recover the dead, and start what is due."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from mcp_durable.core import envelopes, gate
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import Kind
from mcp_durable.core.units import HOUR, MINUTE
from mcp_durable.engine import ids, recovery, retention
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.runners import Runners
from mcp_durable.engine.runtime import Runtime, can_serve
from mcp_durable.journal import LEASE, JournalError, Tx, WorkerRow

logger = logging.getLogger(__name__)

_ROUND = 0.5
_MOST_DUE = 256
_PRUNE_EVERY = 10 * MINUTE


@dataclass
class _Sight:
    now: float
    own: WorkerRow | None
    newer: list[Call]
    due: list[Call]
    untidy: bool
    dead_isolations: list[str]
    roots: dict[str, Envelope]


class Housekeeping:
    def __init__(self, runtime: Runtime, runners: Runners, on_stop: Callable[[], None]) -> None:
        self._runtime = runtime
        self._runners = runners
        self._on_stop = on_stop
        self._wake = asyncio.Event()
        self._announced: tuple[float, JsonObject] = (0, {})
        self._warned: str | None = None
        self.trouble: str | None = None
        """The code of the journal fault that spoilt the latest round."""
        self.refresh_catalog: Callable[[], Awaitable[None]] | None = None

    def nudge(self) -> None:
        self._wake.set()

    def noticed(self, calls: Iterable[Call]) -> None:
        """One of this process's commits may have made work due before the next round."""
        for call in calls:
            if call.due_at and call.due_at < time.time() + 2 * _ROUND:
                self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._listen())
            tasks.create_task(self._prune())
            while True:
                self._wake.clear()
                pause = _ROUND
                try:
                    pause = await self._round()
                    self._warned = self.trouble = None
                except JournalError as error:
                    if error.message != self._warned:
                        logger.warning("%s", error.message)
                    self._warned, self.trouble = error.message, error.code
                except Exception:
                    logger.exception("A round of housekeeping failed unexpectedly")
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._wake.wait()

    async def _listen(self) -> None:
        while True:
            if await self._runtime.journal.changed(MINUTE):
                self._wake.set()

    async def _prune(self) -> None:
        runtime = self._runtime
        await asyncio.sleep(20)
        while True:
            with suppress(JournalError):
                if await runtime.journal.write(lambda tx: retention.take_turn(tx, _PRUNE_EVERY)):
                    await retention.prune(runtime.journal, runtime.settings, runtime.home)
            await asyncio.sleep(_PRUNE_EVERY)

    async def _round(self) -> float:
        """Returns how long to wait for the next one."""
        runtime = self._runtime
        record, isolations = runtime.record(), runtime.directory.isolations()
        versions = {call_id: live.call.version for call_id, live in runtime.board.lives.items()}
        root_ids = [ids.root_id(principal) for principal in {each.principal for each in runtime.pool.all()}]
        most = _MOST_DUE + len(self._runners.tasks)

        def look(tx: Tx) -> _Sight:
            ended = [each for each in map(tx.envelopes.get, isolations) if each and envelopes.death([each], tx.now)]
            return _Sight(
                tx.now,
                next((each for each in tx.workers.all() if each.id == runtime.id), None),
                tx.calls.newer_than(versions),
                tx.calls.due(runtime.id, record["upstreams"], tx.now + 2 * _ROUND, most),
                recovery.untidy(tx),
                [each.id for each in ended],
                {root.id: root for root in map(tx.envelopes.get, root_ids) if root},
            )

        seen = await runtime.journal.read(look)
        runtime.board.publish(seen.newer)
        runtime.roots |= seen.roots
        runtime.enrolled = seen.own is not None and not runtime.journal.leases
        for isolation in seen.dead_isolations:
            runtime.directory.release(isolation)
        if seen.own and seen.own.stop:
            self._on_stop()
        if self.refresh_catalog:  # after the look, so that an edit made before an approval is seen before its release
            await self.refresh_catalog()
        pause = _ROUND
        for call in seen.due:
            if (wait := (call.due_at or 0) - seen.now) > 0:
                pause = min(pause, wait + 0.001)
            elif call.owner or can_serve(record, call):
                self._runners.start(runtime.board.hold(call))
        await self._show_life(seen.own, record)
        if seen.untidy:
            await runtime.journal.write(recovery.tidy_now)
            reach(CrashPoint.AFTER_RECOVERY)
        await runtime.directory.recheck_pins()
        return pause

    async def _show_life(self, own: WorkerRow | None, record: JsonObject) -> None:
        """Being a write, this comes after all that the worker knew when it was pinged, and repays what is owed."""
        journal, (at, last) = self._runtime.journal, self._announced
        lease_due = journal.leases and time.monotonic() - at > LEASE / 5
        if own is None or own.pings > own.pongs or record != last or lease_due or journal.owes or journal.fault:
            await journal.write(lambda tx: tx.workers.announce(self._runtime.id, record))
            self._announced = time.monotonic(), record

    def retire(self, tx: Tx, record: JsonObject) -> bool:
        """Withdraw, unless waiting work needs this worker. Whoever makes work due after this starts another."""
        runtime = self._runtime
        calls = tx.calls.due(runtime.id, record["upstreams"], tx.now + HOUR, 10 * _MOST_DUE)
        if any(gate.needs_worker(call, tx.now) and (call.owner or can_serve(record, call)) for call in calls):
            return False
        owned = [call for call in tx.calls.tied_to(runtime.id) if call.owner == runtime.id]
        if any(gate.needs_worker(call, tx.now) and can_serve(record, call) for call in owned):
            return False
        if runtime.mode == "background":  # it may have been started for work whose owner is dead or stopping
            theirs = (call for each in tx.workers.all() for call in tx.calls.tied_to(each.id))
            overdue = (call for call in theirs if call.due_at and call.due_at <= tx.now)
            if any(gate.needs_worker(call, tx.now) and can_serve(record, call) for call in overdue):
                return False
        tx.workers.announce(runtime.id, {**record, "upstreams": []})
        return True

    def disown_unserved(self, tx: Tx, upstreams: list[str]) -> None:
        """After a reload: waiting work for a server that is gone from this catalog goes to whoever has it."""
        runtime = self._runtime
        for call in tx.calls.tied_to(runtime.id):
            at_rest = call.due_at is not None and (call.job or call.phase != "parked")
            if call.owner == runtime.id and call.upstream not in upstreams and at_rest:
                tx.record(call, event(Kind.DISOWNED, tx.now, worker=runtime.id))
