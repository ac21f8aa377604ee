"""A worker: the engine, its upstreams and one gateway, from start to the last call's end."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvloop
from anyio.abc import TaskGroup

from mcp_durable.catalog.model import Catalog
from mcp_durable.core.errors import ConfigError
from mcp_durable.engine import ids
from mcp_durable.engine.callers import Caller, local_caller, token_caller
from mcp_durable.engine.engine import Engine
from mcp_durable.evidence import logs
from mcp_durable.evidence.service import Evidence
from mcp_durable.gateway.audience import Audience
from mcp_durable.gateway.server import Gateway
from mcp_durable.gateway.stdio import StdioServer
from mcp_durable.journal import Journal
from mcp_durable.platform.processes import forget_servers
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.upstream.pool import Pool
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.pipes import ClientPipes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    home: Path
    load: Callable[[], Catalog]
    """Called again whenever one of the catalog's files changes."""
    token: str | None = None


def _stamps(catalog: Catalog) -> list[object]:
    def stamp(path: Path) -> object:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return [stamp(path) for path in catalog.watched_files]


class Worker:
    def __init__(
        self, tasks: TaskGroup, plan: Plan, catalog: Catalog, mode: str, journal: Journal, caller: Caller
    ) -> None:
        settings, worker_id, audience = catalog.settings, ids.new_id("w"), Audience()
        self.caller = caller
        self.to_stderr: Callable[[bytes], object] = lambda data: None
        self._plan = plan
        self._stamps = _stamps(catalog)
        pool = Pool(
            tasks,
            worker_id=worker_id,
            home=plan.home,
            workspace=catalog.workspace,
            limits=Limits.of(catalog.settings),
            listener_for=audience.listener_for,
            ancestry=catalog.ancestry,
            copy_stderr=self._copy_stderr,
            idle_after=settings.upstream_idle if mode == "http" else None,
            most=settings.max_upstreams if mode == "http" else None,
        )
        evidence = Evidence(journal, settings, home=plan.home, worker_id=worker_id, environ=os.environ)
        self.engine = Engine(worker_id, mode, plan.home, catalog, journal, pool, evidence)
        self.engine.housekeeping.refresh_catalog = self._refresh_catalog
        self.gateway = Gateway(self.engine, audience)
        logs.configure(plan.home, to_stderr=self._copy_stderr)

    def _copy_stderr(self, data: bytes) -> None:
        self.to_stderr(data)

    def report_catalog(self) -> None:
        catalog = self.engine.runtime.catalog
        for skipped in catalog.skipped:
            if skipped.fault:
                logger.warning("%s is not in use: %s", skipped.name, skipped.reason)
        if not catalog.servers:
            logger.warning("The catalog has no servers. Name one with --config, or run `mcp-durable servers add`.")

    async def _refresh_catalog(self) -> None:
        if (stamps := _stamps(self.engine.runtime.catalog)) == self._stamps:
            return
        self._stamps = stamps
        try:
            catalog = await asyncio.to_thread(self._plan.load)
        except ConfigError as error:
            logger.warning("%s The catalog stays as it was.", error.message)
            return
        if catalog != self.engine.runtime.catalog:  # editors keep their own state in the same file
            self.engine.reload(catalog)
            self.report_catalog()

    async def until_stopped(self, work: asyncio.Future[Any]) -> None:
        """Wait for `work`, unless the worker is told to stop first."""
        stop = asyncio.ensure_future(self.engine.stop_asked.wait())
        try:
            await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stop.cancel()
            work.cancel()

    async def finish_in_flight(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.engine.runtime.settings.drain_timeout):
                await self.engine.finish_in_flight()
                await self.gateway.settled()

    async def drain(self) -> None:
        """With no client: stay for the calls in flight and the work that waits."""

        async def drain() -> None:
            self.engine.runtime.draining = True
            await self.gateway.settled()
            await self.engine.drain()

        await self.until_stopped(asyncio.create_task(drain()))
        await self.finish_in_flight()


