"""One client, and one of its requests. Neither knows the transport."""

import asyncio
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from msgspec import Struct, field

from mcp_durable.core import jsontext
from mcp_durable.core.hand_off import says_timeout
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.meta import ANNOUNCE, CALL
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.directory import Viewpoint
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.live import ClientGone, Departure, Ticket
from mcp_durable.upstream.contract import ClientProfile
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RequestId

_REMEMBERED = 1024
_CROSSING = 5.0
_UNKNOWN_CLIENT = ClientProfile()


class Outlet(Protocol):
    """Where one request's messages go."""

    def emit(self, message: JsonObject) -> bool:
        """Send something ahead of the response. False when it cannot be."""
        ...

    async def finish(self, response: Any, status: int | None = None) -> bool:
        """Whether the response was written. `None` ends the request with no response."""
        ...


class Reply(Struct):
    answer: JsonObject
    """`{"result": …}` or `{"error": …}`."""
    delivers: str | None = None
    """The call whose answer this is."""
    handed_off: bool = False
    status: int | None = None
    """An HTTP status other than the one that the answer implies."""


def passes(level: object, threshold: str | None) -> bool:
    order = revisions.LOG_LEVELS
    return threshold is not None and (level not in order or order.index(str(level)) >= order.index(threshold))


class Connection:
    def __init__(
        self,
        engine: Engine,
        caller: Caller,
        send: Callable[[JsonObject], bool],
        connection_id: str | None,
        transport: str,
    ) -> None:
        """`send` carries what belongs to no request. A stateless HTTP request is a connection with no id."""
        self.engine = engine
        self.caller = caller
        self.send = send
        self.id = connection_id
        self.transport = transport
        self.profile: ClientProfile | None = None
        """Set by `initialize`."""
        self.client_name = ""
        self.initialized = asyncio.Event()
        self.log_level = "debug"
        self.closed = False
        self.requests: dict[RequestId, Request] = {}
        self.prompts: dict[tuple[str, int], asyncio.Task[None]] = {}
        """Questions from the journal that this client is being asked, by call and round."""
        self._questions: dict[RequestId, asyncio.Future[JsonObject]] = {}
        self._numbers = itertools.count(1)
        self._delivered: dict[RequestId, tuple[str, float]] = {}
        if connection_id:
            engine.connection_opened(connection_id)

    def can_ask(self, method: str) -> bool:
        needs = revisions.QUESTIONS.get(method)
        return not self.closed and self.profile is not None and (needs is None or needs in self.profile.capabilities)

    async def ask(self, method: str, params: JsonObject, via: Outlet | None = None) -> JsonObject:
        """Put a request to a legacy client, and return its `{"result": …}` or `{"error": …}`."""
        number = next(self._numbers)
        question = messages.request(number, method, params)
        if self.closed or not ((via and via.emit(question)) or self.send(question)):
            raise ClientGone
        reply: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._questions[number] = reply
        try:
            return await reply
        except asyncio.CancelledError:
            self.send(messages.notification("notifications/cancelled", {"requestId": number, "reason": "withdrawn"}))
            raise
        finally:
            del self._questions[number]

    def replied(self, message: JsonObject) -> None:
        reply = self._questions.get(message["id"]) if messages.is_request_id(message.get("id")) else None
        if reply and not reply.done():
            reply.set_result({"error": message["error"]} if message.get("error") else {"result": message.get("result")})

    def remember_delivery(self, request_id: RequestId, call_id: str) -> None:
        self._delivered[request_id] = call_id, time.monotonic()
        if len(self._delivered) > _REMEMBERED:
            del self._delivered[next(iter(self._delivered))]

    def cancelled(self, params: JsonObject) -> None:
        request_id, reason = params.get("requestId"), params.get("reason")
        if not isinstance(request_id, str | int):
            return
        timed_out = says_timeout(reason)
        if request := self.requests.get(request_id):
            why = reason[:500] if isinstance(reason, str) and reason else "the client cancelled it"
            request.abandon(Departure(why, cancel=not timed_out, timed_out=timed_out))
        elif delivery := self._delivered.pop(request_id, None):
            # Some clients cancel requests long since answered, when a whole turn is aborted. That takes nothing back.
            call_id, at = delivery
            if timed_out or time.monotonic() - at < _CROSSING:
                self.engine.set_delivered(call_id, False)

    def close(self, reason: str) -> None:
        """The client has left. Its calls go on."""
        if self.closed:
            return
        self.closed = True
        for request in list(self.requests.values()):
            request.abandon(Departure(reason))
        for reply in self._questions.values():
            if not reply.done():
                reply.set_exception(ClientGone())
        if self.id:
            self.engine.connection_ended(self.id, self.client_name, reason)


