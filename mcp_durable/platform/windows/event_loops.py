"""asyncio's loop for Windows, less one fault: it closes a listening socket for good when one accept fails."""

import asyncio
import socket
import sys
from typing import Any

assert sys.platform == "win32"

_CLIENT_LEFT = (64, 1236)  # ERROR_NETNAME_DELETED, ERROR_CONNECTION_ABORTED


def _is_clients_doing(error: object) -> bool:
    return isinstance(error, ConnectionError) or (isinstance(error, OSError) and error.winerror in _CLIENT_LEFT)


class _Proactor(asyncio.IocpProactor):
    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self._accept_one_that_stays(listener))

    async def _accept_one_that_stays(self, listener: socket.socket) -> Any:
        """Any client can make an accept fail, by resetting its connection at once."""
        while True:
            try:
                return await super().accept(listener)
            except OSError as error:
                if not _is_clients_doing(error):
                    raise


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own task for such an accept fails too, and nobody waits for that."""
    is_accept = "accept_coro" in repr(context.get("future"))
    if not (is_accept and _is_clients_doing(context.get("exception"))):
        loop.default_exception_handler(context)


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.ProactorEventLoop(_Proactor())
    loop.set_exception_handler(_report)
    return loop
