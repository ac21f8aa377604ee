"""The calls that this worker is waiting on or working on, kept current as the journal changes."""

import asyncio
import time
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.outcomes import Answer
from mcp_durable.upstream.contract import ClientProfile

_UNSTORED_ANSWERS = 128


class ClientGone(Exception):
    """The client can no longer be asked."""


class Channel(Protocol):
    """The way back to the client that made one request."""

    def notified(self, method: str, params: JsonObject) -> None: ...

    def can_ask(self, method: str) -> bool:
        """Whether the client takes this question as a request of its own."""
        ...

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        """Raises `ClientGone`."""
        ...


class Departure(NamedTuple):
    reason: str
    cancel: bool = False
    timed_out: bool = False
    disconnect: bool = False
    """The cancel is only a closed stream, which a key or a rule outlasts."""


class Ticket(Struct, eq=False):
    """One request that waits for a call."""

    caller: Caller
    client: ClientProfile
    channel: Channel
    span: JsonObject
    """The request's span, as the `joined` event records it."""
    arrived: float = field(default_factory=time.monotonic)
    call_id: str | None = None
    """Set by the transaction that seats it, so that any later one knows."""
    live: "Live | None" = None
    gone: Departure | None = None


class Signal:
    """Wakes everyone who waits; each then looks again at what it waits for."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop or asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []

    def poke(self, _: object = None) -> None:
        waiting, self._waiting = self._waiting, []
        for future in waiting:
            if not future.done():
                future.set_result(None)

    def wait(self, timeout: float | None = None) -> asyncio.Future[None]:
        future: asyncio.Future[None] = self._loop.create_future()
        self._waiting.append(future)
        if timeout is not None:
            timer = self._loop.call_later(timeout, self.poke)
            future.add_done_callback(lambda _: timer.cancel())
        return future


class Live(Signal):
    def __init__(self, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.call = call
        self.tickets: list[Ticket] = []
        self.runner: asyncio.Task[None] | None = None
        self.request: JsonObject | None = None
        """Kept here only when the journal may not have it."""
        self.answer: Answer | None = None
        """Saves reading it back."""
        self.provisional: Call | None = None
        """The call as it will be once the journal takes its answer."""
        self.fault: str | None = None
        """Why the journal does not have the outcome yet."""
        self.notice: str | None = None
        """A sentence to add to the answer."""
        self.relayed_meta: JsonObject = {}
        """What an outer proxy sent for the upstream. It may hold a token, so it is never stored."""

    def update(self, call: Call) -> None:
        if call.version >= self.call.version:
            self.call, self.provisional, self.fault = call, None, None
            self.poke()

    def notify(self, method: str, params: JsonObject) -> None:
        for ticket in self.tickets:
            ticket.channel.notified(method, params)


class Board:
    def __init__(self, worker_id: str) -> None:
        self._worker_id = worker_id
        self.loop = asyncio.get_running_loop()
        self.lives: dict[str, Live] = {}
        self.cancelling = asyncio.Lock()
        self.unstored: dict[str, JsonObject] = {}
        """The latest answers that the journal does not have, by call id."""

    def hold(self, call: Call) -> Live:
        live = self.lives.get(call.id)
        if live is None:
            live = self.lives[call.id] = Live(call, self.loop)
        elif call.version > live.call.version:
            live.update(call)
        return live

    def release(self, live: Live) -> None:
        if not (live.tickets or live.runner or self._worker_id in live.call.requests.values()):
            self.lives.pop(live.call.id, None)

    def publish(self, calls: Iterable[Call]) -> None:
        """A call with a request of ours is held from its commit on, so no change can slip by before the wait."""
        for call in calls:
            if live := self.lives.get(call.id):
                live.update(call)
                self.release(live)
            elif self._worker_id in call.requests.values():
                self.hold(call)

    def keep_unstored(self, call_id: str, answer: JsonObject) -> None:
        self.unstored[call_id] = answer
        if len(self.unstored) > _UNSTORED_ANSWERS:
            del self.unstored[next(iter(self.unstored))]
