"""Putting questions to a legacy client, which takes each as a request of its own.

A modern client gets them in a result instead, and comes back with its replies.
"""

from contextlib import suppress

import anyio

from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.callers import BadToken
from mcp_durable.engine.engine import ClientGone, JournalError, Waiter
from mcp_durable.gateway.connection import Connection, Prompt
from mcp_durable.gateway.request import Request
from mcp_durable.wire.messages import METHOD_NOT_FOUND

_BETWEEN_EMPTY_ROUNDS = 0.25


async def ask_each(request: Request, requests: JsonObject) -> JsonObject:
    """Side by side. Each reply is `{"result": …}` or `{"error": …}`. Raises `ClientGone` or `BadToken`."""
    replies: JsonObject = {}

    async def ask(key: str, question: JsonObject) -> None:
        method = str(question.get("method"))
        if not request.connection.can_ask(method):
            replies[key] = {"error": {"code": METHOD_NOT_FOUND, "message": f"The client does not support {method}."}}
            return
        with suppress(ClientGone):
            replies[key] = await request.asked(method, object_at(question, "params"))

    if not requests:  # the server wants only to be called again
        await anyio.sleep(_BETWEEN_EMPTY_ROUNDS)
    await _require_living(request)
    async with anyio.create_task_group() as asking:
        for key, question in requests.items():
            asking.start_soon(ask, key, object_at(question))
    if replies.keys() != requests.keys():
        raise ClientGone
    await _require_living(request)
    return {key: replies[key] for key in requests}


async def _require_living(request: Request) -> None:
    if request.caller.delegated:
        await request.connection.engine.tokens.require_living(request.caller)


def withdraw_stale(connection: Connection, call: Call) -> None:
    for (call_id, _), prompt in connection.prompts.items():
        if call_id == call.id and not prompt.is_for(call):
            prompt.withdraw()


def put(request: Request, waiter: Waiter, call: Call) -> Prompt:
    """One round for a held call, unless this client is being asked already. It outlasts a hand-off."""
    connection, key = request.connection, (call.id, call.round)
    replies = connection.engine.replies

    async def one_round(prompt: Prompt) -> None:
        try:
            with prompt.scope, suppress(ClientGone, JournalError, Refusal):
                asked = await replies.questions(call)
                try:
                    await replies.take_round(waiter, call, await ask_each(request, asked["requests"]))
                except BadToken:
                    await replies.cancel_if_orphaned(call)
        finally:
            del connection.prompts[key]
            prompt.open = False
            if active and call.pause_reason is PauseReason.APPROVAL:  # left undecided, it brings the hand-off forward
                active.wake()

    active = waiter.active
    if key not in connection.prompts:
        connection.prompts[key] = Prompt(call.round, anyio.CancelScope())
        connection.tasks.start(one_round, connection.prompts[key])
    return connection.prompts[key]
