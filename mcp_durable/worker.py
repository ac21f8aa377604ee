"""A worker: the journal, the engine, its upstreams and one gateway, from start to the last call's end.

Every part is built here, once, and is given what it needs in its constructor. Tasks nest as worker, workspace, and
then each connection or call, so nothing outlives its owner.
"""

import asyncio
import gc
import os
import select
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import uvloop
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.workers import Mode, owner_id
from mcp_durable.engine import ids
from mcp_durable.engine.callers import Caller, local_caller, local_caller_with_kin, token_caller
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.operations import Operations
from mcp_durable.engine.options import RunName
from mcp_durable.engine.replies import token_lives
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.runner import Runner
from mcp_durable.engine.run.scheduler import Member, Scheduler
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.shutdown import Shutdown
from mcp_durable.engine.run.waiters import ActiveCalls
from mcp_durable.engine.workspace import Workspace
from mcp_durable.evidence import logs
from mcp_durable.evidence.service import Evidence
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.server import Gateway
from mcp_durable.gateway.stdio import StdioServer
from mcp_durable.journal import DiskFull, Journal
from mcp_durable.platform import allocator
from mcp_durable.platform.tasks import TaskPool, logged, owned_tasks
from mcp_durable.tools.directory import ToolDirectory
from mcp_durable.upstream.contract import ServerListener
from mcp_durable.upstream.pool import Pool
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.pipes import ClientPipes

Stderr = Callable[[bytes], None]


@dataclass(frozen=True)
class WorkerPlan:
    home: Path
    load: Callable[[], Catalog]
    """Called again whenever one of the catalog's files changes."""
    token: str | None
    started_at: float
    """When its command began, which is before any client wrote to it."""
    client_timeout: float | None
    run: RunName
    """For the calls that name none themselves."""


class Worker:
    def __init__(
        self,
        tasks: TaskGroup,
        plan: WorkerPlan,
        catalog: Catalog,
        mode: Mode,
        journal: Journal,
        caller: Caller,
        stderr: Stderr | None,
    ) -> None:
        """`tasks` is the workspace's group."""
        process_id, settings, shared = ids.new_id("w"), catalog.settings, mode == "http"
        worker_id = owner_id(process_id, 1)
        journal.enter(process_id)
        logs.configure(plan.home, to_stderr=stderr)

        def make_pool(listener_for: Callable[[Upstream], ServerListener]) -> Pool:
            return Pool(
                tasks,
                worker_id=worker_id,
                home=plan.home,
                workspace=catalog.workspace,
                limits=Limits.of(settings),
                listener_for=listener_for,
                ancestry=catalog.ancestry,
                copy_stderr=stderr,
                stderr_reader=caller.envelope.path if caller.delegated else "/",
                idle_after=settings.upstream_idle if shared else None,
                most=settings.max_upstreams if shared else None,
            )

        audience = Audience(tasks, partial(token_lives, journal))
        directory = ToolDirectory(logged(tasks, "Listing tools"), catalog, journal, audience, make_pool)
        workspace = Workspace(TaskPool(tasks, "A call"), directory, plan.load, journal.key, any_folder=shared)

        evidence = Evidence(journal, settings, home=plan.home, worker_id=process_id, environ=os.environ)
        presence = Presence(worker_id, mode, plan.home, plan.started_at, journal, workspace)
        scheduler = Scheduler(journal, plan.home)
        active_calls = ActiveCalls(worker_id, scheduler.holders)
        sender = Sender(journal, presence, active_calls)
        runner = Runner(journal, presence, active_calls, sender)
        scheduler.add(Member(presence, active_calls, runner))
        engine = Engine(workspace, journal, presence, active_calls, sender, runner, scheduler, evidence, plan.run)

        self.caller, self.journal, self.workspace = caller, journal, workspace
        self.presence, self.scheduler, self.evidence = presence, scheduler, evidence
        self.shutdown = Shutdown(journal, presence, active_calls, runner)
        self.gateway = Gateway(tasks, engine, audience, plan.client_timeout)

    def prestart(self) -> None:
        """Spawn the caller's servers while its client is still on its way."""
        if not self.caller.envelope.isolation:
            self.workspace.directory.pool.prestart(self.workspace.catalog.servers.values(), self.caller.principal)

    async def until_stopped(self, work: Callable[[], Awaitable[object]]) -> None:
        """Wait for `work`, unless the worker is told to stop first."""

        async def watch() -> None:
            await self.scheduler.stop_asked.wait()
            racing.cancel_scope.cancel()

        async with owned_tasks() as racing:
            racing.start_soon(watch)
            await work()

    async def finish_in_flight(self) -> None:
        with anyio.move_on_after(self.workspace.settings.drain_timeout):
            await self.shutdown.finish_in_flight()
            await self.gateway.settled()

    async def drain(self) -> None:
        """With no client: stay for the calls in flight and the work that waits."""

        async def drain() -> None:
            self.presence.draining = True
            await self.gateway.settled()
            await self.shutdown.drain()

        await self.until_stopped(drain)
        await self.finish_in_flight()


async def _caller_of(plan: WorkerPlan, catalog: Catalog, journal: Journal) -> Caller:
    if plan.token is not None:
        return await journal.read(partial(token_caller, token=plan.token))
    try:
        return await journal.read(partial(local_caller_with_kin, folder=catalog.workspace))
    except DiskFull:  # it records no write until it is restarted, unless the journal is a new one
        return local_caller(catalog.workspace)


