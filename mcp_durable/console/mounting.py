"""The console beside `/mcp`, for the operators of a team's server.

It is loaded by its first request, so a server where nobody opens it pays nothing.
"""

from collections.abc import Callable
from functools import cache

from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_durable.catalog.settings import Settings
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.operations import Operations
from mcp_durable.gateway.http.access import Access


def mounted(operations: Callable[[Actor], Operations], access: Access, settings: Callable[[], Settings]) -> ASGIApp:
    async def operations_for(actor: Actor) -> Operations:
        return operations(actor)

    @cache
    def load() -> ASGIApp:
        from mcp_durable.console.app import console_app
        from mcp_durable.console.doors import OperatorDoor

        return console_app(OperatorDoor(access, settings), operations_for, "/console")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await load()(scope, receive, send)

    return app
