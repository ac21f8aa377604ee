"""A worker that is the `serve` command's own process: over HTTP, or on stdio where none can be detached."""

import os
from contextlib import closing

from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.gateway.stdio import StdioServer
from mcp_durable.platform import interrupts, signals, standard_streams
from mcp_durable.platform.pipes import LossyWriteEnd
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.pipes import ClientPipes
from mcp_durable.wire.transcript import State, Transcript
from mcp_durable.worker.plan import Plan
from mcp_durable.worker.process import running


async def serve_stdio(plan: Plan) -> None:
    with closing(_stderr()) as early_errors:
        await _serve_stdio(plan, early_errors)


async def _serve_stdio(plan: Plan, early_errors: LossyWriteEnd) -> None:
    limits = Limits.of(plan.catalog.settings)
    pipes: ClientPipes | None = None  # until the start can no longer fail, stderr is kept for saying why it did

    def stderr(data: bytes) -> None:
        if pipes:
            pipes.write_errors(data)
        else:
            early_errors.write(data)

    def interrupted() -> None:
        server.interrupt(sent_by_client=interrupts.UNKNOWN_SENDER == "parent")  # a handler is not told who sent it
        proxy.stop_asked.set()

    async with running(plan, os.environ) as worker, worker.serving(plan, stderr) as proxy:
        early_errors.close()
        pipes = ClientPipes(standard_streams.take())
        if plan.mode == "background":
            pipes.let_go()
            await proxy.drain()
            return
        proxy.prestart()
        proxy.workspace.report_catalog()
        with closing(Transcript(State(), limits.size, share=lambda descriptor: None)) as transcript:
            server = StdioServer(proxy.gateway, pipes, transcript, proxy.caller, limits)
            signals.on_interrupt(interrupted)
            await proxy.until_stopped(server.ended.wait)
            server.end("its worker was stopped")  # here a signal is the editor leaving
            await server.finish_with_client()
        proxy.stop_asked.clear()
        await proxy.drain()


async def serve_http(plan: Plan, host: str, port: int) -> None:
    with closing(_stderr()) as errors:
        await _serve_http(plan, host, port, errors)


async def _serve_http(plan: Plan, host: str, port: int, errors: LossyWriteEnd) -> None:
    from mcp_durable.console.mounting import mounted
    from mcp_durable.gateway.http import listener
    from mcp_durable.gateway.http.access import Access, require_auth_off_loopback
    from mcp_durable.gateway.http.app import HttpApp
    from mcp_durable.worker import departure

    def operations(actor: Actor) -> Operations:
        return Operations(worker.journal, proxy.workspace.settings, plan.home, plan.catalog.environ, actor)

    settings = plan.catalog.settings
    require_auth_off_loopback(host, settings)
    async with running(plan, os.environ) as worker, worker.serving(plan, errors.write) as proxy:
        proxy.workspace.report_catalog()
        access = Access(proxy.gateway, lambda: proxy.workspace.settings, host, proxy.caller)
        console = None if settings.auth is None else mounted(operations, access, lambda: proxy.workspace.settings)
        app = HttpApp(proxy.gateway, access, Limits.of(settings), worker.evidence.metrics, console)
        listening = listener.bind(host, port)
        proxy.presence.began_listening()
        if settings.auth is None:
            proxy.prestart()
        async with listener.serving(app, listening) as serving:
            errors.write(f"mcp-durable: serving {listener.url_of(listening)}/mcp\n".encode())
            await proxy.stop_asked.wait()
            await departure.leave(proxy, app, serving)


def _stderr() -> LossyWriteEnd:
    """What nobody reads is dropped, or a server that floods its stderr would stall the worker."""
    try:
        return LossyWriteEnd(os.dup(2))
    except OSError:  # a service may have none
        return LossyWriteEnd(os.open(os.devnull, os.O_WRONLY))
