"""Who hears what an upstream says besides its answers: its notifications, and its questions to the client.

It knows which request such a message belongs to, and leaves what to do about it to that request's listener. A
listener's fault never costs the connection, and every question is answered unless it was withdrawn.
"""

import logging
from collections.abc import Callable

import anyio

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.plain import printable
from mcp_durable.platform.tasks import Subtasks
from mcp_durable.upstream.contract import Listener
from mcp_durable.upstream.pending import PendingRequests, UpstreamRequest, task_id_of
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import RequestId, RpcError

logger = logging.getLogger(__name__)

LIST_CHANGES = tuple(f"notifications/{kind}/list_changed" for kind in ("tools", "prompts", "resources"))
_CHANGES = frozenset({*LIST_CHANGES, "notifications/resources/updated"})


def tell(listener: Listener | None, method: str, params: JsonObject) -> None:
    if listener is None:
        return
    try:
        listener.notified(method, params)
    except Exception:
        logger.exception("A listener failed on %s", printable(method))


class MessageRouter:
    """`origin`, in each method, is the request on whose own stream the message arrived."""

    def __init__(self, pending: PendingRequests, tasks: Subtasks, post: Callable[[JsonObject], None]) -> None:
        self.listener: Listener | None = None
        """Hears what belongs to no request. A process that was started ahead of need has none yet."""
        self._pending = pending
        self._tasks = tasks
        self._post = post
        self._questions: dict[RequestId, anyio.CancelScope] = {}

    def notification(self, method: str, params: JsonObject, origin: UpstreamRequest | None) -> None:
        if method == "notifications/progress":
            request = self._pending.find(params.get("progressToken"))
            if request and request.progress_token is not None:
                tell(request.listener, method, {**params, "progressToken": request.progress_token})
        elif method in _CHANGES:
            tell(self.listener, method, messages.without_meta(params, {revisions.SUBSCRIPTION_ID}))
        elif method == "notifications/subscriptions/acknowledged":
            subscription = object_at(params, "_meta").get(revisions.SUBSCRIPTION_ID)
            if request := self._pending.find(subscription) or origin:
                tell(request.listener, method, params)
        else:
            tell(self._listener_of(self._owner(params, origin)), method, params)

    def question(self, question_id: RequestId, method: str, params: JsonObject, origin: UpstreamRequest | None) -> None:
        if method == "ping":
            self._post(messages.response(question_id, {"result": {}}))
            return
        request = self._owner(params, origin)
        if request:
            request.open_questions += 1
        scope = self._questions[question_id] = anyio.CancelScope()
        self._tasks.start(self._answer, question_id, method, params, request, scope)

    def withdraw_question(self, question_id: object) -> bool:
        """Whether there was one with this id."""
        for known, scope in self._questions.items():
            if known == question_id:
                scope.cancel()
                del self._questions[known]
                return True
        return False

    def withdraw_all_questions(self) -> None:
        while self._questions:
            _, scope = self._questions.popitem()
            scope.cancel()

    async def _answer(
        self,
        question_id: RequestId,
        method: str,
        params: JsonObject,
        request: UpstreamRequest | None,
        scope: anyio.CancelScope,
    ) -> None:
        answer = {"error": RpcError(messages.INTERNAL_ERROR, "The client went away.").error}
        try:
            with scope:
                if not scope.cancel_called:
                    answer = await _ask(self._listener_of(request), method, params)
        finally:
            if request:
                request.open_questions -= 1
            if self._questions.get(question_id) is scope:
                del self._questions[question_id]
                self._post(messages.response(question_id, answer))

    def _listener_of(self, request: UpstreamRequest | None) -> Listener | None:
        return request.listener if request else self.listener

    def _owner(self, params: JsonObject, origin: UpstreamRequest | None) -> UpstreamRequest | None:
        """The request that a message with no request id most plausibly belongs to."""
        if origin is not None:
            listening = origin.listener and origin.open and origin.method != revisions.LISTEN
            return origin if listening else None
        candidates = [each for each in self._pending if each.listener and each.in_flight]
        if (task_id := task_id_of(params)) is not None:
            candidates = [each for each in candidates if each.task_id == task_id] or candidates
        if len(candidates) == 1:
            return candidates[0]
        for request in reversed(candidates):
            if not request.open_questions and not request.cancelled:
                return request
        return None


async def _ask(listener: Listener | None, method: str, params: JsonObject) -> JsonObject:
    try:
        if listener is None:
            raise RpcError(messages.METHOD_NOT_FOUND, "No client is connected yet.")
        return await listener.asked(method, params)
    except RpcError as error:
        return {"error": error.error}
    except Exception:
        logger.exception("A listener failed on %s", printable(method))
        return {"error": RpcError(messages.INTERNAL_ERROR, "The client could not be asked.").error}
