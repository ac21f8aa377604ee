"""Who hears what an upstream says besides its answers: its notifications, and its questions to the client.

It knows which request such a message belongs to, and leaves what to do about it to that request's listener. A message
that names no request goes only to someone who may see all that it could be about. A listener's fault never costs the
connection, and every question is answered unless it was withdrawn.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import anyio

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.ownership import Owners, UnreportedWork, common_ancestor, is_delegate, may_see
from mcp_durable.core.plain import printable
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.upstream.contract import Listener, ServerListener
from mcp_durable.upstream.pending import PendingRequests, UpstreamRequest, task_id_of
from mcp_durable.upstream.roots import Roots
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import Limits, RequestId, RpcError

logger = logging.getLogger(__name__)

LIST_CHANGES = tuple(f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources"))
_CHANGES = frozenset({*LIST_CHANGES, "notifications/resources/updated"})
MOST_QUESTIONS = 1000
"""Open at once on one connection. Together they may take as much memory as one message."""


class _Address(NamedTuple):
    request: UpstreamRequest | None
    """The one whose listener gets the message. With none, the server's listener does."""
    whose: str | None
    """The common ancestor of all who may have caused it."""


def tell(listener: Listener | None, method: str, params: JsonObject) -> None:
    if listener is None:
        return
    try:
        listener.notified(method, params)
    except Exception:
        logger.exception("A listener failed on %s", printable(method))


