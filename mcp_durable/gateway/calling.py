"""`tools/call` for an upstream's tool."""

import logging

from mcp_durable.core import jsontext, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.twins import Action
from mcp_durable.engine import questions
from mcp_durable.engine.admission import Admission
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.intake import Wishes, forwarded_meta
from mcp_durable.engine.shelf import Tool
from mcp_durable.gateway import prompts, results, task_view
from mcp_durable.gateway.connection import Reply, Request
from mcp_durable.gateway.listing import control_tools
from mcp_durable.gateway.tickets import open_ticket
from mcp_durable.gateway.waiting import Wait
from mcp_durable.journal import JournalError, Tx
from mcp_durable.wire import headers, revisions
from mcp_durable.wire.messages import HEADER_MISMATCH, INVALID_PARAMS, RpcError

logger = logging.getLogger(__name__)


async def find_tool(engine: Engine, request: Request, name: str) -> Tool:
    directory = engine.directory
    tool = await directory.resolve(request.viewpoint, name)
    if tool and not tool.withheld:
        return tool
    if request.caller.delegated:
        raise RpcError(INVALID_PARAMS, f"Unknown tool: {name[:200]}")
    shelves = directory.shelves_named(directory.view(request.viewpoint), name)
    skipped = (each for each in directory.catalog.skipped if name.startswith(f"{each.name}__"))
    reasons = [f"It is withheld: {tool.withheld}"] if tool else [each.problem for each in shelves if each.problem]
    reasons += [f"Server {each.name} is not in use: {each.reason}" for each in skipped]
    raise RpcError(INVALID_PARAMS, ". ".join([f"Unknown tool: {name[:200]}", *reasons]))


async def call_tool(engine: Engine, request: Request, params: JsonObject) -> Reply | None:
    """`params` are the request's own, or those that `durable_start` gave."""
    wishes = Wishes.of(params)
    wishes.task = request.client.revision == revisions.LEGACY[0] and isinstance(params.get("task"), dict)
    tool = await find_tool(engine, request, params["name"])
    if request.client.modern and request.headers is not None and params is request.params:
        schema = object_at(tool.sanitized.tool, "inputSchema")
        if why := headers.mismatch(request.headers, request.method, params, schema):
            raise RpcError(HEADER_MISMATCH, why)
    if engine.runtime.stopping:
        return Reply(results.notice("This call was not sent, because the proxy is stopping. Try again shortly."))
    if not request.client.modern and (peer := tool.shelf.peer) and peer.modern:
        params = {**params, "_meta": {**object_at(params, "_meta"), revisions.LOG_LEVEL: request.log_level}}
    ticket = open_ticket(engine, request, request.params["name"])
    while True:
        try:
            admission = await engine.submit(tool, params, wishes, ticket, request.relayed)
        except JournalError as error:
            return await _without_journal(engine, request, tool, params, wishes, error)
        if admission.action is not Action.BLOCK or wishes.task:
            return await _reply(engine, request, tool, wishes, admission)
        if ticket.live is None:
            return Reply(results.notice(notices.blocked(admission.call, visible=False, can_resolve=False)))
        live = ticket.live
        reply = await Wait(engine, request, live, tool, "key" if admission.by_key else "twin").reply()
        if reply is None or reply.handed_off:
            return reply
        if live.call.phase is Phase.UNKNOWN:
            can_resolve = "resolve" in control_tools(engine.runtime.catalog)
            return Reply(results.notice(notices.blocked(live.call, visible=True, can_resolve=can_resolve), live.call))
        if live.call.answered or live.call.effect is Effect.APPLIED:
            return reply
        # The twin did not take effect after all, so this call looks again.
        engine.responded(ticket)
        engine.detach(ticket)
        ticket = open_ticket(engine, request, request.params["name"])


