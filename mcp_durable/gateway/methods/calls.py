"""`tools/call` for an upstream's tool: find the tool, submit the call, and put the engine's decision into words.

Whether it is a retry, and whether it may be sent, is for the engine to say. A call that was not sent is always told so.
"""

from contextlib import suppress

from mcp_durable.core import meta, notices, twins, uris
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError, NotFound
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import Effect, Phase
from mcp_durable.core.twins import Action
from mcp_durable.engine.engine import Admission, CallOptions, DeadRun, Engine, JournalError, Tool, Waiter
from mcp_durable.gateway import logins, outcomes, results, roots, screening, task_view
from mcp_durable.gateway.request import Place, Reply, Request, Role
from mcp_durable.gateway.waiting import Wait
from mcp_durable.wire import headers, messages, revisions
from mcp_durable.wire.messages import HEADER_MISMATCH, INVALID_PARAMS, RpcError
from mcp_durable.wire.transcript import Seat


def _listed_name(engine: Engine, request: Request, name: str) -> str:
    """An MCP App's page calls its server's tools by their own names."""
    if engine.catalog.wrapping:
        return name
    view = engine.directory.view(request.viewpoint)
    meant = view.for_pages.get(name, ())
    if len(meant) > 1 and not request.rights.narrowed:
        raise RpcError(INVALID_PARAMS, f"{name[:200]} could be {' or '.join(meant)}. Nothing was sent.")
    return meant[0] if len(meant) == 1 else name


def _with_own_uris(engine: Engine, tool: Tool, params: JsonObject) -> JsonObject:
    if len(engine.catalog.servers) == 1 or not params.get("arguments"):
        return params
    return {**params, "arguments": uris.as_server_gave_them(params["arguments"], tool.entry.name)}


async def find_tool(engine: Engine, request: Request, name: str) -> Tool:
    directory = engine.directory
    if engine.catalog.wrapping:
        screening.check_label(name, "The tool's name")
    tool = await directory.resolve(request.viewpoint, _listed_name(engine, request, name))
    if tool is None and (listed := _listed_name(engine, request, name)) != name:  # the listings have only now come
        tool = await directory.resolve(request.viewpoint, listed)
    if tool and not tool.withheld:
        return tool
    unknown = f"Unknown tool: {name[:200]}"
    if request.caller.delegated or (tool and not request.rights.lists(tool.label)):
        raise RpcError(INVALID_PARAMS, unknown)
    servers = directory.servers_named(directory.view(request.viewpoint), name)
    reasons = [f"It is withheld: {tool.withheld}"] if tool else [each.problem for each in servers if each.problem]
    for skipped in engine.catalog.skipped:
        if name.startswith(f"{skipped.name}__") and request.rights.reaches(skipped.name):
            reasons.append(f"Server {skipped.name} is not in use: {skipped.reason}")
    raise RpcError(INVALID_PARAMS, ". ".join([unknown, *reasons]))


async def call_tool(engine: Engine, request: Request, params: JsonObject) -> Reply | None:
    """`params` are the request's own, or those that `durable_start` gave."""
    options = engine.options(request.caller, params, request.headers)
    options.task = request.client.revision == revisions.LEGACY[0] and isinstance(params.get("task"), dict)
    if request.line and request.line.line.was_begun and (seat := request.line.earlier_seat(request.id)):
        with suppress(NotFound):
            return await _rejoin(engine, request, seat, params, options)
    await engine.refresh_catalog()
    try:
        tool = request.tool = await find_tool(engine, request, params["name"])
    except RpcError:
        if options.task or not logins.can_log_in(request):
            raise
        if (instead := logins.in_place_of_tool(engine, request, params["name"])) is None:
            raise
        return instead
    if request.client.modern and request.headers is not None and params is request.params:
        schema = object_at(tool.sanitized.tool, "inputSchema")
        if why := headers.mismatch(request.headers, request.method, params, schema):
            raise RpcError(HEADER_MISMATCH, why)
    # An outer proxy's rules have judged the keys as we list them.
    if meta.CALL_ID in request.meta and (clash := tool.sanitized.clash_once_restored(object_at(params, "arguments"))):
        raise RpcError(INVALID_PARAMS, f"In the arguments, {clash}. Nothing was sent. Send only the listed key.")
    await roots.provide(request, tool.upstream)
    if engine.stopping and not engine.has_heirs:
        return Reply(results.notice(notices.stopping()))
    if not request.client.modern and tool.upstream.peer and tool.upstream.peer.modern:
        params = {**params, "_meta": {**object_at(params, "_meta"), revisions.LOG_LEVEL: request.log_level}}
    return await _submit(engine, request, tool, _with_own_uris(engine, tool, params), options)


