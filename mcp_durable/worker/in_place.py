"""A worker that is the `serve` command's own process: over HTTP, or on stdio where none can be detached."""

import asyncio
import os
import select
import signal
from contextlib import closing, suppress

from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.gateway.stdio import StdioServer
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.pipes import ClientPipes, take_standard_streams
from mcp_durable.wire.transcript import State, Transcript
from mcp_durable.worker.plan import Plan
from mcp_durable.worker.process import running


async def serve_stdio(plan: Plan) -> None:
    limits = Limits.of(plan.catalog.settings)
    pipes: ClientPipes | None = None  # until the start can no longer fail, stderr is kept for saying why it did

    def stderr(data: bytes) -> None:
        if pipes:
            pipes.write_errors(data)
        else:
            _write_stderr(data)

    def interrupted() -> None:
        server.interrupt(sent_by_client=True)  # a handler is not told who sent it
        proxy.stop_asked.set()

    async with running(plan, os.environ) as worker, worker.serving(plan, stderr) as proxy:
        pipes = ClientPipes(take_standard_streams())
        if plan.mode == "background":
            pipes.let_go()
            await proxy.drain()
            return
        proxy.prestart()
        proxy.workspace.report_catalog()
        with closing(Transcript(State(), limits.size, share=lambda descriptor: None)) as transcript:
            server = StdioServer(proxy.gateway, pipes, transcript, proxy.caller, limits)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted)
            await proxy.until_stopped(server.ended.wait)
            server.end("its worker was stopped")  # here a signal is the editor leaving
            await server.finish_with_client()
        proxy.stop_asked.clear()
        await proxy.drain()


async def serve_http(plan: Plan, host: str, port: int) -> None:
    from mcp_durable.console.mounting import mounted
    from mcp_durable.gateway.http import listener
    from mcp_durable.gateway.http.access import Access, require_auth_off_loopback
    from mcp_durable.gateway.http.app import HttpApp
    from mcp_durable.worker import departure

    def operations(actor: Actor) -> Operations:
        return Operations(worker.journal, proxy.workspace.settings, plan.home, plan.catalog.environ, actor)

    settings = plan.catalog.settings
    require_auth_off_loopback(host, settings)
    async with running(plan, os.environ) as worker, worker.serving(plan, _write_stderr) as proxy:
        proxy.workspace.report_catalog()
        access = Access(proxy.gateway, lambda: proxy.workspace.settings, host, proxy.caller)
        console = None if settings.auth is None else mounted(operations, access, lambda: proxy.workspace.settings)
        app = HttpApp(proxy.gateway, access, Limits.of(settings), worker.evidence.metrics, console)
        listening = listener.bind(host, port)
        proxy.presence.began_listening()
        if settings.auth is None:
            proxy.prestart()
        async with listener.serving(app, listening) as serving:
            _write_stderr(f"mcp-durable: serving {listener.url_of(listening)}/mcp\n".encode())
            await proxy.stop_asked.wait()
            await departure.leave(proxy, app, serving)


def _write_stderr(data: bytes) -> None:
    """What nobody reads is dropped, or a server that floods its stderr would stall the worker."""
    with suppress(OSError):
        for start in range(0, len(data), select.PIPE_BUF):
            if not select.select([], [2], [], 0)[1]:
                return
            os.write(2, data[start : start + select.PIPE_BUF])