class Request(Struct, eq=False):
    """Also the `Channel` by which its call reaches back to the client."""

    connection: Connection
    id: RequestId
    method: str
    params: JsonObject
    meta: JsonObject
    """The `_meta` of its params."""
    outlet: Outlet
    headers: Mapping[str, str] | None
    caller: Caller
    client: ClientProfile = _UNKNOWN_CLIENT
    relayed: JsonObject = {}
    """What an outer proxy sent for the upstream."""
    related_task: str | None = None
    arrived: float = field(default_factory=time.monotonic)
    ticket: Ticket | None = None
    gone: Departure | None = None
    interruptible: asyncio.Task[None] | None = None
    """Its task, unless it stands for a call, whose admission must never be cut short."""
    progress: float | None = None
    progress_at: float = 0

    @property
    def viewpoint(self) -> Viewpoint:
        envelope = self.caller.envelope
        return Viewpoint(envelope.principal, envelope.isolation, self.client)

    @property
    def declares_tasks(self) -> bool:
        return self.client.modern and revisions.TASKS_EXTENSION in object_at(self.client.capabilities, "extensions")

    @property
    def log_level(self) -> str | None:
        return self.meta.get(revisions.LOG_LEVEL) if self.client.modern else self.connection.log_level

    def abandon(self, departure: Departure) -> None:
        """It will not be answered."""
        if self.gone:
            return
        self.gone = departure
        if self.connection.requests.get(self.id) is self:
            del self.connection.requests[self.id]
        if self.ticket:
            self.connection.engine.leave(self.ticket, departure)
        elif self.interruptible:
            self.interruptible.cancel(departure.reason)

    def stream_closed(self) -> None:
        """Its HTTP response was closed before it was complete."""
        # That is a modern client's only way to cancel. A legacy one has merely left.
        if self.client.modern and not self.connection.engine.runtime.stopping:
            self.abandon(Departure("the client closed its stream", cancel=True, disconnect=True))
        else:
            self.abandon(Departure("its stream was dropped"))

    def notified(self, method: str, params: JsonObject) -> None:
        if self.gone or (method == "notifications/message" and not passes(params.get("level"), self.log_level)):
            return
        if method == "notifications/progress":
            if CALL in (given := object_at(params, "_meta")):  # only we say which call a request stands for
                params = {**params, "_meta": {name: value for name, value in given.items() if name != CALL}}
            self._report(params)
        elif not (self.client.modern and method == "notifications/elicitation/complete"):
            self.outlet.emit(messages.notification(method, params))

    @property
    def wants_announcement(self) -> bool:
        return self.meta.get(ANNOUNCE) is True

    def announce(self, stamped: JsonObject) -> None:
        """Name the call ahead of its answer, which may be an error with no `_meta`, or may never arrive."""
        self._report({"progress": self.progress or 0, **stamped})

    def heartbeat(self, message: str) -> None:
        self._report({"progress": self.progress or 0, "message": message})

    def _report(self, params: JsonObject) -> None:
        """Progress must rise strictly, across heartbeats and attempts, so a step that does not is made a tiny one."""
        token, value = self.meta.get("progressToken"), params.get("progress")
        if token is None or not jsontext.is_number(value) or not -1e300 < value < 1e300:
            return
        if self.progress is not None and value <= self.progress:
            value = self.progress + max(1e-6, abs(self.progress) * 1e-12)
        self.progress, self.progress_at = float(value), time.monotonic()
        self.outlet.emit(
            messages.notification("notifications/progress", {**params, "progressToken": token, "progress": value})
        )

    def can_ask(self, method: str) -> bool:
        return not self.client.modern and not self.gone and self.connection.can_ask(method)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        given = {name: value for name, value in object_at(params, "_meta").items() if name != revisions.RELATED_TASK}
        if self.related_task:
            given[revisions.RELATED_TASK] = {"taskId": self.related_task}
        if given or "_meta" in params:
            params = {**params, "_meta": given}
        if params.get("mode") == "url" and "elicitationId" not in params:  # a modern server's; 2025 needs the id
            params = {**params, "elicitationId": jsontext.digest(params)}
        return await self.connection.ask(method, params, self.outlet)