class MessageRouter:
    """`origin`, in each method, is the request on whose own stream the message arrived."""

    def __init__(
        self, pending: PendingRequests, tasks: Subtasks, post: Callable[[JsonObject], None], limits: Limits
    ) -> None:
        self.listener: ServerListener | None = None
        """Hears what belongs to no request. A process that was started ahead of need has none yet."""
        self.owners = Owners()
        self.roots = Roots()
        self._pending = pending
        self._tasks = tasks
        self._post = post
        self._limits = limits
        self._unreported = UnreportedWork()
        self._asks_unprompted = False
        """It has asked a question while it had no work, so any later one may be about an answered request."""
        self._questions: dict[RequestId, anyio.CancelScope] = {}
        self._open_questions = self._open_bytes = 0

    def note_unreported_work(self, owner: str) -> None:
        self._unreported.add(owner, time.monotonic())

    # Notifications

    def notification(self, method: str, params: JsonObject, origin: UpstreamRequest | None) -> None:
        if method == "notifications/progress":
            request = self._pending.find(params.get("progressToken"))
            if request and request.progress_token is not None:
                tell(request.listener, method, {**params, "progressToken": request.progress_token})
        elif method in _CHANGES:
            tell(self.listener, method, messages.without_meta(params, {revisions.SUBSCRIPTION_ID}))
        elif method == "notifications/subscriptions/acknowledged":
            subscription = object_at(params, "_meta").get(revisions.SUBSCRIPTION_ID)
            request = self._pending.find(subscription) or origin
            if request and request.method == revisions.LISTEN:
                tell(request.listener, method, params)
        else:
            address = self._named(params, origin) or self._unnamed(self.owners.common, origin)
            tell(self._listener_at(address), method, params)

    # Questions

    def question(
        self, question_id: RequestId, method: str, params: JsonObject, origin: UpstreamRequest | None, size: int
    ) -> None:
        """`size` is its footprint."""
        if method == "ping":
            self._post(messages.response(question_id, {"result": {}}))
            return
        if refusal := self._too_many(size):
            self._post(messages.response(question_id, {"error": refusal.error}))
            return
        address = self._named(params, origin) or self._unnamed(self._asked_for(method), origin)
        self._count_question(address, size, 1)
        scope = self._questions[question_id] = anyio.CancelScope()
        self._tasks.start(self._answer, question_id, method, params, address, size, scope)

    def withdraw_question(self, question_id: object) -> bool:
        """Whether there was one with this id."""
        if not isinstance(question_id, str | int) or question_id not in self._questions:
            return False
        self._questions.pop(question_id).cancel()
        return True

    def withdraw_all_questions(self) -> None:
        while self._questions:
            _, scope = self._questions.popitem()
            scope.cancel()

    def _too_many(self, size: int) -> RpcError | None:
        if self._open_questions >= MOST_QUESTIONS:
            why = f"{self._open_questions} questions are open already, which is the limit"
        elif (total := self._open_bytes + size) > self._limits.memory:
            why = f"the open questions would take {total} bytes of memory; the limit is {self._limits.memory}"
        else:
            return None
        return RpcError(messages.INVALID_REQUEST, f"The client was not asked: {why}.")

    def _count_question(self, address: _Address, size: int, step: int) -> None:
        self._open_questions += step
        self._open_bytes += step * size
        if address.request:
            address.request.open_questions += step

    async def _answer(
        self,
        question_id: RequestId,
        method: str,
        params: JsonObject,
        address: _Address,
        size: int,
        scope: anyio.CancelScope,
    ) -> None:
        answer = {"error": RpcError(messages.INTERNAL_ERROR, "The client went away.").error}
        try:
            with scope:
                if not scope.cancel_called:
                    answer = await self._ask(address, method, params)
        finally:
            self._count_question(address, size, -1)
            if self._questions.get(question_id) is scope:
                del self._questions[question_id]
                self._post(messages.response(question_id, answer))

    async def _ask(self, address: _Address, method: str, params: JsonObject) -> JsonObject:
        ask = partial(self._ask_listener, address, method, params)
        try:
            return await (self.roots.answer(ask) if method == "roots/list" else ask())
        except RpcError as error:
            return {"error": error.error}
        except Exception:
            logger.exception("A listener failed on %s", printable(method))
            return {"error": RpcError(messages.INTERNAL_ERROR, "The client could not be asked.").error}

    async def _ask_listener(self, address: _Address, method: str, params: JsonObject) -> JsonObject:
        if (listener := self._listener_at(address)) is None:
            raise RpcError(messages.METHOD_NOT_FOUND, "No client is connected yet.")
        await self._require_living(address.request)
        answer = await listener.asked(method, params)
        await self._require_living(address.request)
        return answer

    async def _require_living(self, request: UpstreamRequest | None) -> None:
        """A request may go on after its caller's token has died, but that caller has no more say in it."""
        if request and is_delegate(request.owner) and self.listener and not await self.listener.lives(request.owner):
            raise RpcError(messages.INVALID_REQUEST, "The client cannot be asked: its envelope token is dead.")

    # Whose a message is

    def _listener_at(self, address: _Address) -> Listener | None:
        if address.request:
            return address.request.listener
        return self.listener and self.listener.within(address.whose)

    def _named(self, params: JsonObject, origin: UpstreamRequest | None) -> _Address | None:
        """For a message that says whose it is, by the stream that it came on or by its task."""
        if origin is not None and origin.method != revisions.LISTEN:
            listening = origin.listener and origin.open
            return _Address(origin if listening else None, origin.owner or self.owners.common)
        if (task_id := task_id_of(params)) is None:
            return None
        of_task = [each for each in self._pending if each.listener and each.in_flight and each.task_id == task_id]
        if of_task:
            return _Address(_likeliest(of_task), of_task[0].owner or self.owners.common)
        return self._unnamed(self.owners.common, origin)

    def _asked_for(self, method: str) -> str | None:
        """A server asks on behalf of work that it has not finished, unless it has shown that it does otherwise."""
        in_flight = [each.owner for each in self._pending if each.in_flight and each.owner]
        unreported = self._unreported.owners(time.monotonic())
        if self.owners.common and not (in_flight or unreported or method == "roots/list"):
            self._asks_unprompted = True
        if self._asks_unprompted or not in_flight:
            return self.owners.common
        return common_ancestor(in_flight + unreported)

    def _unnamed(self, whose: str | None, origin: UpstreamRequest | None) -> _Address:
        if origin is not None:  # a subscription's stream carries nothing about other requests
            return _Address(None, whose)
        entitled = [each for each in self._pending if each.listener and each.in_flight and may_see(each.owner, whose)]
        return _Address(_likeliest(entitled), whose)


def _likeliest(requests: list[UpstreamRequest]) -> UpstreamRequest | None:
    if len(requests) == 1:
        return requests[0]
    return next((each for each in reversed(requests) if not each.open_questions and not each.cancelled), None)
