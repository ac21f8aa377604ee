"""`tools/call` for our own `durable_*` tools. None of them can approve a call.

Each acts with its caller's own authority, through the engine's operations, and so sees only that caller's calls.
"""

from collections.abc import Awaitable, Callable

from mcp_durable.core import jsontext, meta, notices
from mcp_durable.core.control import PREFIX
from mcp_durable.core.errors import DurableError
from mcp_durable.core.grants import Grant
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.model import checked
from mcp_durable.core.records import run_again_as
from mcp_durable.core.states import State
from mcp_durable.core.units import DAY
from mcp_durable.engine.callers import BadToken
from mcp_durable.engine.engine import Engine
from mcp_durable.gateway import control_tools, outcomes, results
from mcp_durable.gateway.methods import calls
from mcp_durable.gateway.request import Reply, Request
from mcp_durable.gateway.waiting import Wait

_MOST_CALLS = 20
_MOST_ARGUMENTS = 2000
_SUMMARY = (
    "id",
    "server",
    "tool",
    "arguments",
    "state",
    "effect",
    "uncertain",
    "pause_reason",
    "delivered",
    "created_at",
    "ended_at",
)


def _text(arguments: JsonObject, name: str) -> str:
    if not isinstance(value := arguments.get(name), str) or not value:
        raise DurableError(f"The argument {name} is required, and must be a string.")
    return value


async def _collect(engine: Engine, request: Request, call_id: str, seconds: float | None) -> Reply | None:
    waiter = request.begin_waiting(request.params["name"])
    await engine.join(waiter, request, call_id, successor=True)
    return await Wait(engine, request, waiter, "wait", seconds).reply()


async def _wait(engine: Engine, request: Request, arguments: JsonObject) -> Reply | None:
    seconds = arguments.get("seconds")
    if seconds is not None and not (jsontext.is_number(seconds) and seconds >= 0):
        raise DurableError("The argument seconds must be a number that is not negative.")
    limit = None if seconds is None else float(min(seconds, 365 * DAY))
    return await _collect(engine, request, _text(arguments, "call_id"), limit)


async def _calls(engine: Engine, request: Request, arguments: JsonObject) -> Reply:
    state = arguments.get("state")
    if state is not None and state not in list(State):
        raise DurableError(f"The argument state must be one of {', '.join(State)}.")
    records = await engine.operations(request.caller).queries.calls_in_state(state, _MOST_CALLS + 1)
    shown = [{name: record[name] for name in _SUMMARY} for record in records[:_MOST_CALLS]]
    for call in shown:
        if (size := len(jsontext.encode(call["arguments"]))) > _MOST_ARGUMENTS:
            call["arguments"] = f"({size} bytes, not shown)"
    return Reply(results.structured({"calls": shown, "more": len(records) > _MOST_CALLS}))


async def _standing(engine: Engine, request: Request, call_id: str) -> Reply:
    call = await engine.operations(request.caller).queries.call(call_id)
    return Reply(results.notice(notices.ended(call, outcomes.means_of(engine, request, call)), call, is_error=False))


async def _cancel(engine: Engine, request: Request, arguments: JsonObject) -> Reply:
    record = await engine.operations(request.caller).cancel(_text(arguments, "id"))
    if "cancelled" in record:
        return Reply(results.structured({name: record[name] for name in ("id", "state", "epoch", "cancelled")}))
    return await _standing(engine, request, record["id"])


async def _resolve(engine: Engine, request: Request, arguments: JsonObject) -> Reply | None:
    call_id, outcome = _text(arguments, "call_id"), _text(arguments, "outcome")
    operations = engine.operations(request.caller)
    record = await operations.resolve(call_id, outcome, _text(arguments, "evidence"))
    if outcome != "run_again":
        return await _standing(engine, request, call_id)
    successor = run_again_as(record)
    if successor is None:
        call = await operations.queries.call(call_id)
        return Reply(results.notice(notices.let_through(call), call, is_error=False))
    return await _collect(engine, request, successor, 0 if request.meta.get(meta.BACKGROUND) is True else None)


async def _start(engine: Engine, request: Request, arguments: JsonObject) -> Reply | None:
    if not isinstance(inner := arguments.get("arguments") or {}, dict):
        raise DurableError("The argument arguments must be an object.")
    options = {meta.BACKGROUND: True, meta.NOT_BEFORE: arguments.get("not_before")}
    params = {"name": _text(arguments, "tool"), "arguments": inner, "_meta": {**request.meta, **options}}
    reply = await calls.call_tool(engine, request, params)
    if reply and reply.handed_off and "isError" in reply.answer["result"]:
        reply.answer["result"]["isError"] = False  # a hand-off is what this tool is for
    return reply


async def _delegate(engine: Engine, request: Request, arguments: JsonObject) -> Reply:
    return Reply(
        results.structured(await engine.operations(request.caller).delegate(request.caller, checked(Grant, arguments)))
    )


_HANDLERS: dict[str, Callable[[Engine, Request, JsonObject], Awaitable[Reply | None]]] = {
    "wait": _wait,
    "calls": _calls,
    "cancel": _cancel,
    "resolve": _resolve,
    "start": _start,
    "delegate": _delegate,
}


def is_ours(engine: Engine, request: Request) -> bool:
    name = request.params["name"]
    if not name.startswith(PREFIX):
        return False
    return control_tools.is_ours(engine.catalog, name, engine.directory.taken_names(request.viewpoint))


async def call(engine: Engine, request: Request) -> Reply | None:
    params, taken = request.params, engine.directory.taken_names(request.viewpoint)
    try:
        action, arguments = control_tools.action_of(
            engine.catalog, params["name"], object_at(params, "arguments"), taken
        )
        request.params = {**params, "name": PREFIX + action}  # its record and its span say what it did
        # Behind another proxy, all of its delegates are one caller to us. Only a call's id shows whose a call is.
        if request.relayed and (action in ("calls", "delegate") or str(arguments.get("id")).startswith("e_")):
            return Reply(results.notice(f"Nothing was done. Use the outer proxy's own durable_{action} for this."))
        return await _HANDLERS[action](engine, request, arguments)
    except BadToken:
        raise
    except DurableError as error:
        return Reply(results.notice(error.message))
