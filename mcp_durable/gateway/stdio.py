"""One client on stdio.

This turns lines into messages and messages into lines. What they mean is left to the gateway.

Every line that the client wrote reaches the gateway, in order, before the gateway is told that the client left. An
answer is reported as written only once its last byte is in the pipe.
"""

import asyncio
from functools import partial
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.callers import Caller
from mcp_durable.gateway.backlog import Backlog, Frame, frame_of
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
        self._backlog = Backlog()
        self._pipe_is_full = False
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

    def emit(self, message: JsonObject) -> bool:
        if self.ended.is_set():
            return False
        self._backlog.add(frame_of(message, jsontext.line(message)))
        self._write_backlog()
        return True

    async def finish(self, response: Any, status: int | None = None) -> bool:
        if response is None or self.ended.is_set():
            return False
        if self._pipe_is_full:
            return await self._backlog.add_answer(jsontext.line(response))
        written = self._write(jsontext.line(response))
        return written if isinstance(written, bool) else await asyncio.shield(written)

    def _write(self, data: bytes) -> bool | asyncio.Future[bool]:
        """A full pipe is given one frame at a time. The rest wait in the backlog, which is bounded."""
        written = self._pipes.write(data)
        if not isinstance(written, bool):
            self._pipe_is_full = True
            written.add_done_callback(self._pipe_has_room)
        return written

    def _pipe_has_room(self, _: object) -> None:
        self._pipe_is_full = False
        self._write_backlog()

    def _write_backlog(self) -> None:
        while self._backlog and not self._pipe_is_full:
            frame = self._backlog.take()
            written = self._write(frame.data)
            if isinstance(written, bool):
                frame.report(written)
            else:
                written.add_done_callback(partial(_report, frame))

    def end(self, reason: str) -> None:
        """The client has left. Nothing more is written."""
        if self.ended.is_set():
            return
        self.ended.set()
        self._pipes.read_what_is_left()
        self._pipes.let_go()
        self._lines.finish()
        self._backlog.discard()
        self._gateway.disconnect(self._connection, reason)


def _report(frame: Frame, written: asyncio.Future[bool]) -> None:
    frame.report(written.result())
