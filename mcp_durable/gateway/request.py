"""One request of a client, whatever its transport.

A request ends once: it is answered, or its caller leaves, times out or cancels. This module passes that on to the
engine as a report, and draws no conclusion from it.
"""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Protocol

import anyio
from msgspec import Struct, field

from mcp_durable.core import delivery, jsontext, tracing
from mcp_durable.core.delivery import Ending, Report, Waited
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.meta import ANNOUNCE, CALL
from mcp_durable.core.rights import Rights
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import ClientIdentity, RequestInfo, Tool, Viewpoint, Waiter
from mcp_durable.gateway.resuming import OpenLine
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RequestId
from mcp_durable.wire.transcript import Seat

if TYPE_CHECKING:
    from mcp_durable.gateway.connection import Connection

_UNKNOWN_CLIENT = ClientIdentity()


Role = Literal["own", "twin", "key", "foreign", "wait", "task"]
"""Whose call it is: the request's own, a twin's, the one that its key or its step names, another run's that blocks it,
or one that `durable_wait` or `tasks/result` names."""


class Place(Struct, frozen=True, array_like=True):
    """Where a request waits."""

    call_id: str
    role: Role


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
    turned_away: bool = False
    """It is a retry that was rightly not sent."""
    status: int | None = None
    """An HTTP status other than the one that the answer implies."""


class Answered(Struct):
    """A request whose response told how its call came out. A cancel may have crossed that on the wire."""

    call_id: str
    envelope_id: str
    clock_began: float
    limit: float | None


def passes(level: object, threshold: str | None) -> bool:
    order = revisions.LOG_LEVELS
    return threshold is not None and (level not in order or order.index(str(level)) >= order.index(threshold))


