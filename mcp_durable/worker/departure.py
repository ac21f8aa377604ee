"""An HTTP worker's way out, in which no request is lost.

With other replicas to go to, it refuses no request: it serves whatever still reaches it, and closes its port, which
nginx takes as a sign to try the next. Alone, it keeps its port for cancels and replies, and refuses the rest.
Either way, each request that is open when its time is up gets an answer.
"""

import time

import anyio

from mcp_durable.gateway.http.app import HttpApp
from mcp_durable.gateway.http.listener import Listener
from mcp_durable.gateway.http.readiness import Balancer
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.worker.proxy import Proxy

_BETWEEN_LOOKS = 0.05
_TIME_TO_ANSWER = 2.0


async def leave(proxy: Proxy, app: HttpApp, listener: Listener) -> None:
    timeout = proxy.workspace.settings.drain_timeout
    with anyio.move_on_after(timeout):
        heirs = await proxy.shutdown.look_for_heirs()
        app.sessions.stop_resuming()
        async with owned_tasks() as tasks:
            if heirs:
                tasks.start_soon(proxy.shutdown.pass_work_on)
                listener.stop_keeping_alive()
                await _until_port_can_close(proxy, app.balancer, heirs, longest=timeout / 2)
                await listener.close()
                proxy.gateway.end_listening()
                await _until_clients_have_gone(app, listener)
            await proxy.finish_in_flight()
    await proxy.shutdown.stop_upstreams()
    with anyio.move_on_after(_TIME_TO_ANSWER):
        await proxy.gateway.settled()
    app.cut_off()


async def _until_port_can_close(proxy: Proxy, balancer: Balancer, heirs: list[float], *, longest: float) -> None:
    """After the time that the balancer needs, it stays open for probes, until a request shows that it must not."""
    began, notice = time.monotonic(), balancer.needs_us_for(heirs)
    async with owned_tasks() as tasks:
        finishing = tasks.start_soon(proxy.finish_in_flight)
        with anyio.move_on_after(longest):
            await anyio.sleep(notice)
            while finishing.status is anyio.TaskHandle.Status.PENDING and balancer.called_at < began + notice:
                await anyio.sleep(_BETWEEN_LOOKS)


async def _until_clients_have_gone(app: HttpApp, listener: Listener) -> None:
    while listener.has_clients:
        app.sessions.end_streams()
        listener.close_idle()
        await anyio.sleep(_BETWEEN_LOOKS)
