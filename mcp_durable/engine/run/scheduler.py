"""A worker's rounds: hear of other processes' commits, show life, recover the dead, and start what is due.

A timer is a row with a due time, so none is lost with a worker. What a due call then does is left to `Runner`.
"""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial

import anyio

from mcp_durable.core import envelopes
from mcp_durable.core.calls import Call
from mcp_durable.core.envelopes import Envelope
from mcp_durable.core.errors import DurableError
from mcp_durable.core.units import MINUTE
from mcp_durable.engine import ids
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.waiters import ROUND, ActiveCalls
from mcp_durable.engine.steps import prune, recover
from mcp_durable.journal import Journal, JournalError, Tx, WorkerRow

logger = logging.getLogger(__name__)

_MOST_DUE = 256
_PRUNE_EVERY = 10 * MINUTE


@dataclass
class _Findings:
    now: float
    own: WorkerRow | None
    newer: list[Call]
    due: list[Call]
    untidy: bool
    envelopes: dict[str, Envelope]


class Scheduler:
    def __init__(self, journal: Journal, presence: Presence, active_calls: ActiveCalls, runner: Runner) -> None:
        self.stop_asked = asyncio.Event()
        self.trouble: str | None = None
        """The code of the journal fault that spoilt the latest round."""
        self._journal = journal
        self._presence = presence
        self._active_calls = active_calls
        self._runner = runner
        self._wake = active_calls.round_wanted

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._listen)
            tasks.start_soon(self._prune)
            warned_of = None
            while True:
                self._wake.clear()
                pause = ROUND
                try:
                    pause = await self._round()
                    warned_of = self.trouble = None
                except JournalError as error:
                    if error.message != warned_of:
                        logger.warning("%s", error.message)
                    warned_of, self.trouble = error.message, error.code
                except Exception:
                    logger.exception("A round of the scheduler failed unexpectedly")
                with anyio.move_on_after(pause):
                    await self._wake.wait()

    async def _listen(self) -> None:
        while True:
            if await self._journal.changed(MINUTE):
                self._wake.set()

    async def _prune(self) -> None:
        await anyio.sleep(20)
        while True:
            try:
                if await self._journal.write(partial(prune.take_turn, every=_PRUNE_EVERY)):
                    await prune.prune(self._journal, self._presence.workspaces[0].settings, self._presence.home)
            except DurableError as error:
                logger.info("Pruning waits for its next turn: %s", error.message)
            except Exception:
                logger.exception("Pruning failed unexpectedly")
            await anyio.sleep(_PRUNE_EVERY)

    async def _round(self) -> float:
        """Returns how long to wait for the next one."""
        self._active_calls.versions_since_look.clear()
        seen = await self._look()
        self._active_calls.publish(seen.newer)
        if seen.own and seen.own.stop:
            self.stop_asked.set()
        for workspace in self._presence.workspaces:
            workspace.roots = {each.id: each for each in seen.envelopes.values() if each.parent_id is None}
            for isolation in workspace.directory.isolations() & seen.envelopes.keys():
                if envelopes.death([seen.envelopes[isolation]], seen.now):
                    workspace.directory.release(isolation)
            await workspace.refresh()  # after the look, so an edit made before an approval is seen before its release
        pause = self._start_due(seen)
        await self._presence.show_life(seen.own)
        if seen.untidy:
            await self._journal.write(recover.tidy_now)
            reach(CrashPoint.AFTER_RECOVERY)
        for workspace in self._presence.workspaces:
            await workspace.directory.recheck_pins()
        return pause

    async def _look(self) -> _Findings:
        worker_id, workspaces = self._presence.worker_id, self._presence.workspaces
        versions = {call_id: active.call.version for call_id, active in self._active_calls.by_id.items()}
        principals = {principal for each in workspaces for principal in each.directory.pool.principals()}
        watched = {ids.root_id(principal) for principal in principals}
        watched.update(*(each.directory.isolations() for each in workspaces))
        records, most = [each.record for each in workspaces], _MOST_DUE + self._runner.busy

        def look(tx: Tx) -> _Findings:
            return _Findings(
                now=tx.now,
                own=next((each for each in tx.workers.all() if each.id == worker_id), None),
                newer=tx.calls.newer_than(versions),
                due=tx.calls.due(worker_id, records, tx.now + 2 * ROUND, most),
                untidy=recover.is_untidy(tx),
                envelopes={each.id: each for each in map(tx.envelopes.get, watched) if each},
            )

        return await self._journal.read(look)

    def _start_due(self, seen: _Findings) -> float:
        """Returns how soon the next call is due, if that is within a round."""
        pause, workspaces = ROUND, self._presence.workspaces
        for call in seen.due:
            if self._active_calls.versions_since_look.get(call.id, 0) > call.version:
                continue  # the step that was due may have been taken, and the next must wait its delay
            serving = [each for each in workspaces if each.record.serves(call)]
            if (wait := (call.due_at or 0) - seen.now) > 0:
                pause = min(pause, wait + 0.001)
            elif serving or call.owner:  # its owner must deal with it, even if its server has left the catalog
                self._runner.start((serving or workspaces)[0], self._active_calls.hold(call))
        return pause
