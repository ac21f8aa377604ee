"""One client, whatever its transport: who it is, its open requests, the questions put to it, and its cancels.

What it learns of a request's end it passes on as a report, and draws no conclusion from.
"""

import asyncio
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct
from msgspec.structs import replace

from mcp_durable.catalog.clients import profile_of
from mcp_durable.core import delivery, jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.delivery import Ending, Report, Waited
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.profiles import SHORTEST_LEARNT, ClientFacts
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.callers import Caller
from mcp_durable.engine.engine import ClientGone, ClientIdentity, Engine
from mcp_durable.gateway.request import Answered, Outlet, Request
from mcp_durable.gateway.tokens import TokenWatch
from mcp_durable.gateway.uncollected import Uncollected
from mcp_durable.platform.tasks import logged
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RequestId

_REMEMBERED = 1024
_MOST_EARLY_BYTES = 32 * 1024


class Prompt(Struct):
    """One round of a held call's questions, which a legacy client is being asked."""

    round: int
    scope: anyio.CancelScope
    open: bool = True

    def is_for(self, call: Call) -> bool:
        return call.round == self.round and call.pause_reason in (PauseReason.INPUT, PauseReason.APPROVAL)

    def withdraw(self) -> None:
        self.scope.cancel()


class Connection:
    def __init__(
        self,
        owner: TaskGroup,
        engine: Engine,
        caller: Caller,
        send: Callable[[JsonObject], bool],
        transport: str,
        facts: ClientFacts,
        uncollected: Uncollected,
        tokens: TokenWatch,
        *,
        stateless: bool,
        asked: int,
        stored_as: str | None,
    ) -> None:
        """`send` carries what belongs to no request. A stateless HTTP request is a connection with no id."""
        self.engine = engine
        self.caller = caller
        self.send = send
        self.id = None if stateless else stored_as or engine.connection_opened()
        self.transport = transport
        self.client: ClientIdentity | None = None
        """Set by `initialize`."""
        self.client_name = ""
        self.facts = facts
        self.uncollected = uncollected
        self.tokens = tokens
        self.initialized = asyncio.Event()
        self.log_level = "debug"
        self.closed = False
        self.is_shared = False
        """Other replicas may serve it too."""
        self.requests: dict[RequestId, Request] = {}
        self.prompts: dict[tuple[str, int], Prompt] = {}
        """By call and round."""
        self.polled: dict[str, tuple[PauseReason, int]] = {}
        """The tasks that it has found held: for what, and in which round."""
        self.tasks = logged(owner, "Asking the client")
        """Those that outlast a request, and end with the connection."""
        self.recognising = asyncio.Lock()
        """Reads of the journal may end in any order, and requests must keep theirs."""
        self._questions: dict[RequestId, asyncio.Future[JsonObject]] = {}
        self._early: list[JsonObject] = []
        self._early_bytes = 0
        self._numbers = itertools.count(asked + 1)
        self._answered: OrderedDict[RequestId, Answered] = OrderedDict()
        self._cut_off: dict[RequestId, Request] = {}
        """The requests that were open when it closed. Their client may yet turn out to have cancelled them."""

    def is_named(self, name: str) -> None:
        if name != self.client_name:
            self.client_name = name
            self.facts = replace(self.facts, profile=profile_of(name))

    def send_once_initialized(self, message: JsonObject) -> None:
        """A server's handshake is over before its client's, and it may speak at once."""
        if self.initialized.is_set():
            self.send(message)
        elif self._early_bytes < _MOST_EARLY_BYTES:
            self._early.append(message)
            self._early_bytes += len(jsontext.encode(message))

    def finish_handshake(self) -> None:
        self.initialized.set()
        early, self._early = self._early, []
        for message in early:
            self.send(message)

    def asker(self, envelope_id: str) -> Hashable:
        """What tells one model's requests from another's. A stateless client has only its name."""
        return envelope_id, self.id, self.client_name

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

    def never_asked(self, question_id: RequestId) -> None:
        """The question was lost with its stream."""
        if (reply := self._questions.get(question_id)) and not reply.done():
            reply.set_exception(ClientGone())

    def has_answered(self, request_id: RequestId) -> bool:
        """With how a call came out, and lately."""
        return request_id in self._answered

    def remember(self, request_id: RequestId, answered: Answered) -> None:
        self._answered[request_id] = answered
        if len(self._answered) > _REMEMBERED:
            self._answered.popitem(last=False)

    def begin(self, request: Request) -> None:
        self.requests[request.id] = request
        self._answered.pop(request.id, None)

    def cancelled(self, params: JsonObject, ago: float = 0) -> None:
        """`ago` is how long the cancel has been on its way from another replica."""
        request_id, reason = params.get("requestId"), params.get("reason")
        if not isinstance(request_id, str | int):
            return
        if request := self.requests.get(request_id):
            request.abandon(self._read_cancel(reason, request.waited(ago)))
        elif request := self._cut_off.get(request_id):
            request.cancel_after_all(delivery.of_cancel(reason, time.time(), request.waited()))
        elif answered := self._answered.pop(request_id, None):
            waited = Waited(time.monotonic() - ago - answered.clock_began, answered.limit, self.facts)
            if delivery.takes_back(report := self._read_cancel(reason, waited)):
                self.engine.deliveries.take_back(self.caller, answered.call_id, report.reason)
                self.uncollected.add(self.asker(answered.envelope_id), answered.call_id)

    def _read_cancel(self, reason: object, waited: Waited) -> Report:
        report = delivery.of_cancel(reason, time.time(), waited)
        if report.ending is Ending.TIMED_OUT and not report.inferred and waited.seconds >= SHORTEST_LEARNT:
            self.facts = replace(self.facts, reported_limit=waited.seconds)
        return report

    def never_read(self, request_id: RequestId) -> None:
        """The response to this request was still in the pipe when the client went."""
        if answered := self._answered.pop(request_id, None):
            self.engine.deliveries.take_back(self.caller, answered.call_id, "its client ended without reading it")

    def interrupted(self) -> None:
        """It was closed by Ctrl-C. That is learnt a moment after the close, since the client dies of it too."""
        report = Report(Ending.CANCELLED, time.time(), "it was interrupted with Ctrl-C")
        for request in self._cut_off.values():
            request.cancel_after_all(report)
        if self.id:
            self.engine.deliveries.interrupt(self.id, self.caller, report)

    def close(self, reason: str) -> None:
        """The client has left. Its calls go on."""
        if self.closed:
            return
        self.closed = True
        self._cut_off = dict(self.requests)
        for request in self._cut_off.values():
            request.abandon(Report(Ending.LEFT, time.time(), reason))
        for reply in self._questions.values():
            if not reply.done():
                reply.set_exception(ClientGone())
        self.tasks.cancel()
        if self.id:
            self.engine.connection_ended(self.id, self.caller, self.client_name, reason)
