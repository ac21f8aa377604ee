"""Work that goes on at the upstream after it has answered: a job by a rule, or a task of the upstream's own."""

from contextlib import suppress
from functools import partial

from mcp_durable.core import gate, jsontext, losses, paths
from mcp_durable.core.backoff import backoff
from mcp_durable.core.calls import Call
from mcp_durable.core.conditions import evaluate
from mcp_durable.core.errors import DurableError
from mcp_durable.core.events import event
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Job
from mcp_durable.core.states import Kind, PauseReason, Phase
from mcp_durable.core.units import DAY, spoken_duration
from mcp_durable.engine import questions
from mcp_durable.engine.attempt import answered, commit_outcome, following_tasks
from mcp_durable.engine.changes import cancel_call, change, written_since
from mcp_durable.engine.checkpoint import intact_request
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.flight import Flight
from mcp_durable.engine.live import Live
from mcp_durable.engine.outbound import STEP_TIMEOUT, facts_of, run_step, same_upstream, viewpoint_of
from mcp_durable.engine.outcomes import Answer
from mcp_durable.engine.release import owned
from mcp_durable.engine.runtime import Runtime
from mcp_durable.journal import JournalError, Tx
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND


class Untraceable(DurableError):
    """Asking again will not help."""


def _keep_waiting(
    tx: Tx, known: Call, delay: float, *, failure: str | None = None, progress: float | None = None
) -> None:
    call = owned(tx, known)
    if call is None or call.phase is not Phase.PARKED or not call.job or call.pause_reason in gate.WAITS_FOR_OTHERS:
        return
    until, job = call.job["until"], call.rule.job if call.job["kind"] == "job" else None
    if until <= tx.now:
        why = f"its {call.job['kind']} did not end within {spoken_duration(until - (call.sent_at or until))}"
        if job and job.on_timeout == "unknown":
            _lose(tx, call, why)
        else:
            cancel_call(tx, call, by="timeout", reason=why)
        return
    tries = call.tries + 1 if failure else 0
    due_at = min(tx.now + backoff(tries, delay, 60), until)
    events = [event(Kind.POLLED, tx.now, due_at=due_at, tries=tries, progress=progress, reason=failure)]
    if call.pause_reason is None:
        events.insert(0, gate.hold(PauseReason.JOB, tx.now, f"its {call.job['kind']} is running", expires_at=until))
    change(tx, call, *events)


def _lose(tx: Tx, known: Call, why: str) -> None:
    if (call := owned(tx, known)) and call.phase is Phase.PARKED:
        since = written_since(tx, call)
        change(tx, call, *losses.answer_lost(call, tx.now, why, stopped=False, written_since=since, seen=True))


def _hold_changed(tx: Tx, known: Call, entry_digest: str) -> None:
    if (call := owned(tx, known)) and call.phase is Phase.PARKED and call.pause_reason is not PauseReason.PAUSED:
        why = "the server's entry changed while its work was under way, so that work is not being followed"
        change(tx, call, gate.hold(PauseReason.TOOL_CHANGED, tx.now, why, changed={"entry": entry_digest}))


def _acknowledge(tx: Tx, known: Call, ack: str, why: str | None = None) -> None:
    call = owned(tx, known)
    if call and call.phase is Phase.PARKED:
        call = cancel_call(tx, call, by="upstream", reason="its server cancelled it")
    if call and call.phase is Phase.CANCELLED and call.due_at:
        change(tx, call, event(Kind.ACKNOWLEDGED, tx.now, ack=ack, reason=why))


async def _finish(runtime: Runtime, live: Live, known: Call, message: JsonObject) -> None:
    await commit_outcome(runtime, live, answered(runtime, live, known, Answer.of(message, runtime.journal.key)))


async def _facts(runtime: Runtime, call: Call) -> JsonObject:
    request = await runtime.journal.read(lambda tx: intact_request(tx, call))
    if request is None:
        raise Untraceable("its checkpoint is damaged")
    return facts_of(call, request)


async def _poll_job(runtime: Runtime, live: Live, call: Call, job: Job) -> float | None:
    """Ends the call if the job has ended. Returns the job's progress."""
    facts = await _facts(runtime, call)
    result = await run_step(runtime, call, job.poll, facts)
    reach(CrashPoint.AFTER_POLL)
    facts["output"] = paths.output_of(result)
    if job.failed_if and evaluate(job.failed_if, facts):
        await _finish(runtime, live, call, {"result": {**result, "isError": True}})
    elif result.get("isError"):
        raise DurableError(f"{job.poll.tool} reported an error")
    elif evaluate(job.done_if, facts):
        await _finish(runtime, live, call, {"result": result})
    elif job.progress:
        with suppress(paths.MissingField):
            if jsontext.is_number(progress := paths.lookup(job.progress, facts)) and -1e300 < progress < 1e300:
                if progress != call.progress:
                    live.notify("notifications/progress", {"progress": progress})
                return float(progress)
    return None


async def _ask_task(runtime: Runtime, call: Call, method: str, **params: object) -> JsonObject:
    client = following_tasks(viewpoint_of(call).client)
    asked = {"taskId": (call.job or {})["ref"], **params}
    answer = await same_upstream(runtime, call).ask(method, asked, client=client, timeout=STEP_TIMEOUT)
    if "error" not in answer:
        return object_at(answer, "result")
    code = object_at(answer, "error").get("code")
    if code in (INVALID_PARAMS, METHOD_NOT_FOUND):
        raise Untraceable("its server no longer knows its task")
    raise DurableError(f"{method} answered with an error ({code})")


