"""Reading a request's body, up to a limit on its size and on what all the bodies that are arriving hold together.

A large body that finds no room waits, unread, and is refused if none comes. How long its client may take is left to
the protocol.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import anyio
from starlette.requests import ClientDisconnect, Request

from mcp_durable.engine.engine import Signal
from mcp_durable.gateway.http.responses import HttpError, json_response
from mcp_durable.gateway.room import SMALL, NoRoom, Room, wait_until
from mcp_durable.wire import messages
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.lines import salvage_request_id
from mcp_durable.wire.messages import Limits, RpcError

_WAIT_FOR_AN_ID = 0.1
_MODEST = 4 * 2**20
_KEPT_FOR_THE_MODEST = 8 * 2**20  # so that the largest bodies, if they stall, do not hold up the usual ones


class TooLarge(Exception):
    def __init__(self, size: int, head: bytes) -> None:
        self.size = size
        self.head = head
        """As much of its beginning as had come."""


class BadMessage(Exception):
    """A body that the gateway cannot be given."""

    def __init__(self, request_id: Any, error: RpcError, status: int = 400) -> None:
        self.request_id = request_id if messages.is_request_id(request_id) else None
        self.error = error
        headers = None
        if isinstance(error, NoRoom):
            status, headers = 503, {"retry-after": "1"}
        self.response = json_response(messages.response(self.request_id, {"error": error.error}), status, headers)


class Body(NamedTuple):
    message: Any
    memory: int
    """The room that it needs, and that there is until the next `await`. A small one needs none."""


async def read_body(
    request: Request,
    headers: Mapping[str, str],
    limit: int,
    may_grow: Callable[[bytearray], Awaitable[None]] | None = None,
) -> bytearray:
    """A body that says it is JSON. Raises `TooLarge`. `may_grow` is awaited before more of a large one is read."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "The Content-Type must be application/json.")
    if (declared := int(headers.get("content-length", 0))) > limit:
        raise TooLarge(declared, b"" if "expect" in headers else await _first_part(request))
    body, more = bytearray(), True
    while more:  # `request.stream()` would add 1% to a call
        if may_grow and len(body) > SMALL:
            await may_grow(body)
        part = await request.receive()
        if part["type"] == "http.disconnect":
            raise ClientDisconnect
        body += part.get("body", b"")
        more = part.get("more_body", False)
        if len(body) > limit:
            raise TooLarge(len(body), bytes(body[:SMALL]))
    return body


async def _first_part(request: Request) -> bytes:
    with anyio.move_on_after(_WAIT_FOR_AN_ID):
        return bytes((await request.receive()).get("body", b"")[:SMALL])
    return b""


class Bodies:
    def __init__(self, limits: Limits, room: Room) -> None:
        self._limits = limits
        self._room = room
        self._arriving: dict[object, int] = {}
        """The sizes of the large bodies that are not parsed yet, by their readers."""
        self._arrived = 0
        self._overdrawn: object = None
        """One reader may go on beside the limit, or all might wait for each other."""
        self._room_made = Signal()

    async def read(self, request: Request, headers: Mapping[str, str]) -> Body:
        """Raises `BadMessage`."""
        reader = object()
        try:
            body = await read_body(request, headers, self._limits.size, partial(self._may_grow, reader, headers))
            try:
                if len(body) <= SMALL:
                    return Body(messages.parse(body, self._limits, strict=True), 0)
                return await self._parse_large(reader, body)
            except RpcError as error:
                raise BadMessage(salvage_request_id(body), error) from None
        except TooLarge as error:
            raise BadMessage(
                salvage_request_id(error.head), messages.too_large(error.size, self._limits), 413
            ) from None
        finally:
            if reader in self._arriving:
                self._forget(reader)

    async def _parse_large(self, reader: object, body: bytearray) -> Body:
        self._count(reader, len(body))
        measured = await in_turns(messages.measure_in_steps(body, self._limits))
        await self._room.wait_for(measured.memory)
        return Body(await in_turns(self._room.parse(body, measured)), measured.memory)

    async def _may_grow(self, reader: object, headers: Mapping[str, str], body: bytearray) -> None:
        def may_go_on() -> bool:
            has_room = self._arrived - self._arriving.get(self._overdrawn, 0) <= most
            if not has_room and self._overdrawn is None:
                self._overdrawn = reader
                self._room_made.wake()
            return has_room or self._overdrawn is reader

        most = self._limits.size // 2
        if 0 < int(headers.get("content-length", 0)) <= _MODEST:
            most += _KEPT_FOR_THE_MODEST
        self._count(reader, len(body))
        if not await wait_until(may_go_on, self._room_made):
            why = f"The bodies that are arriving hold {self._arrived} bytes; the limit is {most}."
            raise BadMessage(salvage_request_id(body), NoRoom(why))

    def _count(self, reader: object, size: int) -> None:
        self._arrived += size - self._arriving.get(reader, 0)
        self._arriving[reader] = size

    def _forget(self, reader: object) -> None:
        self._arrived -= self._arriving.pop(reader)
        if self._overdrawn is reader:
            self._overdrawn = None
        self._room_made.wake()
