"""The `tasks/*` methods of both protocols. A task is a call, so any worker can answer for it."""

from mcp_durable.core import meta
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import Refusal
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.engine import questions, recovery
from mcp_durable.engine.desk import Actor, Desk
from mcp_durable.engine.engine import Engine
from mcp_durable.gateway import prompts, results, task_view
from mcp_durable.gateway.connection import Reply, Request
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.listing import control_tools
from mcp_durable.gateway.tickets import open_ticket
from mcp_durable.gateway.waiting import Wait
from mcp_durable.journal import CallFilter, Tx
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_PARAMS, MISSING_CAPABILITY, RpcError

_PAGE = 100


def require_extension(request: Request) -> None:
    if request.client.modern and not request.declares_tasks:
        needs: JsonObject = {"requiredCapabilities": {"extensions": {revisions.TASKS_EXTENSION: {}}}}
        raise RpcError(MISSING_CAPABILITY, "Missing required client capability", needs)


def _named(engine: Engine, request: Request) -> tuple[Desk, str]:
    require_extension(request)
    if not isinstance(task_id := request.params.get("taskId"), str):
        raise RpcError(INVALID_PARAMS, "taskId must be a string.")
    return engine.desk(Actor.agent(request.caller)), task_id


def _key_prefix(call: Call) -> str:
    """A task's keys are never used twice, though an upstream that is called again may repeat its own."""
    return f"{call.attempts}:" if call.attempts > 1 else ""


async def get(engine: Engine, request: Request) -> Reply:
    desk, task_id = _named(engine, request)

    def look(tx: Tx) -> tuple[Call, JsonObject]:
        call = recovery.as_recovered(tx, [desk.call_in(tx, task_id)])[0]
        return call, prompts.open_questions(tx, call)["requests"] if call.pause_reason == "input" else {}

    call, asked = await engine.journal.read(look)
    task = task_view.describe(call, engine.runtime.settings, modern=request.client.modern)
    if request.wants_announcement:
        task = results.stamped(task, call)
        if call.verdict and "successor" in call.verdict:
            task["_meta"][meta.CALL]["successor"] = call.verdict["successor"]
    if not request.client.modern or task["status"] in ("working", "cancelled"):
        return Reply({"result": task})
    if task["status"] == "input_required":
        task["inputRequests"] = {_key_prefix(call) + key: each for key, each in modern_questions(asked).items()}
        return Reply({"result": task})
    can_resolve = "resolve" in control_tools(engine.runtime.catalog)
    answer = results.outcome(call, await engine.answer_of(call, None), None, can_resolve=can_resolve, notes=[])
    if task["status"] == "failed":
        task["error"] = answer.get("error") or {"code": -32603, "message": answer["result"]["content"][0]["text"]}
    elif "error" in answer:  # it came late, after the task's status was fixed
        task["result"] = results.stamped({"content": results.as_blocks(answer), "isError": True}, call)
    else:
        task["result"] = answer["result"]
    return Reply({"result": task}, delivers=call.id if call.answered or call.verdict else None)


async def update(engine: Engine, request: Request) -> Reply:
    desk, task_id = _named(engine, request)

    def reply(tx: Tx) -> None:
        call = desk.call_in(tx, task_id)
        prefix, given = _key_prefix(call), object_at(request.params, "inputResponses")
        replies = {key.removeprefix(prefix): {"result": each} for key, each in given.items() if key.startswith(prefix)}
        questions.reply(tx, call, replies, whole=False)

    await engine.journal.write(reply)
    return Reply({"result": {}})


async def cancel(engine: Engine, request: Request) -> Reply:
    desk, task_id = _named(engine, request)
    call = await engine.journal.read(lambda tx: desk.call_in(tx, task_id))
    try:
        if not call.open and not request.client.modern:
            raise Refusal(f"Task {task_id} has already ended.")
        await desk.cancel(task_id, "the client cancelled its task")
    except Refusal:
        if not request.client.modern:  # the extension only acknowledges
            raise
    if request.client.modern:
        return Reply({"result": {}})
    call = await engine.journal.read(lambda tx: desk.call_in(tx, task_id))
    return Reply({"result": task_view.describe(call, engine.runtime.settings, modern=False)})


async def result(engine: Engine, request: Request) -> Reply | None:
    desk, task_id = _named(engine, request)
    request.related_task = task_id
    live = await engine.join(open_ticket(engine, request, task_id), lambda tx: desk.call_in(tx, task_id), "wait")
    tools = engine.directory.view(request.viewpoint).tools.values()
    tool = next((each for each in tools if each.label == live.call.label), None)
    reply = await Wait(engine, request, live, tool, "task").reply()
    if reply and isinstance(given := reply.answer.get("result"), dict):
        related = {**object_at(given, "_meta"), revisions.RELATED_TASK: {"taskId": task_id}}
        reply.answer = {"result": {**given, "_meta": related}}
    return reply


async def list_all(engine: Engine, request: Request) -> Reply:
    desk, cursor = engine.desk(Actor.agent(request.caller)), request.params.get("cursor")

    def look(tx: Tx) -> list[Call]:
        before = None if cursor is None else desk.call_in(tx, str(cursor)).id
        return tx.calls.find(CallFilter(within=request.caller.envelope.path, before=before), _PAGE + 1)

    calls = await engine.journal.read(look)
    page: JsonObject = {
        "tasks": [task_view.describe(call, engine.runtime.settings, modern=False) for call in calls[:_PAGE]]
    }
    return Reply({"result": {**page, "nextCursor": calls[_PAGE - 1].id} if len(calls) > _PAGE else page})
