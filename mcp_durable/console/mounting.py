"""The console beside `/mcp`. It is loaded by its first request, so a server where nobody opens it pays nothing."""

from functools import cache

from mcp_durable.engine.desk import Actor
from mcp_durable.engine.runtime import Runtime
from mcp_durable.gateway.http.access import Access
from mcp_durable.gateway.http.responses import App, Receive, Scope, Send


def mounted(runtime: Runtime, access: Access) -> App:
    @cache
    def load() -> App:
        from mcp_durable.console.app import console_app
        from mcp_durable.console.doors import OperatorDoor
        from mcp_durable.engine.overview import Overview

        async def desk_for(actor: Actor) -> Overview:
            return Overview(runtime.journal, runtime.settings, runtime.home, actor)

        return console_app(OperatorDoor(access), desk_for, "/console")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await load()(scope, receive, send)

    return app
