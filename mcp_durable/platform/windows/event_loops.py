"""asyncio's loop for Windows, less one fault: it closes a listening socket for good when one accept fails."""

import asyncio
import socket
import sys
from typing import Any

assert sys.platform == "win32"

_AFTER_A_FAILURE = 0.001


class _Proactor(asyncio.IocpProactor):
    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self._accept_one_that_stays(listener))

    async def _accept_one_that_stays(self, listener: socket.socket) -> Any:
        """Any client can make an accept fail, by resetting its connection at once."""
        while True:
            try:
                return await super().accept(listener)
            except OSError:
                if listener.fileno() < 0:
                    raise
            await asyncio.sleep(_AFTER_A_FAILURE)


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio's own task for such an accept fails too, and nobody waits for that."""
    is_accept = "accept_coro" in repr(context.get("future"))
    if not (is_accept and isinstance(context.get("exception"), OSError)):
        loop.default_exception_handler(context)


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.ProactorEventLoop(_Proactor())
    loop.set_exception_handler(_report)
    return loop
