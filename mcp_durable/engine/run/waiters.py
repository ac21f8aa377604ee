"""The calls that this worker is working on or waiting for, and the requests that wait.

An `ActiveCall` is a copy of a call's record, kept current as commits are heard of. It is there from the commit that
seats a request, so no change can slip by before that request begins to wait.
"""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any, Protocol

from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.engine.run.turns import Turn, Turns
from mcp_durable.engine.steps.deliver import OpenRequest
from mcp_durable.engine.steps.record_outcome import Answer
from mcp_durable.upstream.contract import ClientIdentity

_UNSTORED_ANSWERS = 128
_CANCEL_WAIT = 1.0


class ClientGone(Exception):
    """The client can no longer be asked."""


class Channel(Protocol):
    """The way back to the client that made one request."""

    def stands_for(self, call_id: str) -> None:
        """This is the id that the request's call will have, if it is admitted as a new one."""
        ...

    def notified(self, method: str, params: JsonObject) -> None: ...

    def can_ask(self, method: str) -> bool:
        """Whether the client takes this question as a request of its own."""
        ...

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        """Raises `ClientGone`."""
        ...


class Waiter(OpenRequest, eq=False, kw_only=True):
    """One open request that stands for a call."""

    client: ClientIdentity
    relayed: JsonObject
    """What an outer proxy sent for the upstream. It may hold a token, so it is never stored."""
    active: "ActiveCall | None" = None
    tells_outcome: bool = False
    """Its response says how the call came out."""
    given_up: bool = False
    """Its client has sent the call again. It is still answered, but nobody is counted on to read that."""


class Signal:
    """Wakes everyone who waits; each then looks again at what it waits for."""

    def __init__(self) -> None:
        self._waiting: list[asyncio.Future[None]] = []

    def wake(self, _: object = None) -> None:
        for future in self._waiting:
            if not future.done():
                future.set_result(None)
        self._waiting.clear()

    def wait(self, timeout: float | None = None) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[None] = loop.create_future()
        self._waiting.append(future)
        if timeout is not None:
            timer = loop.call_later(timeout, self.wake)
            future.add_done_callback(lambda _: timer.cancel())
        return future


class ActiveCall(Signal):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call = call
        self.channels: dict[Waiter, Channel] = {}
        self.running = False
        """A task of this worker is working on it."""
        self.turn: Turn | None = None
        self.request: JsonObject | None = None
        """Kept here only when the journal may not have it."""
        self.relayed: JsonObject = {}
        self.answer: Answer | None = None
        """Saves reading it back."""
        self.provisional: Call | None = None
        """The call as it will be once the journal takes its answer."""
        self.fault: str | None = None
        """Why the journal does not have the outcome yet."""
        self.notice: str | None = None
        """A sentence to add to the answer."""
        self.unrecorded_cancel: str | None = None
        """The reason of a cancel that the journal does not have yet."""

    def update(self, call: Call) -> None:
        if call.version >= self.call.version:
            self.call, self.provisional, self.fault = call, None, None
            self.wake()

    def end_turn(self) -> None:
        if self.turn:
            self.turn.end()
            self.turn = None

    def is_awaited(self, worker_id: str) -> bool:
        """For this worker's own requests it goes by what it has seen, which the journal may not have yet."""
        elsewhere = any(worker != worker_id for worker in self.call.requests.values())
        return elsewhere or any(waiter.report is None for waiter in self.channels)

    def cancel_unless(self, recorded: asyncio.Future[Any], reason: str) -> None:
        """A cancel is recorded first, and then passed on. But it does not wait long for a journal that is down."""

        def pass_on(_: object = None) -> None:
            timer.cancel()
            if not recorded.done() or recorded.exception():
                self.unrecorded_cancel = reason
                self.wake()

        timer = asyncio.get_running_loop().call_later(_CANCEL_WAIT, pass_on)
        recorded.add_done_callback(pass_on)

    def give_up(self, span_ids: Collection[str]) -> None:
        for waiter in self.channels:
            waiter.given_up |= waiter.joining.span_id in span_ids

    def notify(self, method: str, params: JsonObject) -> None:
        for channel in self.channels.values():
            channel.notified(method, params)


Holders = dict[str, set[str]]
"""By a call's id: the workspaces of this worker that hold it, by the ids of their rows."""


class ActiveCalls:
    def __init__(self, worker_id: str, holders: Holders) -> None:
        self.by_id: dict[str, ActiveCall] = {}
        self.unstored: dict[str, JsonObject] = {}
        """The latest answers that the journal does not have, by call id."""
        self.turns = Turns()
        self.looked = Signal()
        """The scheduler has looked at the journal for this workspace, or tried to. It does when an envelope dies."""
        self._worker_id = worker_id
        self._holders = holders

    def hold(self, call: Call) -> ActiveCall:
        active = self.by_id.get(call.id)
        if active is None:
            active = self.by_id[call.id] = ActiveCall(call)
            self._holders.setdefault(call.id, set()).add(self._worker_id)
        elif call.version > active.call.version:
            active.update(call)
        return active

    def release(self, active: ActiveCall) -> None:
        if not (active.channels or active.running or self._worker_id in active.call.requests.values()):
            self.by_id.pop(active.call.id, None)
            self._stop_hearing_of(active.call.id)

    def let_go(self) -> None:
        """Its workspace is ending."""
        for call_id in self.by_id:
            self._stop_hearing_of(call_id)

    def _stop_hearing_of(self, call_id: str) -> None:
        if holders := self._holders.get(call_id):
            holders.discard(self._worker_id)
            if not holders:
                del self._holders[call_id]

    def publish(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if active := self.by_id.get(call.id):
                active.update(call)
                self.release(active)
            elif self._worker_id in call.requests.values():
                self.hold(call)

    def versions(self) -> dict[str, int]:
        return {call_id: active.call.version for call_id, active in self.by_id.items()}

    def looks_on_at(self, call: Call) -> bool:
        """It holds a call that may yet change, and is not tied to it: its caller has left, and may come back."""
        if self._worker_id == call.owner or self._worker_id in call.requests.values():
            return False
        return call.id in self.by_id and (call.open or call.uncertain)

    def looks_on(self) -> bool:
        return any(self.looks_on_at(active.call) for active in self.by_id.values())

    def keep_unstored(self, call_id: str, answer: JsonObject) -> None:
        self.unstored[call_id] = answer
        if len(self.unstored) > _UNSTORED_ANSWERS:
            del self.unstored[next(iter(self.unstored))]