async def _rejoin(
    engine: Engine, request: Request, seat: Seat, params: JsonObject, options: CallOptions
) -> Reply | None:
    """An earlier worker had this request. Raises `NotFound` if nothing came of that."""
    waiter = request.begin_waiting(request.params["name"], options.run)
    if not seat.is_own:
        return _instead_of_call(options, notices.worker_ended(seat.call_id, was_retry=True))
    try:
        active = await engine.rejoin(waiter, request, seat.call_id)
    except JournalError as error:
        return _instead_of_call(options, f"{notices.worker_ended(seat.call_id, was_retry=False)} {error.message}")
    with suppress(RpcError, DurableError):  # what became of the call is told even if its server does not come back
        request.tool = await find_tool(engine, request, params["name"])
    if options.task:
        return await _as_task(engine, request, waiter, Admission(Action.RUN, active.call))
    return await Wait(engine, request, waiter, "own", 0 if options.background else None, later=options.later).reply()


async def resume(engine: Engine, request: Request, place: Place) -> Reply | None:
    """Its client has come back for the stream that it lost, and this replica does not have that. Nothing is sent."""
    waiter = request.begin_waiting(request.params["name"])
    try:
        call = (await engine.rejoin(waiter, request, place.call_id)).call
    except (JournalError, NotFound) as error:
        why = f"{notices.replica_ended()} {notices.waited_for(place.call_id)} {error.message}"
        raise messages.cut_off(why) from None
    if place.role != "wait":
        if call.delivered:
            engine.deliveries.take_back(request.caller, call.id, "its client lost the stream")
        with suppress(RpcError, DurableError):
            request.tool = await find_tool(engine, request, request.params["name"])
    return await Wait(engine, request, waiter, place.role).reply()


def _instead_of_call(options: CallOptions, words: str, call: Call | None = None) -> Reply:
    """A request for a task is answered with a task or with an error."""
    if options.task:
        raise RpcError(INVALID_PARAMS, words)
    return Reply(results.notice(words, call))


async def _submit(
    engine: Engine, request: Request, tool: Tool, params: JsonObject, options: CallOptions
) -> Reply | None:
    waiter = request.begin_waiting(request.params["name"], options.run)
    try:
        admission = await engine.submit(waiter, request, tool, params, options)
    except DeadRun as error:
        return Reply(results.notice(error.message))
    except JournalError as error:
        return await _without_journal(engine, request, tool, params, options, error)
    if (active := waiter.active) is None:
        return _not_sent(engine, request, tool, admission, options)
    if admission.action is not Action.RUN and not (admission.by_key or admission.by_step or admission.call.is_read):
        request.stands_for(admission.call.id, is_own=False)  # once that is delivered, this would pass for a repeat
    if options.task:
        return await _as_task(engine, request, waiter, admission)
    if admission.action is Action.TELL:
        if request.wants_announcement:
            request.announce(results.stamped({}, admission.call, replayed=True))
        return await _turned_away(engine, request, admission.call)
    wait = Wait(engine, request, waiter, _role(admission), later=options.later)
    if admission.action is not Action.BLOCK:
        wait.seconds = 0 if options.background else None
        reply = await wait.reply()
        if reply and admission.given_up and _passes_for_a_new_effect(request, reply, active.call):
            engine.deliveries.will_tell(waiter, active.call, as_our_error=True)
            return await _turned_away(engine, request, active.call)
        return reply
    reply = await wait.reply()
    twin = active.call
    is_its_answer = not admission.foreign and (twin.answered or twin.effect is Effect.APPLIED)
    if reply is None or reply.handed_off or is_its_answer:
        return reply
    if twins.blocks(twin):
        return await _turned_away(engine, request, twin)
    engine.look_again(waiter)  # the twin did not take effect after all, or did so for another run
    return await call_tool(engine, request, params)


def _passes_for_a_new_effect(request: Request, reply: Reply, twin: Call) -> bool:
    """A write that is sent again in silence may be a deliberate repeat, so its model must see that it did not run."""
    return twin.effect is Effect.APPLIED and outcomes.place_for_note(request, reply) is None


def _role(admission: Admission) -> Role:
    if admission.action is Action.RUN:
        return "own"
    if admission.foreign:
        return "foreign"
    return "key" if admission.by_key or admission.by_step else "twin"


