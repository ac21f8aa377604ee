"""One client on stdio."""

import asyncio
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import messages
from mcp_durable.wire.lines import LineReader, salvage_id
from mcp_durable.wire.messages import Limits, RpcError
from mcp_durable.wire.pipes import ClientPipes


class StdioServer:
    """Also the `Outlet` of every request, since they share one pipe."""

    def __init__(self, gateway: Gateway, pipes: ClientPipes, caller: Caller, limits: Limits) -> None:
        self._gateway = gateway
        self._pipes = pipes
        self._limits = limits
        self._connection = gateway.connect(caller, self.emit, "pipe")
        self._lines = LineReader(limits, self._line, self._oversized)
        self.ended = asyncio.Event()
        pipes.listen(self._lines.feed, self.end)

    def _line(self, line: bytes) -> None:
        try:
            message = messages.parse(line, self._limits, strict=True)
        except RpcError as error:
            self._gateway.refuse(self, salvage_id(line), error)
        else:
            self._gateway.receive(self._connection, message, self)

    def _oversized(self, size: int, head: bytes, tail: bytes) -> None:
        self._gateway.refuse(self, salvage_id(head, tail), messages.too_large(size, self._limits))

    def emit(self, message: Any) -> bool:
        return self._pipes.write(jsontext.line(message)) is not False

    async def finish(self, response: Any, status: int | None = None) -> bool:
        written = response is not None and self._pipes.write(jsontext.line(response))
        return written if isinstance(written, bool) else await written

    def end(self, reason: str) -> None:
        """The caller has left. Nothing more is written."""
        if not self.ended.is_set():
            self.ended.set()
            self._pipes.read_what_is_left()
            self._pipes.let_go()
            self._lines.finish()
            self._gateway.disconnect(self._connection, reason)
