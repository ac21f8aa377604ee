"""The response about a call that has ended: the upstream's own answer with our notes, or what there is to say instead.

It tells the engine what the response says. Whether that counts as delivered is the engine's to decide, once it is
written.
"""

from contextlib import suppress

from mcp_durable.core import delivery, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import object_at
from mcp_durable.core.notices import Means
from mcp_durable.core.rules import EffectClass
from mcp_durable.core.states import Effect
from mcp_durable.engine.engine import Engine, Tool, Waiter
from mcp_durable.gateway import control_tools, notes, results
from mcp_durable.gateway.request import Reply, Request


def means_of(engine: Engine, request: Request, call: Call) -> Means:
    """What the request's model can do about this call."""
    return Means(
        wait=control_tools.offers(engine.catalog, "wait"),
        resolve=control_tools.offers(engine.catalog, "resolve"),
        read=call.uncertain and _can_read(engine, request, call.server),  # looking starts the servers
        tool=control_tools.wrapper_name(engine.catalog, engine.directory.taken_names(request.viewpoint)),
    )


def _can_read(engine: Engine, request: Request, server: str) -> bool:
    tools = engine.directory.view(request.viewpoint).tools.values()
    reads = (each for each in tools if each.entry.name == server and each.effect_class is EffectClass.READ)
    return any(not each.withheld and request.rights.lists(each.label) for each in reads)


async def of_ended(
    engine: Engine, request: Request, waiter: Waiter, call: Call, *, as_twin: bool, by_key: bool = False
) -> Reply:
    """`as_twin` and `by_key`: the request did not begin this call, and was taken for its retry."""
    active, tool = waiter.active, request.tool
    replayed = (as_twin or by_key) and not call.uncertain
    began_it = waiter.joining.span_id == call.origin and not replayed
    if call.answered and not began_it and not request.rights.roles_list(call.label):
        engine.deliveries.will_tell(waiter, call, as_our_error=True)
        return Reply(results.notice(notices.out_of_reach(call), call, replayed=replayed), turned_away=True)
    answer = await engine.deliveries.answer_of(call, active)
    if answer is None:
        return _in_our_words(engine, request, waiter, call, as_twin=as_twin, replayed=replayed)
    engine.deliveries.will_tell(waiter, call, as_our_error=False)
    request.answered_by = call.server
    reply = Reply(results.passed_on(call, answer, tool, replayed=replayed))
    said = [active.notice] if active and active.notice else []
    if as_twin:
        said.append(notices.replayed(call))
    elif by_key and call.effect is Effect.COMPENSATED and not call.key:  # a key's answer is never changed
        said.append(notices.undone(call))
    if said:
        add_note(request, reply, " ".join(said))
    return reply


def _in_our_words(
    engine: Engine, request: Request, waiter: Waiter, call: Call, *, as_twin: bool, replayed: bool
) -> Reply:
    is_error = call.effect is not Effect.APPLIED or _promises_structure(request.tool)
    engine.deliveries.will_tell(waiter, call, as_our_error=is_error)
    means = means_of(engine, request, call)
    words = notices.ended(call, means)
    if call.effect is Effect.APPLIED and not (call.delivered or delivery.tells(call, as_our_error=is_error)):
        words += f" {notices.second_effect(call, means)}"
    elif as_twin and (call.answered or call.verdict):
        words = notices.replayed_in_words(call, means)
    if last_words := engine.replies.last_words(waiter, call, request.tool):
        words += f" {last_words}"
    return Reply(results.notice(words, call, is_error=is_error, replayed=replayed), turned_away=as_twin or replayed)


def _promises_structure(tool: Tool | None) -> bool:
    """A client insists on structured content from such a tool, unless the result is an error."""
    return tool is not None and "outputSchema" in tool.definition


def place_for_note(request: Request, reply: Reply) -> notes.Place | None:
    result = object_at(reply.answer, "result")
    return notes.place_in(result, request.connection.facts.profile, request.output_schema)


def add_note(request: Request, reply: Reply, words: str) -> None:
    if isinstance(result := reply.answer.get("result"), dict):
        reply.answer = {"result": notes.with_note(result, words, place_for_note(request, reply))}


async def mention_uncollected(engine: Engine, request: Request, reply: Reply) -> None:
    """Tell a model of its writes that timed out. An answer that could not show it leaves that to the next."""
    if not isinstance(object_at(reply.answer, "result").get("content"), list) or not place_for_note(request, reply):
        return
    queries = engine.operations(request.caller).queries
    own = request.waiter.call_id if request.waiter else None
    for call_id in request.connection.uncollected.take(request.asker):
        with suppress(DurableError):  # a hint is not worth failing an answer for
            if call_id != own and delivery.is_uncollected(call := await queries.call(call_id)):
                add_note(request, reply, notices.uncollected(call, means_of(engine, request, call)))
