"""Following work that goes on at the upstream after it has answered: a job by a rule, or a task of its own.

Each poll is one turn, and between turns the call is only a row with a due time. So any worker can take the next.
"""

from contextlib import suppress
from functools import partial

from mcp_durable.core import gate, jsontext, losses, paths
from mcp_durable.core.calls import Call
from mcp_durable.core.conditions import evaluate
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Job
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.follow_up import FollowUp, TaskForgotten
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.waiters import ActiveCall
from mcp_durable.engine.steps import cancel, follow, questions, record_outcome
from mcp_durable.engine.steps.authorize import DamagedCheckpoint
from mcp_durable.engine.workspace import Workspace
from mcp_durable.journal import Journal, JournalError, Tx
from mcp_durable.upstream.contract import AnswerUnusable
from mcp_durable.wire import revisions

_UNTRACEABLE = (TaskForgotten, DamagedCheckpoint, paths.MissingField)


class Jobs:
    def __init__(self, journal: Journal, sender: Sender) -> None:
        self._journal = journal
        self._sender = sender

    async def poll(self, workspace: Workspace, active: ActiveCall) -> None:
        call = active.call
        if (changed := gate.change(call, workspace.route(call).tool)) and changed.entry:
            await self._journal.write(
                partial(follow.hold_for_change, known=call, target_digest=changed.entry), locking=call
            )
            return
        delay = _poll_delay(call)
        later = partial(follow.poll_later, known=call, delay=delay)
        try:
            asking = await FollowUp.open(self._journal, workspace, call)
            if call.job_rule:
                step = partial(later, progress=await self._poll_job(asking, active, call.job_rule))
            else:
                step = partial(later, delay=max(delay, await self._poll_task(asking, active)))
        except _UNTRACEABLE as error:
            step = partial(follow.lose, known=call, why=f"it cannot be followed: {error.message}")
        except JournalError:
            raise
        except DurableError as error:
            step = partial(later, failure=error.message)
            if isinstance(error, AnswerUnusable) and _is_final(call):
                step = partial(record_outcome.lost, known=call, why=error.message, repeats=True)
        await self._journal.write(step, locking=call)

    async def pass_cancel_on(self, workspace: Workspace, active: ActiveCall) -> None:
        call = active.call
        reach(CrashPoint.AFTER_CANCEL)
        step = partial(cancel.acknowledge, known=call, ack="unconfirmed")
        try:
            asking = await FollowUp.open(self._journal, workspace, call)
            if not call.job_rule:
                await self._cancel_task(asking, active)  # if the task confirms it, that is recorded on the way
            elif await self._cancel_job(asking, active, call.job_rule):
                step = partial(step, ack="confirmed")
        except _UNTRACEABLE as error:
            step = partial(step, why=error.message)
        except JournalError:
            raise
        except DurableError as error:
            step = partial(cancel.pass_on_later, known=call, why=error.message)
        await self._journal.write(step, locking=call, sync=True)

    # A job that a rule describes

    async def _poll_job(self, asking: FollowUp, active: ActiveCall, job: Job) -> float | None:
        """Ends the call if the job has ended. Returns the job's progress."""
        result, facts = await asking.call_tool(job.poll)
        reach(CrashPoint.AFTER_POLL)
        if job.failed_if and evaluate(job.failed_if, facts):
            await self._sender.finish(active, {"result": {**result, "isError": True}})
        elif result.get("isError"):
            raise DurableError(f"{job.poll.tool} reported an error")
        elif evaluate(job.done_if, facts):
            await self._sender.finish(active, {"result": result})
        elif (progress := _progress_of(job, facts)) is not None:
            if float(progress) != active.call.progress:
                active.notify("notifications/progress", {"progress": progress})
            return float(progress)
        return None

    async def _cancel_job(self, asking: FollowUp, active: ActiveCall, job: Job) -> bool:
        """Whether the upstream confirmed it."""
        confirmed = False
        if job.cancel:
            result, _ = await asking.call_tool(job.cancel)
            confirmed = not result.get("isError")
        reach(CrashPoint.AFTER_CANCEL_SENT)
        with suppress(DurableError):  # it may have been done before the cancel reached it
            last, facts = await asking.call_tool(job.poll)
            if not last.get("isError") and evaluate(job.done_if, facts):
                await self._sender.finish(active, {"result": last})
        return confirmed

    # A task of the upstream's own

    async def _poll_task(self, asking: FollowUp, active: ActiveCall) -> float:
        """Ends the call if the task has ended. Returns how long to wait before asking again."""
        call, modern = asking.permit.call, (await asking.upstream.ready()).modern
        asked = await self._journal.read(lambda tx: tx.calls.read_payload(call.id, "input")) if call.round else None
        if modern and asked and asked["replies"] and "state" not in asked:
            replies = {key: reply.get("result") for key, reply in asked["replies"].items()}
            await asking.ask_task("tasks/update", inputResponses=replies)
        task = await asking.ask_task("tasks/get")
        reach(CrashPoint.AFTER_POLL)
        status = task.get("status")
        ended = status in ("completed", "failed")
        if status == "cancelled":
            await self._journal.write(partial(cancel.acknowledge, known=call, ack="confirmed"), sync=True, locking=call)
        elif not modern and (ended or (status == "input_required" and call.open)):
            await self._sender.finish(active, await self._fetch_result(asking, active))
        elif ended and task.get("error"):
            await self._sender.finish(active, {"error": task["error"]})
        elif ended:
            await self._sender.finish(active, {"result": object_at(task, "result")})
        elif status == "input_required" or asked:
            await self._journal.write(
                partial(_post_questions, known=call, requests=object_at(task, "inputRequests")), locking=call
            )
        hint = task.get("pollIntervalMs", task.get("pollInterval"))
        return float(min(max(hint, 100), 60_000)) / 1000 if jsontext.is_number(hint) else 1.0

    async def _fetch_result(self, asking: FollowUp, active: ActiveCall) -> JsonObject:
        """A 2025 task gives its result, and asks its questions, on a request that stays open."""
        attempt = self._sender.attempt(active, asking.permit)
        call = asking.permit.call
        params = {"taskId": call.open_task}
        exchange = asking.upstream.send("tasks/result", params, listener=attempt, owner=call.caller_path)
        try:
            message = await attempt.answer_of(exchange)
        finally:
            exchange.close()
        object_at(message, "result", "_meta").pop(revisions.RELATED_TASK, None)
        return message

    async def _cancel_task(self, asking: FollowUp, active: ActiveCall) -> None:
        with suppress(TaskForgotten):  # a 2025 server refuses to cancel a task that has ended
            await asking.ask_task("tasks/cancel")
        reach(CrashPoint.AFTER_CANCEL_SENT)
        for pause in (0.2, 1.0, 0):
            await self._poll_task(asking, active)
            if active.call.due_at is None:
                return
            await active.wait(pause)


def _is_final(call: Call) -> bool:
    """For a poll whose answer was of no use. A task's result never changes, but a job's status may."""
    return not call.job_rule or call.tries >= losses.MOST_RETRIES


def _poll_delay(call: Call) -> float:
    """Long work is polled less often: a task by itself, a job where its rule allows."""
    stretched = ((call.due_at or 0) - (call.sent_at or 0)) / 20
    if job := call.job_rule:
        return max(job.every, min(stretched, job.max_every or 0))
    return max(min(stretched, 30), 0.1)


def _progress_of(job: Job, facts: JsonObject) -> float | None:
    with suppress(paths.MissingField):
        progress = paths.lookup(job.progress, facts) if job.progress else None
        if jsontext.is_number(progress) and -1e300 < progress < 1e300:
            return progress if isinstance(progress, int) else float(progress)
    return None


def _post_questions(tx: Tx, known: Call, requests: JsonObject) -> None:
    if call := follow.parked(tx, known):
        questions.post(tx, call, requests)
