"""Sending a call once, and recording what comes of it."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mcp_durable.core import paths
from mcp_durable.core.calls import Call
from mcp_durable.core.events import apply
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.states import Phase
from mcp_durable.core.units import DAY, MINUTE
from mcp_durable.engine import outcomes
from mcp_durable.engine.checkpoint import Permission
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.flight import Flight
from mcp_durable.engine.live import Live
from mcp_durable.engine.outbound import call_params, client_of, facts_of
from mcp_durable.engine.outcomes import Answer
from mcp_durable.engine.runtime import Runtime
from mcp_durable.journal import JournalError, Tx
from mcp_durable.upstream.contract import AnswerLost, ClientProfile, Exchange, NotTaken
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire import revisions

_TASK_TIMEOUT = 7 * DAY
_LINGER = 10 * MINUTE

Step = Callable[[Tx], None]


def following_tasks(client: ClientProfile) -> ClientProfile:
    """The client as it is, but for the tasks extension: we follow an upstream's task on its behalf."""
    extensions = {**object_at(client.capabilities, "extensions"), revisions.TASKS_EXTENSION: {}}
    return replace(client, capabilities={**client.capabilities, "extensions": extensions})


def send(upstream: Upstream, definition: JsonObject, live: Live, permission: Permission, flight: Flight) -> Exchange:
    call, peer = live.call, upstream.peer
    params, client = call_params(call, permission, live.relayed_meta), None
    detached = call.checkpoint["client"].get("detached")
    if peer and peer.modern:
        client = client_of(call)
        # A modern client that waits, and does not declare tasks, gets what it would get directly.
        if (detached or not client.modern) and revisions.TASKS_EXTENSION in object_at(peer.capabilities, "extensions"):
            client = following_tasks(client)
    elif peer and "tasks" in peer.capabilities:
        support = object_at(definition, "execution").get("taskSupport")
        if support == "required" or (support == "optional" and detached):
            params["task"] = {"ttl": int(_TASK_TIMEOUT * 1000)}
    return upstream.send(
        "tools/call", params, client=client, listener=flight, input_schema=object_at(definition, "inputSchema")
    )


def _task_of(result: JsonObject) -> JsonObject | None:
    task = (
        result if result.get("resultType") == "task" else object_at(result, "task") if "content" not in result else {}
    )
    return {"kind": "task", "ref": task["taskId"]} if isinstance(task.get("taskId"), str) else None


def interpret(
    runtime: Runtime, live: Live, known: Call, permission: Permission, message: JsonObject, progress: float | None
) -> Step:
    """The step that records an upstream's answer, which may be only the start of the work."""
    result = object_at(message, "result")
    if result.get("resultType") == "input_required":
        return lambda tx: outcomes.record_questions(tx, known, permission, result)
    if ("task" in result or "taskId" in result) and (task := _task_of(result)):
        return lambda tx: outcomes.record_job(tx, known, task, _TASK_TIMEOUT, 0.05)
    answer = Answer.of(message, runtime.journal.key)
    if "job" in known.checkpoint["rule"] and not answer.is_error and (job := known.rule.job):
        try:
            ref = paths.lookup(job.ref, {**facts_of(known, permission.request), "output": paths.output_of(result)})
        except paths.MissingField as missing:
            live.notice = f"[mcp-durable] The job that this call started is not being followed: {missing.message}."
        else:
            return lambda tx: outcomes.record_job(tx, known, {"kind": "job", "ref": ref}, job.timeout, job.every)
    return answered(runtime, live, known, answer, progress)


def answered(runtime: Runtime, live: Live, known: Call, answer: Answer, progress: float | None = None) -> Step:
    live.answer = answer
    if known.checkpoint["rule"].get("record") == "digests":
        runtime.board.keep_unstored(known.id, answer.message)
    return lambda tx: outcomes.record_answer(tx, known, answer, progress)


async def commit_outcome(runtime: Runtime, live: Live, step: Step) -> None:
    reach(CrashPoint.BEFORE_OUTCOME)
    try:
        await runtime.journal.write(step, sync=not live.call.is_read, owed=True)
    except JournalError as error:
        # The journal keeps trying. Meanwhile, whoever waits is not kept from an answer that we hold.
        live.fault = error.message
        if live.answer and live.call.phase in (Phase.RUNNING, Phase.PARKED):
            live.provisional = apply(live.call, live.answer.event(time.time()))
        live.poke()
    reach(CrashPoint.AFTER_OUTCOME)


def _linger(runtime: Runtime, live: Live, known: Call, permission: Permission, exchange: Exchange) -> None:
    """On stdio it costs nothing to go on listening for the answer to a cancelled request."""

    def arrived(answer: asyncio.Future[JsonObject]) -> None:
        timer.cancel()
        exchange.close()
        if not answer.cancelled() and answer.exception() is None:
            runtime.journal.write(
                interpret(runtime, live, known, permission, answer.result(), None), sync=True, owed=True
            )

    timer = asyncio.get_running_loop().call_later(_LINGER, exchange.close)
    exchange.answer.add_done_callback(arrived)


async def attempt(
    runtime: Runtime, live: Live, known: Call, permission: Permission, upstream: Upstream, definition: JsonObject
) -> None:
    """`known` is the call as the checkpoint left it."""
    flight, exchange = Flight(runtime, live, known), None
    step: Step
    try:
        level = object_at(permission.request, "_meta").get(revisions.LOG_LEVEL)
        if level and known.checkpoint["client"]["revision"] == revisions.MODERN:
            await upstream.set_log_level(level)
        if live.call.phase is Phase.CANCELLED:
            raise NotTaken("it was cancelled first")
        exchange = send(upstream, definition, live, permission, flight)
        reach(CrashPoint.AFTER_SEND)
        message = await flight.answer_of(exchange)
        live.notice = upstream.take_restart_notice() if live.tickets else None
        step = interpret(runtime, live, known, permission, message, flight.progress)
    except NotTaken as error:
        step = partial(outcomes.record_unsent, known=known, permission=permission, error=error)
    except AnswerLost as error:
        step = partial(outcomes.record_loss, known=known, error=error, progress=flight.progress)
    finally:
        if exchange and not exchange.answer.done() and upstream.entry.transport == "stdio":
            _linger(runtime, live, known, permission, exchange)
        elif exchange:
            exchange.close()
    await commit_outcome(runtime, live, step)
