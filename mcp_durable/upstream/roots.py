"""The roots that one legacy server has been given. It may confine itself to them, so no call may overtake them.

It knows whether the server asks, what it was told, and when it has had time to act on that. Which client shares this
server is left to `sharing`, and putting the question to a client to the gateway.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

import anyio

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform.tasks import owned_tasks
from mcp_durable.wire.messages import INVALID_PARAMS, RpcError

_MOST_BYTES = 64 * 1024
"""Of JSON. Roots are stored with each call."""
_TIME_TO_ASK = 1.0
_TIME_TO_ANSWER = 5.0
"""Then calls go ahead, as they would over a direct connection."""
_TIME_TO_APPLY = 0.25
"""A server does not say when it has taken new roots in, and the reference one looks at the disk first."""


def checked_roots(result: object) -> JsonObject:
    """A client's result of `roots/list`. Raises `RpcError`."""
    if not isinstance(result, dict):
        raise RpcError(INVALID_PARAMS, "The client's roots are not an object.")
    if (size := len(jsontext.encode(result))) > _MOST_BYTES:
        raise RpcError(INVALID_PARAMS, f"The client's roots are {size} bytes; the limit is {_MOST_BYTES}.")
    return result


class Roots:
    def __init__(self, given: JsonObject | None = None) -> None:
        self.given = given
        """A result of `roots/list`: the latest that the server got, or the one that it is to get."""
        self.asked = False
        """The server is known to ask."""
        self.has_client = False
        """It belongs to a connection, whose client is asked if it can be."""
        self.needed_ahead = given is not None
        """It has asked when its client could not be asked, so the roots must be at hand before a call."""
        self._told: JsonObject | None = None
        """What the present process or session got."""
        self._expected_until = self._applied_at = 0.0
        self._open: dict[asyncio.Future[JsonObject], float] = {}
        """Each open question's answer, and until when calls wait for it."""
        self._changed = asyncio.Event()
        self._line = asyncio.Lock()

    @property
    def refused(self) -> bool:
        """The server asks, and there is nothing to tell it."""
        return self.asked and self.given is None

    @property
    def unanswered(self) -> bool:
        return bool(self._open)

    def server_began(self) -> None:
        """A new process or session knows nothing. One whose client has given roots is about to ask for them."""
        self._told = None
        self.expect_question()

    def expect_question(self) -> None:
        if self.given is not None:
            self._expected_until = time.monotonic() + _TIME_TO_ASK

    async def answer(self, ask_client: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """The answer to the server's `roots/list`. A client that is gone leaves its last roots in force."""
        self.asked, self._expected_until = True, 0
        self._changed.set()
        if self.given is not None and not self.has_client:
            return self._tell(self.given)
        reply = await self._reply_of(ask_client)
        if "result" in reply:
            return self._tell(checked_roots(reply["result"]))
        self.needed_ahead = True
        return reply if self.given is None else self._tell(self.given)

    async def _reply_of(self, ask_client: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
        """Or what is supplied first."""
        reply: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()

        async def ask() -> None:
            try:
                said = await ask_client()
            except RpcError as error:
                said = {"error": error.error}
            if not reply.done():
                reply.set_result(said)

        self._open[reply] = time.monotonic() + _TIME_TO_ANSWER
        try:
            async with owned_tasks() as asking:
                asking.start_soon(ask)
                await reply
            return reply.result()
        finally:
            del self._open[reply]
            self._changed.set()

    def supply(self, reply: JsonObject) -> None:
        """The client has replied by another way than the one that the open questions took."""
        for waiting in self._open:
            if not waiting.done():
                waiting.set_result(reply)

    def _tell(self, roots: JsonObject) -> JsonObject:
        if roots != self._told:
            self._applied_at = time.monotonic() + _TIME_TO_APPLY
        self.given = self._told = roots
        return {"result": roots}

    def _time_left(self) -> float:
        return max(self._expected_until, self._applied_at, *self._open.values()) - time.monotonic()

    async def settle(self) -> None:
        """Wait until a call may be sent. Those who wait go on in the order in which they came."""
        async with self._line:
            while (left := self._time_left()) > 0:
                self._changed.clear()
                with anyio.move_on_after(left):
                    await self._changed.wait()