@asynccontextmanager
async def running(plan: WorkerPlan, catalog: Catalog, mode: Mode, stderr: Stderr | None) -> AsyncIterator[Worker]:
    async with AsyncExitStack() as stack:
        journal = await Journal.open_for_worker(plan.home, catalog.settings)
        stack.push_async_callback(journal.close)
        caller = await _caller_of(plan, catalog, journal)
        worker_tasks = await stack.enter_async_context(owned_tasks())
        async with owned_tasks() as workspace_tasks:
            worker = Worker(workspace_tasks, plan, catalog, mode, journal, caller, stderr)
            stack.push_async_callback(worker.shutdown.sign_off)
            stack.push_async_callback(worker.evidence.stop, 1.0)
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, worker.scheduler.stop_asked.set)
            worker_tasks.start_soon(worker.evidence.run)
            try:
                async with owned_tasks() as rounds:
                    rounds.start_soon(worker.scheduler.run)
                    yield worker
            finally:
                await worker.shutdown.stop_upstreams()


def run(serving: Coroutine[Any, Any, None]) -> None:
    # What the imports made lives as long as the process, so the collector need not walk it again.
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    allocator.map_large_blocks()
    uvloop.run(serving)


def _heed_launcher(last_word: bytes, server: StdioServer, pool: Pool) -> None:
    """A launcher that dies of SIGINT says who sent it."""
    if last_word:
        pool.note_interrupt()
        server.interrupt(sent_by_client=last_word == b"parent")


def _launcher_ended(tether: socket.socket, server: StdioServer, pool: Pool) -> None:
    last_word = b""
    with suppress(OSError):
        last_word = tether.recv(16)
    _heed_launcher(last_word, server, pool)
    server.end("its launcher was ended")


async def _release(tether: socket.socket | None) -> bytes:
    """Let the launcher exit, with status 0. If SIGINT ended it first, this returns who sent that.

    Ctrl-C ends a client and its launcher together, so input may end before the launcher has said so.
    """
    if tether is None:
        return b""
    with tether, anyio.move_on_after(1):
        tether.setblocking(False)
        with suppress(OSError):
            tether.send(b"\0")
            tether.shutdown(socket.SHUT_WR)
        with suppress(OSError):
            return await asyncio.get_running_loop().sock_recv(tether, 16)
    return b""


async def serve_stdio(plan: WorkerPlan, tether: socket.socket | None) -> None:
    catalog, loop = plan.load(), asyncio.get_running_loop()
    pipes: ClientPipes | None = None  # until the start can no longer fail, stderr is kept for saying why it did

    def stderr(data: bytes) -> None:
        if pipes:
            pipes.write_errors(data)

    def interrupted_in_place() -> None:
        server.interrupt(sent_by_client=True)  # a handler is not told who sent it
        worker.scheduler.stop_asked.set()

    async with running(plan, catalog, "stdio", stderr) as worker:
        worker.prestart()
        pipes = ClientPipes()
        worker.workspace.report_catalog()
        server = StdioServer(worker.gateway, pipes, worker.caller, Limits.of(catalog.settings))
        if tether:
            loop.add_reader(tether, _launcher_ended, tether, server, worker.workspace.directory.pool)
        else:
            loop.add_signal_handler(signal.SIGINT, interrupted_in_place)
        await worker.until_stopped(server.ended.wait)
        if tether:
            loop.remove_reader(tether)
        if not server.ended.is_set() and tether:  # in place, a signal is the editor leaving
            await worker.finish_in_flight()
        server.end("its worker was stopped")
        _heed_launcher(await _release(tether), server, worker.workspace.directory.pool)
        await server.finish_with_client()
        if not tether:
            worker.scheduler.stop_asked.clear()
        await worker.drain()


async def serve_background(plan: WorkerPlan, tether: socket.socket | None) -> None:
    async with running(plan, plan.load(), "background", None) as worker:
        await worker.presence.show_life(None)
        ClientPipes().let_go()
        await _release(tether)
        await worker.drain()


async def serve_http(plan: WorkerPlan, host: str, port: int) -> None:
    from mcp_durable.console.mounting import mounted
    from mcp_durable.gateway.http import listener
    from mcp_durable.gateway.http.access import Access, require_auth_off_loopback
    from mcp_durable.gateway.http.app import HttpApp

    catalog = plan.load()
    require_auth_off_loopback(host, catalog.settings)
    async with running(plan, catalog, "http", _write_stderr) as worker:
        worker.workspace.report_catalog()
        access, console = Access(worker.gateway, catalog.settings, host, worker.caller), None
        if catalog.settings.auth is not None:
            console = mounted(
                lambda actor: Operations(worker.journal, worker.workspace.settings, plan.home, actor), access
            )
        app = HttpApp(worker.gateway, access, Limits.of(catalog.settings), console)
        listening = listener.bind(host, port)
        if catalog.settings.auth is None:
            worker.prestart()
        async with listener.serving(app, listening):
            _write_stderr(f"mcp-durable: serving {listener.url_of(listening)}/mcp\n".encode())
            await worker.scheduler.stop_asked.wait()
            app.sessions.stop_resuming()
            await worker.finish_in_flight()
            app.sessions.end_all("its worker was stopped")


def _write_stderr(data: bytes) -> None:
    """What nobody reads is dropped, or a server that floods its stderr would stall the worker."""
    with suppress(OSError):
        for start in range(0, len(data), select.PIPE_BUF):
            if not select.select([], [2], [], 0)[1]:
                return
            os.write(2, data[start : start + select.PIPE_BUF])
