"""One task for each call that has something to do right now. Between its steps a call is only a row.

The task belongs to the call's workspace, not to a connection, so a call goes on when its caller leaves. A call never
has two, and a fault in one costs only that call.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from mcp_durable.core import holds
from mcp_durable.core.calls import Call
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine import topics
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.capturing import Capturing
from mcp_durable.engine.run.jobs import Jobs
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.settler import Settler
from mcp_durable.engine.run.waiters import ActiveCall, ActiveCalls, Signal
from mcp_durable.engine.steps import authorize, record_outcome, recover
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.steps.captures import Overtaken, Reading
from mcp_durable.engine.workspace import Route, Workspace
from mcp_durable.evidence.logs import current_call
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.platform.tasks import owned_tasks

logger = logging.getLogger(__name__)


class Runner:
    def __init__(self, journal: Journal, presence: Presence, active_calls: ActiveCalls, sender: Sender) -> None:
        self.busy = 0
        """How many calls have a task."""
        self.finished = Signal()
        self._journal = journal
        self._presence = presence
        self._active_calls = active_calls
        self._sender = sender
        self._jobs = Jobs(journal, sender)
        self._settler = Settler(journal, sender)

    def start(
        self, workspace: Workspace, active: ActiveCall, first: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """`first` is a step that is already decided, such as the attempt that admission permitted."""
        if not active.running:
            workspace.tasks.start(self._drive, workspace, active, first)
            active.running = True
            self.busy += 1

    async def idle(self) -> None:
        while self.busy:
            await self.finished.wait()

    async def _drive(
        self, workspace: Workspace, active: ActiveCall, first: Callable[[], Awaitable[None]] | None
    ) -> None:
        logging_as = current_call.set(active.call)
        try:
            if first:
                await first()
            # The scheduler goes by the journal's clock, and is trusted for one step. Later ones go by ours.
            trusted = first is None
            while self._is_due(active.call, trusted=trusted):
                version, trusted = active.call.version, False
                await self._step(workspace, active)
                if active.turn and not active.turn.is_waiting:  # a call that could not be sent keeps its place
                    active.end_turn()
                if active.call.version == version:
                    break
        except JournalError as error:
            logger.warning("%s", error.message)
        except Exception:
            logger.exception("A step of call %s failed unexpectedly", active.call.id)
            if not active.call.job:
                why = "the proxy failed while handling it; see the worker's log"
                self._journal.write(
                    partial(record_outcome.lost, known=active.call, why=why), owed=True, locking=active.call
                )
            await anyio.sleep(1)  # so that a fault that repeats does not spin
        finally:
            current_call.reset(logging_as)
            active.end_turn()
            active.running = False
            self.busy -= 1
            self._active_calls.release(active)
            self.finished.wake()
            active.wake()

    def _is_due(self, call: Call, *, trusted: bool) -> bool:
        if call.due_at is None or self._presence.stopping or call.owner not in (self._presence.worker_id, None):
            return False
        return trusted or call.due_at <= time.time()

    async def _step(self, workspace: Workspace, active: ActiveCall) -> None:
        call = active.call
        if call.owner is None:
            await self._adopt(active)
        elif call.pause_reason in holds.WAITS_FOR_OTHERS:
            await self._journal.write(partial(recover.let_time_pass, known=call), locking=call)
        elif not _is_bound_here(workspace, call) and await self._journal.write(
            partial(recover.hand_over, known=call), locking=call
        ):
            return
        elif call.phase is Phase.QUEUED:
            await self._release(workspace, active)
        elif call.phase is Phase.PARKED:
            await self._jobs.poll(workspace, active)
        elif call.phase is Phase.UNKNOWN or call.settling:
            await self._settler.try_once(workspace, active)
        else:
            await self._jobs.pass_cancel_on(workspace, active)

    async def _adopt(self, active: ActiveCall) -> None:
        def adopt(tx: Tx) -> Call | None:
            self._presence.enrol(tx)
            return recover.adopt(tx, active.call.id, self._presence.worker_id)

        if adopted := await self._journal.write(adopt, locking=active.call):
            reach(CrashPoint.AFTER_ADOPTION)
            active.update(adopted)

    async def _release(self, workspace: Workspace, active: ActiveCall) -> None:
        call = active.call
        # One that comes straight from its request, with no turn, came before all who have one.
        just_came = call.pause_reason is PauseReason.UPSTREAM_UNAVAILABLE and not call.promised
        if active.turn is None and (call.reads_first or not just_came):
            active.turn = self._active_calls.turns.take(call)
        capturing = None
        if active.turn:
            capturing = Capturing(self._journal, workspace, self._active_calls, active, active.turn)
        if (route := await self._look_up(workspace, active, capturing)) is None:
            return
        while True:
            reading = await capturing.before(route) if capturing else None
            if reading:
                reach(CrashPoint.AFTER_CAPTURE)
                route = await workspace.look_up(active.call)  # the read may have outlasted the server, or its rules
            with suppress(Overtaken):
                permit = await self._authorize(workspace, active, route, reading)
                break
        if permit and route.upstream:
            reach(CrashPoint.AFTER_RELEASE)
            await self._sender.send(active, permit, route.upstream, route.definition, capturing=capturing)

    async def _authorize(
        self, workspace: Workspace, active: ActiveCall, route: Route, reading: Reading | None
    ) -> SendPermit | None:
        call = active.call

        def release(tx: Tx) -> SendPermit | None:
            # A worker with the call's own server may have come while this one's was starting.
            if not _is_bound_here(workspace, call) and recover.hand_over(tx, call):
                return None
            return authorize.held_call(tx, call, route.tool, active.request, reading)

        still_a_read = call.is_read and route.tool.effect_class is EffectClass.READ
        reach(CrashPoint.BEFORE_RELEASE)
        try:
            topic = topics.releases(self._presence.worker_id, call)
            return await self._journal.write(release, locking=call, sync=not still_a_read, topic=topic)
        except JournalError as error:
            undo = partial(authorize.withdraw, before=call, worker_id=self._presence.worker_id, why=error.message)
            self._journal.write(partial(undo, retry=True), owed=True, locking=call)
            raise

    async def _look_up(self, workspace: Workspace, active: ActiveCall, capturing: Capturing | None) -> Route | None:
        """An upstream may take long to start, and a turn to come. `None` if the call is no longer to be sent."""

        async def watch() -> None:
            while active.call.phase is Phase.QUEUED and not self._presence.stopping:
                if active.call.pause_reason is PauseReason.PAUSED:
                    break
                await active.wait()
            looking.cancel_scope.cancel()

        async with owned_tasks() as looking:
            looking.start_soon(watch)
            route = await workspace.look_up(active.call)
            if capturing is None or route.upstream is None:
                return route
            await capturing.wait()
            return await workspace.look_up(active.call)
        return None


def _is_bound_here(workspace: Workspace, call: Call) -> bool:
    return call.destination is None or workspace.record.reaches(call)