async def _turned_away(engine: Engine, request: Request, twin: Call) -> Reply:
    """The caller's own earlier call stands in the way. Saying so tells the engine nothing, so it stays in the way."""
    means = outcomes.means_of(engine, request, twin)
    if twin.answered and not request.rights.roles_list(twin.label):
        return Reply(results.notice(notices.out_of_reach(twin), twin), turned_away=True)
    if twin.effect is Effect.APPLIED:
        request.answered_by = twin.server
        return Reply(results.already_done(twin, await engine.deliveries.answer_of(twin), means), turned_away=True)
    return Reply(results.notice(notices.blocked(twin, means, visible=True), twin), turned_away=True)


def _not_sent(engine: Engine, request: Request, tool: Tool, admission: Admission, options: CallOptions) -> Reply:
    """An earlier call stands in the way, and cannot stand in for this one."""
    earlier = admission.call
    visible, means = earlier.within(request.caller.subtrees), outcomes.means_of(engine, request, earlier)
    if admission.by_key:
        words = notices.key_conflict(earlier, same_request=admission.same_request, key_from=tool.key_from)
    elif admission.action is Action.BLOCK:
        words = notices.blocked(earlier, means, visible=visible)
    else:
        words = notices.other_target(earlier, means)
    return _instead_of_call(options, words, earlier if visible else None)


async def _as_task(engine: Engine, request: Request, waiter: Waiter, admission: Admission) -> Reply:
    """A 2025 task always begins as `working`, also when it stands for a twin that has ended."""
    call = admission.call
    if not (admission.by_key or admission.by_step) and not _can_be_its_task(admission):
        return await _instead_of_task(engine, request, waiter, call)
    task = {**task_view.describe(call, engine.settings, modern=False), "status": "working"}
    await engine.deliveries.hand_off(waiter)
    replayed = admission.action in (Action.JOIN, Action.REPLAY)
    return Reply({"result": results.stamped({"task": task}, call, replayed=replayed)}, handed_off=True)


def _can_be_its_task(admission: Admission) -> bool:
    """A task's status never changes once it has ended, so a twin's may say less than is known, or say it for ever."""
    call = admission.call
    if admission.action in (Action.RUN, Action.JOIN):
        return True
    if admission.foreign or admission.action is Action.TELL:
        return False
    return not (call.phase is Phase.CANCELLED or call.reported_unknown)


async def _instead_of_task(engine: Engine, request: Request, waiter: Waiter, twin: Call) -> Reply:
    """A request for a task is answered with a task or with an error."""
    if twin.uncertain or twin.effect is Effect.APPLIED:
        said = await _turned_away(engine, request, twin)
    else:
        said = await outcomes.of_ended(engine, request, waiter, twin, as_twin=True)
    return Reply({"error": RpcError(INVALID_PARAMS, results.as_text(said.answer)).error}, turned_away=True)


async def _without_journal(
    engine: Engine, request: Request, tool: Tool, params: JsonObject, options: CallOptions, error: JournalError
) -> Reply:
    waiter = request.begin_waiting(request.params["name"])
    try:
        answer = await engine.submit_unrecorded(waiter, request, tool, params, options)
    except DurableError as failure:
        return Reply(results.notice(f"{failure.message} {error.message}"))
    if answer is None:
        return Reply(results.notice(notices.unrecorded(error.message)))
    result = object_at(answer, "result")
    if result.get("resultType", "complete") != "complete":
        return Reply(results.notice(f"This call needs more than one step, which takes the journal. {error.message}"))
    if not isinstance(result.get("content"), list):
        return Reply(answer)
    request.answered_by = tool.entry.name
    reply = Reply({"result": tool.sanitized.adapt_result(result)})
    outcomes.add_note(request, reply, notices.unrecorded_read(error.message))
    return reply


async def continue_call(engine: Engine, request: Request, *, of_control_tool: bool) -> Reply | None:
    """A modern client's replies to `input_required`."""
    name, given = request.params["name"], request.params.get("inputResponses", {})
    if not isinstance(given, dict) or not all(isinstance(reply, dict) for reply in given.values()):
        raise RpcError(INVALID_PARAMS, "inputResponses must be an object of results, by the keys of inputRequests.")
    tool = request.tool = None if of_control_tool else await find_tool(engine, request, name)
    waiter = request.begin_waiting(name)
    params = _with_own_uris(engine, tool, request.params) if tool else request.params
    await engine.continue_call(waiter, request, tool, params)
    return await Wait(engine, request, waiter, "own" if tool else "wait", prompted=True).reply()
