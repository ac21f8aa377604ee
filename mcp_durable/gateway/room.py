"""Room in memory for the large messages of clients, so that many at once take no more than one of the largest may.

A message takes its room before it is parsed. It keeps it until it is answered and its calls are over, since a call goes
on, with its arguments, when its caller leaves. One that finds no room waits, and is refused if none comes.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from mcp_durable.core.footprint import Footprint
from mcp_durable.core.notices import NOT_TAKEN
from mcp_durable.core.slices import Steps
from mcp_durable.engine.engine import ActiveCall, Signal
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.request import Outlet, Request
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire.messages import INTERNAL_ERROR, Limits, RpcError, parse_in_steps

SMALL = 64 * 1024
"""A message of up to this many bytes takes no room, so it never waits."""

_PATIENCE = 20.0
_BETWEEN_LOOKS = 0.25


class NoRoom(RpcError):
    def __init__(self, why: str) -> None:
        super().__init__(INTERNAL_ERROR, f"{why} {NOT_TAKEN} Try again when they have been answered.")


async def wait_until(has_room: Callable[[], bool], freed: Signal) -> bool:
    """False if that takes too long."""
    give_up = time.monotonic() + _PATIENCE
    while not has_room():
        if (left := give_up - time.monotonic()) <= 0:
            return False
        await freed.wait(left)
    return True


class Room:
    def __init__(self, gateway: Gateway, limits: Limits) -> None:
        self._gateway = gateway
        self._limits = limits
        self._size = limits.memory * 4 // 5  # the rest is for the messages that are still arriving
        self._taken = 0
        self._freed = Signal()

    def fits(self, memory: int) -> bool:
        """Alone, any message does."""
        return not self._taken or self._taken + memory <= self._size

    async def wait_for(self, memory: int) -> None:
        """The room is there until the next `await`. Raises `NoRoom`."""
        if not await wait_until(lambda: self.fits(memory), self._freed):
            why = f"The message would take {memory} bytes of memory, and those under way take {self._taken}"
            raise NoRoom(f"{why}; the limit is {self._size}.")

    def parse(self, frame: bytes | bytearray, measured: Footprint) -> Steps[Any]:
        """A message that `fits`. Its room is held meanwhile, and is there afterwards until the next `await`."""
        self._taken += measured.memory
        try:
            return (yield from parse_in_steps(frame, self._limits, strict=True, measured=measured))
        finally:
            self.give_back(measured.memory)

    def give_back(self, memory: int) -> None:
        self._taken -= memory
        self._freed.wake()

    def receive(
        self,
        connection: Connection,
        message: Any,
        memory: int,
        outlet: Outlet,
        headers: Mapping[str, str] | None = None,
    ) -> list[Request] | None:
        """`Gateway.receive`, for a message that takes this much."""
        if not memory:
            return self._gateway.receive(connection, message, outlet, headers)
        tenant = _Tenant(self, memory, outlet)
        requests = self._gateway.receive(connection, message, tenant, headers)
        if requests is not None:
            tenant.requests = requests
            self._taken += memory
        return requests


class _Tenant:
    """The outlet of a message that has taken room."""

    def __init__(self, room: Room, memory: int, outlet: Outlet) -> None:
        self.emit = outlet.emit
        self.requests: list[Request] = []
        self._room = room
        self._memory = memory
        self._outlet = outlet

    async def finish(self, response: Any, status: int | None = None) -> bool:
        calls = [each.waiter.active for each in self.requests if each.waiter and each.waiter.active]
        self.requests = []
        try:
            return await self._outlet.finish(response, status)
        finally:
            asyncio.get_running_loop().call_soon(self._leave_after, calls)

    def _leave_after(self, calls: list[ActiveCall]) -> None:
        if any(each.running for each in calls):
            asyncio.get_running_loop().call_later(_BETWEEN_LOOKS, self._leave_after, calls)
        else:
            self._room.give_back(self._memory)
