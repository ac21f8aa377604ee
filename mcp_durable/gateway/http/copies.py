"""One replica's copy of a session, kept in step with the journal and with the other replicas' copies.

What the client sets here is stored before it is answered. What it has set elsewhere is made again here, as requests
that nobody hears. A cancel or a reply that is not for this copy is posted to the others, and what is for the client
goes to the copy that has its stream.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace as replace_field
from itertools import count
from typing import Any, Protocol

import anyio
import msgspec
from msgspec.structs import replace

from mcp_durable.core import sessions
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.sessions import Cancel, Handshake, Letter, SessionState
from mcp_durable.core.units import HOUR
from mcp_durable.engine.engine import JournalError
from mcp_durable.engine.sessions import Holder, NewCopy, Stored, StoredSessions
from mcp_durable.gateway.connection import Connection
from mcp_durable.gateway.request import Outlet, Request
from mcp_durable.gateway.resuming import Unheard
from mcp_durable.gateway.server import Gateway
from mcp_durable.wire import messages
from mcp_durable.wire.messages import RequestId

_SET_LEVEL, _SUBSCRIBE, _UNSUBSCRIBE = "logging/setLevel", "resources/subscribe", "resources/unsubscribe"
_ARE_STORED = ("initialize", _SET_LEVEL, _SUBSCRIBE, _UNSUBSCRIBE)
_ROOTS_CHANGED = "notifications/roots/list_changed"
_LONGEST_REASON = 500
_LONGEST_ID = 1024
_MOST_CANCELLED = 128
_TIME_TO_APPLY = 2.0
_BETWEEN_FORWARDS = 0.02
_numbers = count()


class Host(Protocol):
    """The session in memory that a copy stands for."""

    connection: Connection

    def emit(self, message: JsonObject) -> bool: ...

    def take_unsent(self) -> list[JsonObject]: ...

    def end_stream(self) -> None: ...

    def let_go(self, log: str, after: int) -> None: ...

    def vanish(self, reason: str) -> None:
        """It has ended elsewhere."""
        ...


class _Again(Unheard):
    def __init__(self) -> None:
        self.done = asyncio.Event()

    async def finish(self, response: Any, status: int | None = None) -> bool:
        self.done.set()
        return True


class _Storing:
    """The outlet of requests that shape the session. The client's next may go to any replica."""

    def __init__(self, copy: "Copy", requests: list[JsonObject], agent: str, outlet: Outlet) -> None:
        self.emit = outlet.emit
        self._copy = copy
        self._requests = requests
        self._agent = agent
        self._outlet = outlet

    async def finish(self, response: Any, status: int | None = None) -> bool:
        succeeded = [each["id"] for each in _each_of(response) if "result" in each]
        for request in self._requests:
            if request.get("id") in succeeded:
                await self._copy.store(request["method"], object_at(request, "params"), self._agent)
        return await self._outlet.finish(response, status)


def _each_of(message: Any) -> list[JsonObject]:
    return [each for each in (message if isinstance(message, list) else [message]) if isinstance(each, dict)]