async def _fetch_result(runtime: Runtime, live: Live, call: Call) -> JsonObject:
    """A 2025 task gives its result, and asks its questions, on a request that stays open."""
    flight = Flight(runtime, live, call)
    exchange = same_upstream(runtime, call).send("tasks/result", {"taskId": (call.job or {})["ref"]}, listener=flight)
    try:
        message = await flight.answer_of(exchange)
    finally:
        exchange.close()
    object_at(message, "result", "_meta").pop(revisions.RELATED_TASK, None)
    return message


def _post(tx: Tx, known: Call, requests: JsonObject) -> None:
    if (call := owned(tx, known)) and call.phase is Phase.PARKED and call.pause_reason is not PauseReason.PAUSED:
        questions.post(tx, call, requests)


async def _poll_task(runtime: Runtime, live: Live, call: Call) -> float:
    """Ends the call if the task has ended. Returns how long to wait before asking again."""
    modern = (await same_upstream(runtime, call).ready()).modern
    asked = await runtime.journal.read(lambda tx: tx.calls.read_payload(call.id, "input")) if call.round else None
    if modern and asked and asked["replies"] and "state" not in asked:
        replies = {key: reply.get("result") for key, reply in asked["replies"].items()}
        await _ask_task(runtime, call, "tasks/update", inputResponses=replies)
    task = await _ask_task(runtime, call, "tasks/get")
    reach(CrashPoint.AFTER_POLL)
    status = task.get("status")
    if status == "cancelled":
        await runtime.journal.write(partial(_acknowledge, known=call, ack="confirmed"), sync=True)
    elif not modern and (status in ("completed", "failed") or (status == "input_required" and call.open)):
        await _finish(runtime, live, call, await _fetch_result(runtime, live, call))
    elif status in ("completed", "failed"):
        await _finish(
            runtime,
            live,
            call,
            {"error": task["error"]} if task.get("error") else {"result": object_at(task, "result")},
        )
    elif status == "input_required" or asked:
        await runtime.journal.write(partial(_post, known=call, requests=object_at(task, "inputRequests")))
    hint = task.get("pollIntervalMs", task.get("pollInterval"))
    return float(min(max(hint, 100), 60_000)) / 1000 if jsontext.is_number(hint) else 1.0


async def follow(runtime: Runtime, live: Live) -> None:
    """One poll of a parked call."""
    call = live.call
    if (entry := runtime.entry_for(call)) and (now := entry.format_2_digest(runtime.journal.key)) != call.checkpoint[
        "entry"
    ]:
        await runtime.journal.write(partial(_hold_changed, known=call, entry_digest=now))
        return
    job = call.rule.job if (call.job or {})["kind"] == "job" else None
    # Long work is polled less often: a task by itself, a job where its rule allows.
    stretched = (call.due_at or 0) / 20 - (call.sent_at or 0) / 20
    delay = max(job.every, min(stretched, job.max_every or 0)) if job else max(min(stretched, 30), 0.1)
    try:
        if job:
            step = partial(_keep_waiting, known=call, delay=delay, progress=await _poll_job(runtime, live, call, job))
        else:
            step = partial(_keep_waiting, known=call, delay=max(delay, await _poll_task(runtime, live, call)))
    except (Untraceable, paths.MissingField) as error:
        step = partial(_lose, known=call, why=f"it cannot be followed: {error.message}")
    except JournalError:
        raise
    except DurableError as error:
        step = partial(_keep_waiting, known=call, delay=delay, failure=error.message)
    await runtime.journal.write(step)


def _try_later(tx: Tx, known: Call, why: str) -> None:
    if (call := owned(tx, known)) and call.due_at:
        if tx.now - (call.ended_at or tx.now) > DAY:
            _acknowledge(tx, call, "unconfirmed", why)
        else:
            due_at = tx.now + backoff(call.tries, 0.5, 300)
            change(tx, call, event(Kind.POLLED, tx.now, due_at=due_at, tries=call.tries + 1, reason=why))


async def _cancel_job(runtime: Runtime, live: Live, call: Call, job: Job) -> bool:
    result = await run_step(runtime, call, job.cancel, await _facts(runtime, call)) if job.cancel else None
    reach(CrashPoint.AFTER_CANCEL_SENT)
    with suppress(DurableError):  # it may have been done before the cancel reached it
        facts = await _facts(runtime, call)
        last = await run_step(runtime, call, job.poll, facts)
        if not last.get("isError") and evaluate(job.done_if, {**facts, "output": paths.output_of(last)}):
            await _finish(runtime, live, call, {"result": last})
    return result is not None and not result.get("isError")


async def _cancel_task(runtime: Runtime, live: Live, call: Call) -> None:
    with suppress(Untraceable):  # a 2025 server refuses to cancel a task that has ended
        await _ask_task(runtime, call, "tasks/cancel")
    reach(CrashPoint.AFTER_CANCEL_SENT)
    for pause in (0.2, 1.0, 0):
        await _poll_task(runtime, live, call)
        if live.call.due_at is None:
            return
        await live.wait(pause)


async def pass_cancel_on(runtime: Runtime, live: Live) -> None:
    call = live.call
    reach(CrashPoint.AFTER_CANCEL)
    try:
        if (call.job or {})["kind"] == "job" and (job := call.rule.job):
            confirmed = await _cancel_job(runtime, live, call, job)
        else:
            await _cancel_task(runtime, live, call)
            confirmed = False  # had the task said so, that would be recorded by now
        step = partial(_acknowledge, known=call, ack="confirmed" if confirmed else "unconfirmed")
    except (Untraceable, paths.MissingField) as error:
        step = partial(_acknowledge, known=call, ack="unconfirmed", why=error.message)
    except JournalError:
        raise
    except DurableError as error:
        step = partial(_try_later, known=call, why=error.message)
    await runtime.journal.write(step, sync=True)
