"""One client, and one of its requests. Neither knows the transport.

A request ends once: it is answered, or its caller leaves, times out or cancels. This module passes that on to the
engine as a report, and draws no conclusion from it.
"""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct, field

from mcp_durable.core import delivery, jsontext, tracing
from mcp_durable.core.calls import Call
from mcp_durable.core.delivery import Ending, Report
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.meta import ANNOUNCE, CALL
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import ClientGone, ClientIdentity, Engine, RequestInfo, Viewpoint, Waiter
from mcp_durable.platform.tasks import logged
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RequestId

_REMEMBERED = 1024
_UNKNOWN_CLIENT = ClientIdentity()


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
    handed_off: bool = False
    status: int | None = None
    """An HTTP status other than the one that the answer implies."""


class Prompt(Struct):
    """One round of a held call's questions, which a legacy client is being asked."""

    round: int
    scope: anyio.CancelScope
    open: bool = True

    def is_for(self, call: Call) -> bool:
        return call.round == self.round and call.pause_reason in (PauseReason.INPUT, PauseReason.APPROVAL)

    def withdraw(self) -> None:
        self.scope.cancel()


def passes(level: object, threshold: str | None) -> bool:
    order = revisions.LOG_LEVELS
    return threshold is not None and (level not in order or order.index(str(level)) >= order.index(threshold))


class Connection:
    def __init__(
        self,
        owner: TaskGroup,
        engine: Engine,
        caller: Caller,
        send: Callable[[JsonObject], bool],
        transport: str,
        *,
        stateless: bool,
    ) -> None:
        """`send` carries what belongs to no request. A stateless HTTP request is a connection with no id."""
        self.engine = engine
        self.caller = caller
        self.send = send
        self.id = None if stateless else engine.connection_opened()
        self.transport = transport
        self.client: ClientIdentity | None = None
        """Set by `initialize`."""
        self.client_name = ""
        self.initialized = asyncio.Event()
        self.log_level = "debug"
        self.closed = False
        self.requests: dict[RequestId, Request] = {}
        self.prompts: dict[tuple[str, int], Prompt] = {}
        """By call and round."""
        self.tasks = logged(owner, "Asking the client")
        """Those that outlast a request, and end with the connection."""
        self.recognising = asyncio.Lock()
        """Reads of the journal may end in any order, and requests must keep theirs."""
        self._questions: dict[RequestId, asyncio.Future[JsonObject]] = {}
        self._numbers = itertools.count(1)
        self._answered: OrderedDict[RequestId, tuple[str, float]] = OrderedDict()
        """The call's id and when its answer was written, for a cancel that crosses that answer on the wire."""

    def can_ask(self, method: str) -> bool:
        needs = revisions.QUESTIONS.get(method)
        return not self.closed and self.client is not None and (needs is None or needs in self.client.capabilities)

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

    def remember(self, request_id: RequestId, call_id: str, written_at: float) -> None:
        self._answered[request_id] = call_id, written_at
        if len(self._answered) > _REMEMBERED:
            self._answered.popitem(last=False)

    def cancelled(self, params: JsonObject) -> None:
        request_id = params.get("requestId")
        if not isinstance(request_id, str | int):
            return
        report = delivery.of_cancel(params.get("reason"), time.time())
        if request := self.requests.get(request_id):
            request.abandon(report)
        elif answered := self._answered.pop(request_id, None):
            self.engine.cancel_after_answer(*answered, report)

    def close(self, reason: str) -> None:
        """The client has left. Its calls go on."""
        if self.closed:
            return
        self.closed = True
        for request in list(self.requests.values()):
            request.abandon(Report(Ending.LEFT, time.time(), reason))
        for reply in self._questions.values():
            if not reply.done():
                reply.set_exception(ClientGone())
        self.tasks.cancel()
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
    client: ClientIdentity = _UNKNOWN_CLIENT
    relayed: JsonObject = {}
    """What an outer proxy sent for the upstream."""
    related_task: str | None = None
    arrived: float = field(default_factory=time.monotonic)
    arrived_at: float = field(default_factory=time.time)
    waiter: Waiter | None = None
    gone: Report | None = None
    scope: anyio.CancelScope | None = None
    """Cancelled when it is gone. One that stands for a call has none: its admission must never be cut short."""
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

    def begin_waiting(self, name: str) -> Waiter:
        """From here on the request stands for a call. `name` is the tool's or the task's, for its span."""
        connection, engine = self.connection, self.connection.engine
        carrier = self.meta if "traceparent" in self.meta else self.headers or {}
        trace = tracing.parse(carrier["traceparent"], carrier.get("tracestate")) if "traceparent" in carrier else None
        info = RequestInfo(self.method, name, str(self.id), connection.transport, connection.id, self.arrived_at, trace)
        self.waiter = engine.waiter(self.caller, self.client, info, self.relayed)
        self.waiter.report = self.gone
        return self.waiter

    def answered(self, reply: Reply) -> None:
        """Its response was written whole."""
        del self.connection.requests[self.id]
        if self.waiter is None:
            return
        report = delivery.of_response(reply.answer, reply.handed_off, time.time())
        self.connection.engine.deliver(self.waiter, report)
        if self.connection.id and self.waiter.tells_outcome and self.waiter.call_id:
            self.connection.remember(self.id, self.waiter.call_id, report.at)

    def abandon(self, report: Report) -> None:
        """It will not be answered."""
        if self.gone:
            return
        self.gone = report
        if self.connection.requests.get(self.id) is self:
            del self.connection.requests[self.id]
        if self.waiter:
            self.connection.engine.deliver(self.waiter, report)
        elif self.scope:
            self.scope.cancel()

    def stream_closed(self) -> None:
        """Its HTTP response was closed before it was complete."""
        stopping = self.connection.engine.stopping
        self.abandon(delivery.of_closed_stream(time.time(), modern=self.client.modern, stopping=stopping))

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