class Copy:
    def __init__(
        self, host: Host, holder: Holder, gateway: Gateway, turn: asyncio.Lock, forwarding: asyncio.Semaphore
    ) -> None:
        """`forwarding` is all the sessions', so that news for thousands of them leaves the journal room for calls."""
        self.holder = holder
        self.turn = turn
        """Reads of the journal may end in any order, and requests must keep theirs."""
        self._host = host
        self._connection = host.connection
        self._connection.is_shared = gateway.sessions.are_shared
        self._gateway = gateway
        self._stored: StoredSessions = gateway.sessions
        self._forwarding = forwarding
        self._number = 0
        self._is_stored = False
        self._state = SessionState(holder.worker)
        """As this copy has followed it."""
        self._subscriptions: set[str] = set()
        self._cancelled: dict[RequestId, tuple[str | None, float]] = {}
        """The reason of each of the latest cancels, and when it arrived at any replica."""
        self._looked_at = self._touched_at = time.monotonic()
        self._is_forwarding = False

    # Following the journal

    async def restore(self, made: NewCopy) -> None:
        """For a session that began on another replica. Its servers start meanwhile, as they do in a handshake."""
        connection, handshake = self._connection, made.handshake
        self._number, self._is_stored = made.number, True
        connection.is_shared |= made.has_others
        self._again("initialize", handshake.params, {"user-agent": handshake.agent})
        if connection.client:
            connection.client = replace_field(connection.client, revision=handshake.revision)
        connection.finish_handshake()
        await self._follow(made.stored)

    def note_use(self) -> None:
        if (now := time.monotonic()) - self._touched_at > HOUR:
            self._touched_at = now
            self._stored.touch(self.holder)

    async def catch_up(self, since: float) -> None:
        """With all that was stored by then."""
        async with self.turn:
            if self._looked_at < since and self._stored.are_at_hand and not self._connection.closed:
                with suppress(JournalError):
                    await self._look()

    async def _look(self) -> None:
        was_stored, self._looked_at = self._is_stored, time.monotonic()
        stored = await self._stored.look(self.holder, self._state.subscription_changes)
        if stored is None:
            if was_stored:
                self._host.vanish("its session has ended")
            return
        self._is_stored = True
        if not stored.row.is_held:
            await self._stored.copy(self.holder, self._number)
        await self._follow(stored)

    async def _follow(self, stored: Stored) -> None:
        connection, before, state = self._connection, self._state, stored.row.state
        if state == before or connection.closed:
            return
        self._state, made_again = state, []
        for cancel in state.cancels:
            self._remember(cancel.request_id, cancel.reason, cancel.at - stored.now + time.monotonic())
        if state.reported_limit != before.reported_limit:
            connection.facts = replace(connection.facts, reported_limit=state.reported_limit)
        if state.listener not in (before.listener, self.holder.worker):
            self._host.end_stream()
            self.forward_soon()
        if state.log_level and state.log_level != before.log_level:
            connection.log_level = state.log_level
            made_again.append(self._again(_SET_LEVEL, {"level": state.log_level}))
        if (uris := stored.subscriptions) is not None:
            made_again += [self._again(_SUBSCRIBE, {"uri": uri}) for uri in uris - self._subscriptions]
            made_again += [self._again(_UNSUBSCRIBE, {"uri": uri}) for uri in self._subscriptions - uris]
            self._subscriptions = uris
        with anyio.move_on_after(_TIME_TO_APPLY):
            for each in made_again:
                await each.done.wait()

    def _again(self, method: str, params: JsonObject, headers: Mapping[str, str] | None = None) -> _Again:
        request = messages.request(f"mcp-durable/copied/{next(_numbers)}", method, params)
        self._gateway.receive(self._connection, request, outlet := _Again(), headers)
        return outlet

    # What the client sets here

    def storing(self, message: Any, headers: Mapping[str, str], outlet: Outlet) -> Outlet:
        """The outlet for a message's requests."""
        if isinstance(message, dict) and message.get("method") not in _ARE_STORED:
            return outlet
        requests = [each for each in _each_of(message) if each.get("method") in _ARE_STORED]
        return _Storing(self, requests, headers.get("user-agent", "")[:100], outlet) if requests else outlet

    async def store(self, method: str, params: JsonObject, agent: str) -> None:
        async with self.turn:
            if self._connection.closed:
                return
            if method == "initialize":
                await self._begin(agent)
            elif method == _SET_LEVEL:
                await self._change(log_level=params["level"])
            else:
                await self._subscribe(params["uri"], wanted=method == _SUBSCRIBE)

    async def _begin(self, agent: str) -> None:
        connection, client = self._connection, self._connection.client
        if client and connection.id:
            said = client.introduction or {"protocolVersion": client.revision, "clientInfo": {"name": client.name}}
            handshake = Handshake({**said, "capabilities": client.capabilities}, agent, client.revision, client.name)
            begun = self._stored.begin(self.holder, connection.caller, connection.id, handshake)
            self._is_stored |= bool(await self._stored.committed(begun))

    async def _change(self, **fields: Any) -> None:
        await self._stored.committed(self._stored.change(self.holder, lambda state: replace(state, **fields)))
        self._state = replace(self._state, **fields)

    async def _change_in_turn(self, fields: JsonObject) -> None:
        async with self.turn:
            await self._change(**fields)

    async def _subscribe(self, uri: str, *, wanted: bool) -> None:
        state = await self._stored.committed(self._stored.subscribe(self.holder, uri, wanted=wanted))
        if wanted:
            self._subscriptions.add(uri)
        else:
            self._subscriptions.discard(uri)
        if state and state.subscription_changes == self._state.subscription_changes + 1:
            self._state = replace(self._state, subscription_changes=state.subscription_changes)

    # The session's own stream

    def stream_opened(self) -> None:
        if self._state.listener != self.holder.worker:
            self._connection.tasks.start(self._change_in_turn, {"listener": self.holder.worker})

    def forward_soon(self) -> None:
        """There are messages for the client, and no stream here."""
        if self._state.listener != self.holder.worker and not self._is_forwarding:
            self._is_forwarding = True
            self._connection.tasks.start(self._forward)

    async def _forward(self) -> None:
        """What has nowhere to go waits here, until the client opens its stream again."""
        try:
            while True:
                async with self._forwarding:
                    listener = self._state.listener
                    if listener == self.holder.worker or not (unsent := self._host.take_unsent()):
                        return
                    posted = False
                    with suppress(JournalError):
                        posted = await self._stored.tell(self.holder, Letter("emitted", unsent))
                if not posted:
                    for message in unsent:
                        self._host.emit(message)
                    if listener == self._state.listener:
                        return
                await anyio.sleep(_BETWEEN_FORWARDS)
        finally:
            self._is_forwarding = False

    # Cancels, replies and notifications

    def pass_on(self, message: Any, arrived: float) -> list[asyncio.Future[Any]]:
        """Before this copy acts on it: post what may be for another. Returns the writes that its client waits for."""
        writes: list[asyncio.Future[Any] | None] = []
        for each in _each_of(message):
            method = each.get("method")
            if method == "notifications/cancelled":
                writes.append(self._pass_cancel_on(object_at(each, "params"), arrived))
            elif method == _ROOTS_CHANGED and self._connection.is_shared:
                writes.append(self._stored.tell(self.holder, Letter("notified", messages.notification(method, None))))
            elif method is None and sessions.copy_that_asked(each.get("id")) not in (None, self._number):
                writes.append(self._stored.tell(self.holder, Letter("replied", each)))
        return [each for each in writes if each is not None]

    def _pass_cancel_on(self, params: JsonObject, arrived: float) -> asyncio.Future[Any] | None:
        request_id, reason = params.get("requestId"), params.get("reason")
        if not isinstance(request_id, str | int) or not messages.is_request_id(request_id):
            return None
        if len(str(request_id)) > _LONGEST_ID or self._connection.has_answered(request_id):
            return None
        reason = reason[:_LONGEST_REASON] if isinstance(reason, str) else None
        request = self._connection.requests.get(request_id)
        is_only_here = request is not None and not request.away
        self._remember(request_id, reason, arrived)
        noted = self._stored.cancel(self.holder, request_id, reason, arrived, pass_on=not is_only_here)
        return noted if self._connection.is_shared and not is_only_here else None

    async def passed_on(self, writes: list[asyncio.Future[Any]]) -> None:
        """Until they have taken effect, so that a client which waits for its 202 has its messages keep their order.

        Raises `JournalError`: the client must not think that a cancel or a reply has arrived.
        """
        self._share_limit()
        for write in writes:
            await asyncio.shield(write)
        if writes:
            with suppress(JournalError):
                await self._stored.look(self.holder, self._state.subscription_changes)

    def _remember(self, request_id: RequestId, reason: str | None, arrived: float) -> None:
        self._cancelled[request_id] = reason, arrived
        if len(self._cancelled) > _MOST_CANCELLED:
            del self._cancelled[next(iter(self._cancelled))]

    def was_cancelled(self, request_id: RequestId) -> bool:
        return request_id in self._cancelled

    def took(self, requests: list[Request], arrived: float) -> None:
        """They have waited for this copy to catch up, and a cancel may have passed them meanwhile."""
        for request in requests:
            request.arrived_earlier(arrived)
            if (cancel := self._cancelled.get(request.id)) and cancel[1] > arrived:
                self._cancel(request.id, *cancel)

    def _cancel(self, request_id: RequestId, reason: str | None, arrived: float) -> None:
        self._connection.cancelled({"requestId": request_id, "reason": reason}, max(time.monotonic() - arrived, 0))
        self._share_limit()

    def _share_limit(self) -> None:
        """A cancel may have shown how long this client waits."""
        if (limit := self._connection.facts.reported_limit) != self._state.reported_limit:
            self._connection.tasks.start(self._change_in_turn, {"reported_limit": limit})

    def resumed(self, log: str, after: int) -> None:
        """A stream of another copy goes on here."""
        self._stored.tell(self.holder, Letter("resumed", [log, after]))

    # What the other copies say

    def read(self, letter: Letter, offset: float) -> None:
        """`offset` turns the journal's time into the monotonic clock's."""
        connection, body = self._connection, letter.body
        connection.is_shared = True
        connection.finish_handshake()  # its end may have gone to another replica
        match letter.kind:
            case "changed":
                connection.tasks.start(self.catch_up, time.monotonic())
            case "ended":
                self._host.vanish(body)
            case "cancelled":
                cancel = msgspec.convert(body, Cancel)
                self._remember(cancel.request_id, cancel.reason, arrived := cancel.at + offset)
                self._cancel(cancel.request_id, cancel.reason, arrived)
            case "notified" | "replied":
                self._gateway.receive(connection, body, Unheard())
            case "resumed":
                self._host.let_go(*body)
            case "emitted":
                for message in body:
                    self._host.emit(message)