class Request(Struct, eq=False):
    """Also the `Channel` by which its call reaches back to the client."""

    connection: "Connection"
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
    tool: Tool | None = None
    """The upstream's tool whose result it is answered with, where its client will check that."""
    answered_by: str | None = None
    """The server whose own answer its response carries."""
    arrived: float = field(default_factory=time.monotonic)
    arrived_at: float = field(default_factory=time.time)
    line: OpenLine | None = None
    """On stdio, where it can outlive this worker."""
    waiter: Waiter | None = None
    place: Place | None = None
    """Given from the start to one that goes on from another replica."""
    on_placed: Callable[[], None] | None = None
    gone: Report | None = None
    away: Report | None = None
    """Its stream was dropped, and its client may resume it. Its call counts it as having left meanwhile."""
    scope: anyio.CancelScope | None = None
    """Cancelled when it is gone. One that stands for a call has none: its admission must never be cut short."""
    progress: float | None = None
    progress_at: float = 0
    upstream_progress_at: float = 0

    @property
    def viewpoint(self) -> Viewpoint:
        envelope = self.caller.envelope
        return Viewpoint(
            envelope.principal, envelope.isolation, self.client, self.connection.engine.servers_for(self.caller)
        )

    @property
    def rights(self) -> Rights:
        return self.connection.engine.rights(self.caller)

    @property
    def declares_tasks(self) -> bool:
        return self.client.modern and revisions.TASKS_EXTENSION in object_at(self.client.capabilities, "extensions")

    @property
    def log_level(self) -> str | None:
        return self.meta.get(revisions.LOG_LEVEL) if self.client.modern else self.connection.log_level

    @property
    def output_schema(self) -> JsonObject | None:
        listed = self.tool.listed(self.tool.name) if self.tool else {}
        return object_at(listed, "outputSchema") if "outputSchema" in listed else None

    @property
    def clock_began(self) -> float:
        """When its client began the wait that its limit ends."""
        if self.connection.facts.profile.progress_extends_limit:
            return max(self.arrived, self.progress_at)
        return self.arrived

    @property
    def direct_clock_began(self) -> float:
        """The same without our heartbeats, which would keep its client waiting for a stuck server for ever."""
        return min(self.clock_began, max(self.arrived, self.upstream_progress_at))

    def waited(self, ago: float = 0) -> Waited:
        facts, active = self.connection.facts, self.waiter.active if self.waiter else None
        return Waited(time.monotonic() - ago - self.clock_began, facts.limit(active.call if active else None), facts)

    def came_in(self, line: OpenLine) -> None:
        """Its client has waited since that line arrived, perhaps for an earlier worker.

        `arrived_at` stays, since it orders the request among the cancels that came with it.
        """
        self.line = line
        self.arrived = line.line.arrived

    def arrived_earlier(self, arrived: float) -> None:
        self.arrived_at -= self.arrived - arrived
        self.arrived = arrived

    def waits_at(self, place: Place) -> None:
        if place != self.place:
            self.place = place
            if self.on_placed:
                self.on_placed()

    def stands_for(self, call_id: str, *, is_own: bool = True) -> None:
        if self.line:
            self.line.note_seat(self.id, Seat(call_id, is_own))

    def begin_waiting(self, name: str, run: str | None = None) -> Waiter:
        """From here on the request stands for a call. `name` is the tool's or the task's, for its span."""
        connection, engine = self.connection, self.connection.engine
        carrier = self.meta if "traceparent" in self.meta else self.headers or {}
        trace = tracing.parse(carrier["traceparent"], carrier.get("tracestate")) if "traceparent" in carrier else None
        info = RequestInfo(
            self.method, name, str(self.id), connection.transport, connection.id, self.arrived_at, trace, run
        )
        reports_leaving = connection.facts.profile.reports_leaving
        self.waiter = engine.waiter(self.caller, self.client, info, self.relayed, reports_leaving=reports_leaving)
        self.waiter.report = self.gone or self.away
        return self.waiter

    def answered(self, reply: Reply) -> None:
        """Its response was written whole."""
        connection, waiter = self.connection, self.waiter
        del connection.requests[self.id]
        if waiter is None:
            return
        waited, is_fault = self.waited(), not (reply.handed_off or reply.turned_away)
        report = delivery.of_response(reply.answer, time.time(), waited, is_fault=is_fault)
        deliveries = connection.engine.deliveries
        if connection.is_shared and deliveries.hold_back(waiter, report, time.monotonic() - self.arrived):
            connection.tasks.start(deliveries.release_soon, waiter)
        else:
            deliveries.report(waiter, report)
        if report.late:
            self.leave_uncollected()
        elif connection.id and waiter.tells_outcome and waiter.call_id:
            answered = Answered(waiter.call_id, self.caller.envelope.id, self.clock_began, waited.limit)
            connection.remember(self.id, answered)

    @property
    def asker(self) -> Hashable:
        return self.connection.asker(self.caller.envelope.id)

    def leave_uncollected(self) -> None:
        """Its model has heard nothing of its call, and may ask for more."""
        if self.waiter and self.waiter.call_id and not self.connection.closed:
            self.connection.uncollected.add(self.asker, self.waiter.call_id)

    def abandon(self, report: Report) -> None:
        """It will not be answered."""
        if self.gone:
            return
        self.gone = report
        if self.connection.requests.get(self.id) is self:
            del self.connection.requests[self.id]
        if self.waiter:
            if self.waiter.report is self.away:  # leaving was not its last word
                self.waiter.report = None
            self.connection.engine.deliveries.report(self.waiter, report)
        elif self.scope:
            self.scope.cancel()

    def cancel_after_all(self, report: Report) -> None:
        """Its caller had seemed only to leave."""
        if report.ending is Ending.CANCELLED:
            self.gone = report
            if self.waiter:
                self.waiter.report = None
                self.connection.engine.deliveries.report(self.waiter, report)

    def stream_closed(self) -> None:
        """Its HTTP response was closed before it was complete."""
        modern, stopping = self.client.modern, self.connection.engine.stopping
        self.abandon(delivery.of_closed_stream(time.time(), self.waited(), modern=modern, stopping=stopping))

    def step_away(self) -> None:
        if self.away or self.connection.requests.get(self.id) is not self:
            return
        self.away = delivery.of_closed_stream(time.time(), self.waited(), modern=False, stopping=False)
        if self.waiter:
            self.connection.engine.deliveries.step_away(self.waiter, self.away)
            self.leave_uncollected()

    def come_back(self) -> None:
        if self.away and not self.gone:
            if self.waiter and self.waiter.report is self.away:
                self.connection.engine.deliveries.come_back(self.waiter)
            self.away = None

    def notified(self, method: str, params: JsonObject) -> None:
        if self.gone or (method == "notifications/message" and not passes(params.get("level"), self.log_level)):
            return
        if method == "notifications/progress":
            if CALL in (given := object_at(params, "_meta")):  # only we say which call a request stands for
                params = {**params, "_meta": {name: value for name, value in given.items() if name != CALL}}
            self._report(params)
            self.upstream_progress_at = self.progress_at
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
        return not (self.client.modern or self.gone or self.away) and self.connection.can_ask(method)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        given = {name: value for name, value in object_at(params, "_meta").items() if name != revisions.RELATED_TASK}
        if self.related_task:
            given[revisions.RELATED_TASK] = {"taskId": self.related_task}
        if given or "_meta" in params:
            params = {**params, "_meta": given}
        if params.get("mode") == "url" and "elicitationId" not in params:  # a modern server's; 2025 needs the id
            params = {**params, "elicitationId": jsontext.digest(params)}
        return await self.connection.ask(method, params, self.outlet)
