"""The `tasks/*` methods of both protocols. A task is a call, so any worker can answer for it.

Nothing is kept here. A task's status is read from its call each time, and `task_view` says how.
"""

from contextlib import suppress

from mcp_durable.core import meta
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.engine import Engine, Tool
from mcp_durable.gateway import outcomes, questions, results, task_view
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.request import Reply, Request
from mcp_durable.gateway.waiting import Wait
from mcp_durable.wire import messages, revisions
from mcp_durable.wire.messages import INTERNAL_ERROR, INVALID_PARAMS, MISSING_CAPABILITY, RpcError

_PAGE = 100
_MOST_POLLED = 1024
_CANCELLED = "the client cancelled its task"


def require_extension(request: Request) -> None:
    if request.client.modern and not request.declares_tasks:
        needs: JsonObject = {"requiredCapabilities": {"extensions": {revisions.TASKS_EXTENSION: {}}}}
        raise RpcError(MISSING_CAPABILITY, "Missing required client capability", needs)


def _task_id(request: Request) -> str:
    require_extension(request)
    if not isinstance(task_id := request.params.get("taskId"), str):
        raise RpcError(INVALID_PARAMS, "taskId must be a string.")
    return task_id


async def _call_of(engine: Engine, request: Request) -> Call:
    return await engine.operations(request.caller).queries.call(_task_id(request))


def _key_prefix(call: Call) -> str:
    """A task's keys are never used twice, though an upstream that is called again may repeat its own."""
    return f"{call.attempts}:" if call.attempts > 1 else ""


async def get(engine: Engine, request: Request) -> JsonObject:
    call = await _call_of(engine, request)
    await engine.deliveries.note_poll(call)
    task = task_view.describe(call, engine.settings, modern=request.client.modern)
    if request.wants_announcement:
        task = results.stamped(task, call)
        if call.successor:
            task["_meta"][meta.CALL]["successor"] = call.successor
    if request.client.modern and task["status"] == "input_required":
        asked = modern_questions((await engine.replies.questions(call))["requests"])
        task["inputRequests"] = {_key_prefix(call) + key: each for key, each in asked.items()}
    elif request.client.modern and task["status"] in ("completed", "failed"):
        task |= await _ending(engine, request, call, failed=task["status"] == "failed")
    elif task["status"] == "failed":
        task["statusMessage"] = await _why_it_failed(engine, request, call)
    elif not request.client.modern:
        _keep_posted(engine, request, call, task)
    return {"result": task}


async def _outcome(engine: Engine, request: Request, call: Call) -> JsonObject:
    as_twin = await engine.operations(request.caller).queries.was_retried(call.id)
    return (await outcomes.of_ended(engine, request, request.begin_waiting(call.id), call, as_twin=as_twin)).answer


async def _why_it_failed(engine: Engine, request: Request, call: Call) -> str:
    """Some 2025 clients never ask for the result of a task that failed, and take this for an error."""
    words = results.as_text(await _outcome(engine, request, call))
    assert request.waiter
    engine.deliveries.will_tell(request.waiter, call, as_our_error=True)
    return words


async def _ending(engine: Engine, request: Request, call: Call, *, failed: bool) -> JsonObject:
    """In the extension, the poll that finds a task ended carries its result."""
    if request.connection.facts.profile.shows_only_structured:  # a note must then fit the tool's schema
        request.tool = _tool_of(engine, request, call)
    answer = await _outcome(engine, request, call)
    if failed and not answer.get("error"):
        return {"error": {"code": INTERNAL_ERROR, "message": results.as_text(answer)}}
    if not failed and "error" in answer:  # it came late, after the task's status was fixed
        return {"result": results.stamped({"content": results.as_blocks(answer), "isError": True}, call)}
    return answer


def _keep_posted(engine: Engine, request: Request, call: Call, task: JsonObject) -> None:
    """For a 2025 client that only polls: say once what a held task waits for, and ask its questions.

    A client should call `tasks/result` to be asked. One that polls the same hold again evidently will not.
    """
    connection = request.connection
    questions.withdraw_stale(connection, call)
    seen = connection.polled.pop(call.id, None)
    if call.pause_reason in (None, PauseReason.JOB):
        return
    if len(connection.polled) < _MOST_POLLED:
        connection.polled[call.id] = call.pause_reason, call.round
    if seen != (call.pause_reason, call.round):
        request.outlet.emit(messages.notification("notifications/tasks/status", task))
        return
    waiter = request.begin_waiting(call.id)
    # An approval that its user has dismissed is not asked for again at every poll.
    if call.pause_reason is PauseReason.INPUT or (not call.round and engine.replies.asks_approval(waiter, call)):
        request.related_task = call.id
        questions.put(request, waiter, call)


def _tool_of(engine: Engine, request: Request, call: Call) -> Tool | None:
    tools = engine.directory.view(request.viewpoint).tools.values()
    return next((each for each in tools if each.label == call.label), None)


async def update(engine: Engine, request: Request) -> JsonObject:
    call = await _call_of(engine, request)
    prefix, given = _key_prefix(call), object_at(request.params, "inputResponses")
    replies = {key.removeprefix(prefix): {"result": each} for key, each in given.items() if key.startswith(prefix)}
    await engine.replies.take_for_task(call, replies)
    return {"result": {}}


async def cancel(engine: Engine, request: Request) -> JsonObject:
    call, operations = await _call_of(engine, request), engine.operations(request.caller)
    if request.client.modern:
        with suppress(Refusal):  # the extension only acknowledges
            await operations.cancel(call.id, _CANCELLED)
        return {"result": {}}
    if not call.open:
        raise Refusal(f"Task {call.id} has already ended.")
    await operations.cancel(call.id, _CANCELLED)
    return {"result": task_view.describe(await _call_of(engine, request), engine.settings, modern=False)}


async def result(engine: Engine, request: Request) -> Reply | None:
    task_id = request.related_task = _task_id(request)
    waiter = request.begin_waiting(task_id)
    request.tool = _tool_of(engine, request, (await engine.join(waiter, request, task_id)).call)
    reply = await Wait(engine, request, waiter, "task").reply()
    if reply and isinstance(given := reply.answer.get("result"), dict):
        related = {**object_at(given, "_meta"), revisions.RELATED_TASK: {"taskId": task_id}}
        reply.answer = {"result": {**given, "_meta": related}}
    return reply


async def list_all(engine: Engine, request: Request) -> JsonObject:
    cursor = request.params.get("cursor")
    before = None if cursor is None else str(cursor)
    calls = await engine.operations(request.caller).queries.older_calls(before, _PAGE + 1)
    page: JsonObject = {"tasks": [task_view.describe(call, engine.settings, modern=False) for call in calls[:_PAGE]]}
    if len(calls) > _PAGE:
        page["nextCursor"] = calls[_PAGE - 1].id
    return {"result": page}