async def _reply(engine: Engine, request: Request, tool: Tool, wishes: Wishes, admission: Admission) -> Reply | None:
    call, live = admission.call, request.ticket.live if request.ticket else None
    if live is None:
        words = (
            notices.key_conflict(call)
            if admission.conflict
            else notices.blocked(call, visible=False, can_resolve=False)
        )
        if wishes.task:
            raise RpcError(INVALID_PARAMS, words)
        return Reply(results.notice(words, call if admission.conflict else None))
    if wishes.task:
        return _as_task(engine, admission)
    if admission.action is Action.TELL:
        return Reply(results.told(call, await engine.answer_of(call, live)), delivers=call.id)
    wait = Wait(
        engine, request, live, tool, "own" if admission.action is Action.RUN else "key" if admission.by_key else "twin"
    )
    wait.seconds = 0 if wishes.background else None
    reply = await wait.reply()
    if reply and admission.action is Action.REPLAY:
        reply.delivers = call.id
    return reply


def _as_task(engine: Engine, admission: Admission) -> Reply:
    """A 2025 task always begins as `working`, also when it stands for a twin that has ended."""
    call = admission.call
    task = {**task_view.describe(call, engine.runtime.settings, modern=False), "status": "working"}
    told = admission.action is Action.TELL
    if told:
        task["statusMessage"] = notices.told(call, with_answer=False)
    replayed = admission.action in (Action.JOIN, Action.REPLAY)
    result = results.stamped({"task": task}, call, replayed=replayed)
    return Reply({"result": result}, delivers=call.id if told else None, handed_off=True)


async def _without_journal(
    engine: Engine, request: Request, tool: Tool, params: JsonObject, wishes: Wishes, error: JournalError
) -> Reply:
    logger.warning("%s", error.message)
    request.ticket = None
    arguments = tool.sanitized.restore(params.get("arguments") or {})
    if request.gone or not await engine.may_go_unrecorded(tool, arguments, wishes, request.caller):
        return Reply(results.notice(notices.unrecorded(error.message)))
    sent = {"name": tool.name, "arguments": arguments, "_meta": forwarded_meta(object_at(params, "_meta"))}
    schema = object_at(tool.definition, "inputSchema")
    try:
        answer = await tool.shelf.upstream.ask(
            "tools/call", sent, client=request.client, listener=request, input_schema=schema
        )
    except DurableError as failure:
        return Reply(results.notice(f"{failure.message} {error.message}"))
    result = object_at(answer, "result")
    if result.get("resultType", "complete") != "complete":
        return Reply(results.notice(f"This call needs more than one step, which takes the journal. {error.message}"))
    if not isinstance(result.get("content"), list):
        return Reply(answer)
    warning = results.text(f"[mcp-durable] Warning: this read was not recorded. {error.message}")
    return Reply({"result": {**tool.sanitized.adapt_result(result), "content": [*result["content"], warning]}})


async def continue_call(engine: Engine, request: Request) -> Reply | None:
    """A modern client's replies to `input_required`: its own call going on, and no twin."""
    params, name = request.params, request.params["name"]
    given = params.get("inputResponses", {})
    if not isinstance(given, dict) or not all(isinstance(reply, dict) for reply in given.values()):
        raise RpcError(INVALID_PARAMS, "inputResponses must be an object of results, by the keys of inputRequests.")
    control = name.removeprefix("durable_") in control_tools(engine.runtime.catalog) and name.startswith("durable_")
    tool = None if control else await find_tool(engine, request, name)
    arguments = tool and jsontext.digest(tool.sanitized.restore(params.get("arguments") or {}), engine.journal.key)

    def take(tx: Tx) -> Call:
        call, round_number = questions.read_state(tx, params["requestState"], request.caller.envelope.id) or (None, 0)
        if call is None or (tool and (tool.label, arguments) != (call.label, call.arguments_digest)):
            raise RpcError(INVALID_PARAMS, "The requestState was not issued for this request. Nothing was sent.")
        if round_number == call.round and not call.delivered:
            return prompts.take_replies(tx, request, call, {key: {"result": reply} for key, reply in given.items()})
        if round_number + 1 == call.round and call.unattended and not call.delivered:
            return call  # the request that brought these replies was lost, and this is its retry
        raise RpcError(
            INVALID_PARAMS, f"The requestState was already used, for call {call.id}. Nothing was sent again."
        )

    live = await engine.join(open_ticket(engine, request, name), take, "continue")
    return await Wait(engine, request, live, tool, "wait" if control else "own", prompted=True).reply()