@asynccontextmanager
async def running(plan: Plan, catalog: Catalog, mode: str) -> AsyncIterator[Worker]:
    async with AsyncExitStack() as stack:
        journal = await Journal.open(plan.home, catalog.settings)
        stack.push_async_callback(journal.close)
        caller = local_caller(catalog.workspace)
        if (token := plan.token) is not None:
            caller = await journal.read(lambda tx: token_caller(tx, token))
        tasks = await stack.enter_async_context(owned_tasks())
        worker = Worker(tasks, plan, catalog, mode, journal, caller)
        stack.callback(forget_servers, plan.home, worker.engine.runtime.id)
        stack.push_async_callback(worker.engine.close)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, worker.engine.stop_asked.set)
        tasks.start_soon(worker.engine.evidence.run)
        stack.callback(asyncio.create_task(worker.engine.housekeeping.run()).cancel)
        yield worker


def run(serving: Coroutine[Any, Any, None]) -> None:
    # What the imports made lives as long as the process, so the collector need not walk it again.
    gc.freeze()
    gc.set_threshold(10_000)
    uvloop.run(serving)


def _release(tether: socket.socket | None) -> None:
    """Let the launcher exit, with status 0."""
    if tether:
        with suppress(OSError), tether:
            tether.send(b"\0")


async def serve_stdio(plan: Plan, tether: socket.socket | None) -> None:
    catalog, loop = plan.load(), asyncio.get_running_loop()
    async with running(plan, catalog, "stdio") as worker:
        if not worker.caller.envelope.isolation:
            worker.engine.runtime.pool.prestart(catalog.servers.values(), worker.caller.principal)
        pipes = ClientPipes()
        worker.to_stderr = pipes.write_errors
        worker.report_catalog()
        server = StdioServer(worker.gateway, pipes, worker.caller, Limits.of(catalog.settings))
        if tether:
            loop.add_reader(tether, server.end, "its launcher was ended")
        await worker.until_stopped(asyncio.ensure_future(server.ended.wait()))
        if tether:
            loop.remove_reader(tether)
        if not server.ended.is_set() and tether:  # in place, a signal is the editor leaving
            await worker.finish_in_flight()
        server.end("its worker was stopped")
        _release(tether)
        if not tether:
            worker.engine.stop_asked.clear()
        await worker.drain()


async def serve_background(plan: Plan, tether: socket.socket | None) -> None:
    async with running(plan, plan.load(), "background") as worker:
        runtime = worker.engine.runtime
        await runtime.journal.write(runtime.enrol)
        ClientPipes().let_go()
        _release(tether)
        await worker.drain()


async def serve_http(plan: Plan, host: str, port: int) -> None:
    from mcp_durable.console.mounting import mounted
    from mcp_durable.engine.overview import Overview
    from mcp_durable.gateway.http import listener
    from mcp_durable.gateway.http.access import Access, require_auth_off_loopback
    from mcp_durable.gateway.http.app import HttpApp

    catalog = plan.load()
    require_auth_off_loopback(host, catalog.settings)
    async with running(plan, catalog, "http") as worker:
        worker.to_stderr = _write_stderr
        worker.report_catalog()
        access = Access(worker.gateway, catalog.settings, host, worker.caller)
        runtime, console = worker.engine.runtime, None
        if catalog.settings.auth is not None:
            operations = lambda settings, actor: Overview(runtime.journal, settings, plan.home, actor)  # noqa: E731
            console = mounted(operations, lambda: runtime.settings, access)
        app, listening = (
            HttpApp(worker.gateway, access, Limits.of(catalog.settings), console),
            listener.bind(host, port),
        )
        if catalog.settings.auth is None and not worker.caller.envelope.isolation:
            worker.engine.runtime.pool.prestart(catalog.servers.values(), worker.caller.principal)
        async with listener.serving(app, listening):
            _write_stderr(f"mcp-durable: serving {listener.url_of(listening)}/mcp\n".encode())
            await worker.engine.stop_asked.wait()
            await worker.finish_in_flight()
            app.sessions.end_all("its worker was stopped")


def _write_stderr(data: bytes) -> None:
    with suppress(OSError):
        os.write(2, data)
