"""One task for each call that has something to do right now. Between steps a call is only a row."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from mcp_durable.core import gate
from mcp_durable.core.calls import Call
from mcp_durable.core.gate import Outage
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine import following, outcomes, release, settling
from mcp_durable.engine.attempt import attempt
from mcp_durable.engine.checkpoint import Permission
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.live import Live, Signal
from mcp_durable.engine.outbound import entry_of, viewpoint_of
from mcp_durable.engine.release import Findings
from mcp_durable.engine.runtime import Runtime
from mcp_durable.engine.shelf import rule_of
from mcp_durable.evidence.logs import current_call
from mcp_durable.journal import JournalError, Tx
from mcp_durable.upstream.contract import AnswerLost, NotTaken
from mcp_durable.upstream.server import Upstream

logger = logging.getLogger(__name__)

Work = Callable[[], Coroutine[Any, Any, None]]


class Runners:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.tasks: set[asyncio.Task[None]] = set()
        self.finished = Signal()

    def start(self, live: Live, first: Work | None = None) -> None:
        if live.runner is None:
            live.runner = self._runtime.board.loop.create_task(self._drive(live, first))
            self.tasks.add(live.runner)

    def _is_due(self, call: Call) -> bool:
        runtime = self._runtime
        return call.due_at is not None and call.owner in (runtime.id, None) and not runtime.stopping

    async def _drive(self, live: Live, first: Work | None) -> None:
        current_call.set(live.call)
        try:
            if first:
                await first()
            # The first look trusts the scheduler, which reads the journal's clock; later ones go by ours.
            looked = first is not None
            while self._is_due(live.call) and (not looked or (live.call.due_at or 0) <= time.time()):
                version, looked = live.call.version, True
                await self._step(live)
                if live.call.version == version:
                    break
        except JournalError as error:
            logger.warning("%s", error.message)
        except Exception:
            logger.exception("A step of call %s failed unexpectedly", live.call.id)
            if not live.call.job:
                lost = AnswerLost("the proxy failed while handling it; see the worker's log")
                self._runtime.journal.write(partial(outcomes.record_loss, known=live.call, error=lost), owed=True)
            await asyncio.sleep(1)  # so that a fault that repeats does not spin
        finally:
            self.tasks.discard(live.runner)
            live.runner = None
            self._runtime.board.release(live)
            self.finished.poke()
            live.poke()

    async def _step(self, live: Live) -> None:
        runtime, call = self._runtime, live.call
        if call.owner is None:

            def adopt(tx: Tx) -> Call | None:
                runtime.enrol(tx)
                return release.adopt(tx, call.id, runtime.id)

            if adopted := await runtime.journal.write(adopt):
                reach(CrashPoint.AFTER_ADOPTION)
                live.update(adopted)
        elif call.pause_reason in gate.WAITS_FOR_OTHERS:
            await runtime.journal.write(partial(release.let_time_pass, known=call))
        elif call.phase is Phase.QUEUED:
            await self._release(live)
        elif call.phase is Phase.PARKED:
            await following.follow(runtime, live)
        elif call.phase is Phase.UNKNOWN:
            await settling.settle(runtime, live)
        else:
            await following.pass_cancel_on(runtime, live)

    async def _look(self, call: Call, found: Findings) -> tuple[Upstream, JsonObject]:
        """Fills in `found`. Raises `NotTaken` when the upstream or the tool is not to be had."""
        runtime, at = self._runtime, viewpoint_of(call)
        entry = entry_of(runtime, call)
        found.digests["entry"] = entry.format_2_digest(runtime.journal.key)
        await runtime.directory.upstream(entry, at).ready()
        shelf = await runtime.directory.fresh_shelf(entry, at)
        if not shelf.fresh:
            raise NotTaken(shelf.problem or f"Server {call.server} did not list its tools.")
        definition, digest = (shelf.definitions or {}).get(call.tool, ({}, "absent"))
        if call.tool in shelf.pending or not (entry.offers(call.tool) or call.compensates):
            digest = "withheld"
        found.digests["tool"] = digest if call.checkpoint["tool"] else None
        return shelf.upstream, definition

    async def _release(self, live: Live) -> None:
        runtime, call = self._runtime, live.call
        found = Findings(rule_of(runtime.settings, call.server, call.tool), {})
        looking = asyncio.create_task(self._look(call, found))
        looking.add_done_callback(live.poke)
        try:
            while not looking.done():
                if (
                    live.call.phase is not Phase.QUEUED
                    or live.call.pause_reason is PauseReason.PAUSED
                    or runtime.stopping
                ):
                    return
                await live.wait()
            target = looking.result()
        except NotTaken as error:
            target, found.outage = None, outcomes.outage_of(error)
        finally:
            looking.cancel()
        if target and not target[0].up:
            found.outage = Outage(
                PauseReason.UPSTREAM_UNAVAILABLE, target[0].problem or f"Server {call.server} is down."
            )
        made: list[Permission] = []

        def checkpoint(tx: Tx) -> tuple[Call, Permission] | None:
            if (permission := release.release(tx, call, found, live.request)) is None:
                return None
            made.append(permission)
            return tx.changed[call.id], permission

        reach(CrashPoint.BEFORE_RELEASE)
        try:
            allowed = await runtime.journal.write(checkpoint, sync=not call.is_read)
        except JournalError as error:
            undo = partial(outcomes.abandon, call_id=call.id, permissions=made, why=error.message, retry=True)
            runtime.journal.write(undo, owed=True)
            raise
        if allowed and target:
            reach(CrashPoint.AFTER_RELEASE)
            await attempt(runtime, live, *allowed, *target)
