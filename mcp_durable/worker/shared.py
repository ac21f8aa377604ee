"""The worker that launchers start and share: whom it lets in, and when it exits.

It serves only its own user, and only a process that is confined exactly as it is itself: anyone else could have it
start a server where they cannot. It exits when it has no launcher and no work left. A fault in one workspace ends no
other.
"""

import asyncio
import os
from contextlib import closing, suppress

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup, TaskStatus

from mcp_durable.core.errors import DurableError, Refusal
from mcp_durable.journal import REPLACED, JournalError
from mcp_durable.launcher.protocol import PROTOCOL, Launch, Word
from mcp_durable.platform.listeners import Caller, Listener, is_listening
from mcp_durable.platform.tasks import logged, owned_tasks
from mcp_durable.worker import fit, launched
from mcp_durable.worker.plan import Plan, plan_of
from mcp_durable.worker.process import Worker, running
from mcp_durable.worker.tether import LauncherGone, Tether

_PATIENCE = 20.0
"""For each line of a launcher's introduction."""


async def serve(given: int) -> None:
    """`given` listens for launchers, or is connected to the one launcher that has this worker to itself."""
    async with owned_tasks() as tasks:
        await _SharedWorker(tasks, given).until_done()


class _SharedWorker:
    def __init__(self, tasks: TaskGroup, given: int) -> None:
        self._tasks = tasks
        self._attending = logged(tasks, "Serving a launcher")
        self._opening = asyncio.Lock()
        self._worker: Worker | None = None
        self._terms: tuple[str, fit.Needs] | None = None
        """The first launcher's kind and needs, which every other must have."""
        self._descriptors = 0
        self._done = asyncio.Event()
        self._closed: asyncio.Event | None = None
        self._listener: Listener | None = None
        if is_listening(given):
            self._listener = Listener(given, self._screen)
        else:
            self._screen(Caller(given))

    async def until_done(self) -> None:
        await self._attending.wait()
        self._stop_listening()
        self._done.set()
        if self._closed:
            await self._closed.wait()

    def _screen(self, caller: Caller) -> None:
        """Before a byte of it is read."""
        tether = Tether(caller)
        if caller.is_stranger:
            tether.say(Word.STRANGER)
            tether.close()
        else:
            self._attending.start(self._attend, tether)

    def _stop_listening(self) -> None:
        """From now on a launcher starts a new worker."""
        if self._listener:
            self._listener.close()

    async def _attend(self, tether: Tether) -> None:
        """A launcher whose tether is closed with nothing said looks for a worker again."""
        with closing(tether), suppress(LauncherGone, TimeoutError):
            try:
                await self._serve(tether)
            except DurableError as error:
                tether.say(Word.FAILED, error.message, error.code, isinstance(error, Refusal))
            except TimeoutError:
                raise
            except OSError as error:
                tether.say(Word.FAILED, str(error), "io_error", False)

    async def _serve(self, tether: Tether) -> None:
        with anyio.fail_after(_PATIENCE):
            spoken, *introduction = await tether.hear()
        if spoken != PROTOCOL:
            raise DurableError("mcp-durable was upgraded since this server was started. Restart it in its client.")
        kind, launch = introduction
        plan = await anyio.to_thread.run_sync(plan_of, Launch(**launch))
        terms, descriptors = (kind, fit.needs_of(plan.catalog)), fit.descriptors_for(plan.catalog)
        worker = await self._open(plan, terms)
        if not await self._is_usable(worker):
            return
        if terms != self._terms or (self._descriptors and not fit.has_room_for(self._descriptors + descriptors)):
            tether.say(Word.ANOTHER)
            return
        self._descriptors += descriptors
        try:
            tether.say(Word.WELCOME)
            with anyio.fail_after(_PATIENCE):
                await tether.hear()
            if self._takes_more(worker):
                await launched.serve(worker, plan, tether)
        finally:
            self._descriptors -= descriptors

    async def _open(self, plan: Plan, terms: tuple[str, fit.Needs]) -> Worker:
        """The first launcher whose journal can be opened says what this worker is."""
        async with self._opening:
            if self._worker is None:
                before = dict(os.environ)
                os.environ.update(terms[1].variables)
                try:
                    self._worker, self._terms = await self._tasks.start(self._run, plan), terms
                except DurableError:
                    os.environ.clear()
                    os.environ.update(before)
                    raise
            assert self._worker
            return self._worker

    async def _run(self, plan: Plan, *, task_status: TaskStatus[Worker]) -> None:
        self._closed = closed = asyncio.Event()
        try:
            async with running(plan, os.environ) as worker:
                task_status.started(worker)
                await self._done.wait()
                await worker.close()
        finally:
            closed.set()

    async def _is_usable(self, worker: Worker) -> bool:
        """A journal that was removed or replaced under this worker needs a new one."""
        try:
            await worker.journal.read(lambda tx: None)
            fault = worker.journal.fault
        except JournalError as error:
            fault = error
        if fault and fault.code == REPLACED:
            self._stop_listening()
            return False
        return self._takes_more(worker)

    def _takes_more(self, worker: Worker) -> bool:
        if worker.is_closed or worker.scheduler.stop_asked.is_set():
            self._stop_listening()
            return False
        return True
