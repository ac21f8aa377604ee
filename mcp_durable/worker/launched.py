"""Serving one launcher's client, from the moment that its pipes arrive until its workspace is done."""

import os
from contextlib import ExitStack, closing, suppress

import anyio

from mcp_durable.core.errors import DurableError
from mcp_durable.gateway.stdio import StdioServer
from mcp_durable.launcher.protocol import STAYS, Word
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.wire import transcript as transcripts
from mcp_durable.wire.messages import Limits
from mcp_durable.wire.pipes import ClientPipes
from mcp_durable.wire.transcript import State, Transcript
from mcp_durable.worker.plan import Plan
from mcp_durable.worker.process import Worker
from mcp_durable.worker.proxy import Proxy
from mcp_durable.worker.tether import LauncherGone, Tether

_LAST_WORD_WAIT = 10.0
"""Only for a launcher that is suspended, or starved of CPU. Any other exits at once."""


async def serve(worker: Worker, plan: Plan, tether: Tether) -> None:
    """The launcher has sent its descriptors. Raises `DurableError` if the workspace cannot be opened."""
    descriptors, limits = tether.take_descriptors(), Limits.of(plan.catalog.settings)
    with ExitStack() as stack:
        for earlier in descriptors[3:]:
            stack.callback(os.close, earlier)
        pipes = stack.enter_context(closing(_pipes_of(descriptors[:3])))
        state = transcripts.recover(descriptors[3]) if descriptors[3:] else State()
        async with worker.serving(plan, pipes.write_errors) as proxy:
            if plan.mode == "background":
                await proxy.presence.show_life(None)
                pipes.close()
                tether.say(Word.ENDED)
                await proxy.drain()
                return
            proxy.prestart()
            proxy.workspace.report_catalog()
            transcript = stack.enter_context(closing(Transcript(state, limits.size, tether.share_transcript)))
            server = StdioServer(proxy.gateway, pipes, transcript, proxy.caller, limits)
            await _serve_client(proxy, server, tether)
            await server.finish_with_client()
            stack.close()  # a workspace may drain for an hour
            if not server.was_handed_over:
                await proxy.drain()
    if server.was_handed_over:  # only now does the journal say what became of its calls
        tether.say(Word.STOPPED, server.awaits_next_worker)


def _pipes_of(descriptors: list[int]) -> ClientPipes:
    if len(descriptors) < 3:
        for descriptor in descriptors:
            os.close(descriptor)
        raise DurableError("The worker has too many files open. Raise the limit with `ulimit -n`.")
    return ClientPipes(descriptors)


async def _serve_client(proxy: Proxy, server: StdioServer, tether: Tether) -> None:
    """Until it has left, or the worker is stopped and has let go of it."""
    async with owned_tasks() as watching:
        launcher = watching.create_task(_watch_launcher(proxy, server, tether))
        await proxy.until_stopped(server.ended.wait)
        if not server.ended.is_set():
            server.begin_to_stop()
            watching.start_soon(_finish_and_hand_over, proxy, server)
            await server.ended.wait()
        if server.was_handed_over:
            return
        tether.say_last(Word.ENDED)
        # Ctrl-C ends a client and its launcher together, so input may end before the launcher has said so.
        with anyio.move_on_after(_LAST_WORD_WAIT):
            await launcher.wait()


async def _finish_and_hand_over(proxy: Proxy, server: StdioServer) -> None:
    await proxy.finish_in_flight()
    server.hand_over()


async def _watch_launcher(proxy: Proxy, server: StdioServer, tether: Tether) -> None:
    """A launcher that dies of SIGINT says who sent it."""
    with suppress(LauncherGone):
        (sender,) = await tether.hear()
        if sender != STAYS:
            proxy.workspace.directory.pool.note_interrupt()
            server.interrupt(sent_by_client=sender == "parent")
    server.end("its launcher was ended")
