"""A worker's life: it opens the journal, serves workspaces as they come, and is closed when the last one has left."""

import gc
import itertools
import logging
import sys
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import anyio.to_thread

from mcp_durable.catalog import launches
from mcp_durable.core.workers import owner_id
from mcp_durable.engine import ids
from mcp_durable.engine.callers import Caller, local_caller, local_caller_with_kin, token_caller
from mcp_durable.engine.run.scheduler import Scheduler
from mcp_durable.evidence import logs
from mcp_durable.evidence.logs import Everyone, Stderr
from mcp_durable.evidence.notify.dispatcher import Dispatcher
from mcp_durable.evidence.service import Evidence
from mcp_durable.journal import DiskFull, Journal
from mcp_durable.platform import allocator, event_loops, signals
from mcp_durable.platform.process_groups import Watchdog
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.worker.plan import Plan
from mcp_durable.worker.proxy import Common, Proxy

logger = logging.getLogger(__name__)

_LAST_FLUSH = 1.0
_SWITCH_INTERVAL = 0.0002


class Worker:
    def __init__(
        self, journal: Journal, first: Plan, environ: Mapping[str, str], everyone: Everyone, dispatcher: Dispatcher
    ) -> None:
        """Its journal, its telemetry and its receipts key are as its first plan has them."""
        self._id = ids.new_id("w")
        self._numbers = itertools.count(1)
        self._workspaces = 0
        self._everyone = everyone
        journal.enter(self._id)
        settings = first.catalog.settings
        self.journal = journal
        self.evidence = Evidence(journal, settings, home=first.home, worker_id=self._id, environ=environ)
        self.scheduler = Scheduler(journal, first.home)
        self._common = Common(journal, self.evidence, dispatcher, self.scheduler, Watchdog())
        self.is_closed = False
        """It takes no more workspaces."""

    @asynccontextmanager
    async def serving(self, plan: Plan, stderr: Stderr) -> AsyncIterator[Proxy]:
        """A workspace, for as long as the block lasts. Then its servers are stopped, and its calls are freed."""
        with self._everyone.including(stderr):
            async with self._workspace(plan, stderr) as proxy:
                yield proxy

    @asynccontextmanager
    async def _workspace(self, plan: Plan, stderr: Stderr) -> AsyncIterator[Proxy]:
        assert not self.is_closed
        proxy: Proxy | None = None
        self._workspaces += 1
        try:
            caller = await self._caller_of(plan)
            async with owned_tasks() as tasks:
                proxy = Proxy(tasks, owner_id(self._id, next(self._numbers)), plan, caller, self._common, stderr)
                self.scheduler.add(proxy.member)
                if plan.wrapper:
                    tasks.start_soon(_note_launch, plan, self.journal.key)
                try:
                    yield proxy
                finally:
                    try:
                        await proxy.shutdown.stop_upstreams()
                    finally:
                        self.scheduler.remove(proxy.member)
                        self.evidence.receivers.leave(proxy.presence.worker_id)
                        self._common.dispatcher.leave(proxy.presence.worker_id)
        finally:
            self._workspaces -= 1
            if not self._workspaces:
                await self.close()  # first, so that a worker which is no longer listed has sealed and exported
            if proxy:
                await proxy.shutdown.sign_off()

    async def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            await self.evidence.stop(_LAST_FLUSH)

    async def _caller_of(self, plan: Plan) -> Caller:
        if plan.token is not None:
            return await self.journal.read(partial(token_caller, token=plan.token))
        try:
            return await self.journal.read(partial(local_caller_with_kin, folder=plan.catalog.workspace))
        except DiskFull:  # it records no write until it is restarted, unless the journal is a new one
            return local_caller(plan.catalog.workspace)


async def _note_launch(plan: Plan, key: bytes) -> None:
    try:
        with anyio.CancelScope(shield=True):  # a client may come and go before this has begun
            await anyio.to_thread.run_sync(launches.remember, plan.home, plan.catalog, plan.wrapper, key)
    except OSError as error:
        logger.info("How this server was launched could not be noted: %s", error)


@asynccontextmanager
async def running(first: Plan, environ: Mapping[str, str]) -> AsyncIterator[Worker]:
    everyone = logs.configure(first.home)
    journal = await Journal.open_for_worker(first.home, first.catalog.settings)
    try:
        dispatcher = Dispatcher(journal, first.home)
        worker = Worker(journal, first, environ, everyone, dispatcher)
        signals.on_stop(worker.scheduler.stop_asked.set)
        async with dispatcher.running(), owned_tasks() as tasks:
            tasks.start_soon(worker.evidence.run)
            tasks.start_soon(dispatcher.follow_others)
            tasks.start_soon(worker.scheduler.run)
            yield worker
    finally:
        await journal.close()


def run(serving: Coroutine[Any, Any, None]) -> None:
    # What the imports made lives as long as the process, so the collector need not walk it again.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    allocator.map_large_blocks()
    # A thread that waits for the interpreter asks for it only after this long, and begins anew whenever the loop polls.
    # So it must be shorter than a turn of `wire.large`, or a large message would starve the journal's threads.
    sys.setswitchinterval(_SWITCH_INTERVAL)
    event_loops.run_fast(serving)
