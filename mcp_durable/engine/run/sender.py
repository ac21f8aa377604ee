"""Making an attempt, and seeing that what came of it is recorded.

The outcome is committed before any caller hears of it. If the journal will not take it, it is owed: the journal keeps
trying, and whoever waits is not kept from an answer that this worker holds.
"""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import anyio
from msgspec import Struct

from mcp_durable.core import paths
from mcp_durable.core.calls import Call, OpenJob
from mcp_durable.core.fold import apply
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.notices import MARK
from mcp_durable.core.states import Phase
from mcp_durable.core.units import MINUTE
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.attempt import TASK_TIMEOUT, Attempt, Overdue
from mcp_durable.engine.run.capturing import Capturing
from mcp_durable.engine.run.presence import Presence
from mcp_durable.engine.run.reads_ahead import ReadAhead
from mcp_durable.engine.run.waiters import ActiveCall, ActiveCalls, Channel
from mcp_durable.engine.steps import record_outcome
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.steps.record_outcome import Answer
from mcp_durable.engine.workspace import outage_of, viewpoint_of
from mcp_durable.journal import Journal, JournalError, Payload, Tx, pieces
from mcp_durable.tools.tool import Tool
from mcp_durable.upstream.contract import (
    AnswerLost,
    AnswerUnusable,
    Exchange,
    LoginRequired,
    NotTaken,
    RefusedByStatus,
    UpstreamError,
)
from mcp_durable.upstream.race import Race
from mcp_durable.upstream.server import Upstream
from mcp_durable.wire import revisions
from mcp_durable.wire.large.turns import in_turns
from mcp_durable.wire.large.values import is_large

_LINGER = 10 * MINUTE
_BETWEEN_ATTEMPTS = 30.0


class Recording(Struct):
    """The step that records an outcome."""

    step: Callable[[Tx], None]
    smaller: Callable[[Tx], None] | None = None
    """What to record instead, should the journal take other writes and never this one."""
    payload: Payload | None = None
    """What the step stores."""


class Sender:
    def __init__(self, journal: Journal, presence: Presence, active_calls: ActiveCalls) -> None:
        self._journal = journal
        self._presence = presence
        self._active_calls = active_calls
        self._cancelling = anyio.Lock()
        self._overdue: dict[str, Exchange] = {}
        """By call id: the open request of a read that is about to be sent again."""

    def attempt(self, active: ActiveCall, permit: SendPermit) -> Attempt:
        return Attempt(permit, active, self._journal, self._presence, self._cancelling)

    async def send(
        self,
        active: ActiveCall,
        permit: SendPermit,
        upstream: Upstream,
        definition: JsonObject,
        ahead: ReadAhead | None = None,
        capturing: Capturing | None = None,
    ) -> None:
        attempt, exchange = self.attempt(active, permit), None
        try:
            level = object_at(permit.request, "_meta").get(revisions.LOG_LEVEL)
            if level and permit.call.checkpoint.client.revision == revisions.MODERN:
                await upstream.set_log_level(level)
            if active.call.phase is Phase.CANCELLED or active.unrecorded_cancel:
                raise NotTaken("it was cancelled first")
            exchange = attempt.send(upstream, definition)
            if not exchange.answer.done():  # or else it was refused on the spot
                self._active_calls.turns.note_sent(permit.call, active.turn)
            if self._overdue and (earlier := self._overdue.pop(permit.call.id, None)):
                exchange = Race(earlier, exchange)
            reach(CrashPoint.AFTER_SEND)
            message = await attempt.answer_of(exchange)
            active.notice = upstream.take_restart_notice() if active.channels else None
            answer = await self.prepare(message, attempt.progress)
            if capturing and not answer.is_error:
                with anyio.CancelScope(shield=True):  # as in `prepare`
                    answer.capture = await capturing.after(permit)
            recording = self.interpret(active, permit, answer)
        except Overdue:
            assert exchange
            self._keep_for_next_attempt(permit.call.id, exchange)
            exchange = None
            overdue = partial(record_outcome.overdue, known=permit.call, progress=attempt.progress)
            recording = Recording(partial(overdue, draining=self._presence.draining))
        except NotTaken as error:
            why, active.notice = _to_store_and_to_tell(error, permit.call)
            outage = outage_of(error)._replace(message=why)
            passing = not isinstance(error, RefusedByStatus | LoginRequired)
            step = partial(record_outcome.not_taken, permit=permit, outage=outage, passing=passing)
            recording = Recording(step)
        except AnswerLost as error:
            why, active.notice = _to_store_and_to_tell(error, permit.call)
            repeats = isinstance(error, AnswerUnusable)
            lost = partial(record_outcome.lost, known=permit.call, why=why, repeats=repeats)
            recording = Recording(partial(lost, stopped=error.stopped, progress=attempt.progress))
        finally:
            if exchange and not exchange.answer.done() and upstream.entry.transport == "stdio":
                self._linger(active, permit, exchange)
            elif exchange:
                exchange.close()
        await self.commit(active, recording, ahead)
        if active.call.job:
            upstream.note_job(permit.call.caller_path)

    def _keep_for_next_attempt(self, call_id: str, exchange: Exchange) -> None:
        """A read that is only slow loses nothing by being sent again: whichever request is answered first counts."""

        def drop() -> None:
            if self._overdue.get(call_id) is exchange:
                del self._overdue[call_id]
                exchange.cancel("no longer needed")
                exchange.close()

        self._overdue[call_id] = exchange
        asyncio.get_running_loop().call_later(_BETWEEN_ATTEMPTS, drop)

    async def send_unrecorded(self, permit: SendPermit, tool: Tool, channel: Channel) -> JsonObject:
        """Nothing is kept of it, so nothing follows it: no retry, no question that waits, no hand-off."""
        params, client = {"name": tool.name, **permit.request}, viewpoint_of(permit.call).client
        schema = object_at(tool.definition, "inputSchema")
        return await tool.upstream.ask(
            "tools/call", params, client=client, listener=channel, input_schema=schema, owner=permit.call.caller_path
        )

    async def prepare(self, message: JsonObject, progress: float | None = None) -> Answer:
        if is_large(message):
            with anyio.CancelScope(shield=True):  # an answer that has come is recorded, whoever stops meanwhile
                answer = await in_turns(Answer.in_steps(message, self._journal.key, progress))
        else:
            answer = Answer.of(message, self._journal.key, progress)
        return answer

    def interpret(self, active: ActiveCall, permit: SendPermit, answer: Answer) -> Recording:
        """An upstream's answer may be only the start of the work."""
        call, result = permit.call, object_at(answer.message, "result")
        if result.get("resultType") == "input_required":
            return _or_lost(call, partial(record_outcome.asked, permit=permit, result=result))
        if task_id := _task_id(result):
            return _job_started(call, OpenJob("task", task_id, time.time() + TASK_TIMEOUT), 0.05)
        if (job := call.rule.job) and not answer.is_error:
            try:
                ref = paths.lookup(job.ref, call.facts(permit.request) | paths.shown_by(result))
                return _job_started(call, OpenJob("job", ref, time.time() + job.timeout), job.every)
            except paths.MissingField as missing:
                active.notice = f"{MARK} The job that this call started is not being followed: {missing.message}."
        return self._answered(active, answer)

    async def finish(self, active: ActiveCall, message: JsonObject) -> None:
        """With the answer that a job or a task ended in."""
        await self.commit(active, self._answered(active, await self.prepare(message)))

    def _answered(self, active: ActiveCall, answer: Answer) -> Recording:
        call, active.answer = active.call, answer
        unstored = partial(record_outcome.answered, known=call, answer=answer, store=False)
        if call.rule.record == "digests":
            self._active_calls.keep_unstored(call.id, answer.message)
            return Recording(unstored)
        return Recording(partial(unstored, store=True), unstored, answer.payload)

    async def commit(self, active: ActiveCall, recording: Recording, ahead: ReadAhead | None = None) -> None:
        if recording.payload and recording.payload.is_large:
            with anyio.CancelScope(shield=True):  # as in `prepare`
                async with pieces.written_ahead(self._journal, active.call.id, recording.payload, active.call):
                    await self._commit(active, recording, ahead)
        else:
            await self._commit(active, recording, ahead)

    async def _commit(self, active: ActiveCall, recording: Recording, ahead: ReadAhead | None) -> None:
        reach(CrashPoint.BEFORE_OUTCOME)
        try:
            if ahead:
                await ahead.record(recording.step, recording.smaller)
            else:
                sync = not active.call.is_read
                await self._journal.write(
                    recording.step, locking=active.call, sync=sync, owed=True, otherwise=recording.smaller
                )
        except JournalError as error:
            active.fault = error.message
            if active.answer and active.call.phase in (Phase.RUNNING, Phase.PARKED):
                active.provisional = apply(active.call, active.answer.event(time.time()))
                self._active_calls.keep_unstored(active.call.id, active.answer.message)
            active.wake()
        reach(CrashPoint.AFTER_OUTCOME)

    def _linger(self, active: ActiveCall, permit: SendPermit, exchange: Exchange) -> None:
        """On stdio it costs nothing to go on listening for the answer to a cancelled request."""

        def arrived(answer: asyncio.Future[JsonObject]) -> None:
            timer.cancel()
            exchange.close()
            if not answer.cancelled() and answer.exception() is None:
                late = self.interpret(active, permit, Answer.of(answer.result(), self._journal.key))
                self._journal.write(late.step, locking=permit.call, sync=True, owed=True, otherwise=late.smaller)

        timer = asyncio.get_running_loop().call_later(_LINGER, exchange.close)
        exchange.answer.add_done_callback(arrived)


def _to_store_and_to_tell(error: UpstreamError, call: Call) -> tuple[str, str]:
    """A server's words are stored only where the call's answer would be. Any others go to a caller who waits.

    Its words about an undo may repeat what was captured.
    """
    if error.quote.of_request and call.rule.record != "digests" and not call.expects:
        return f"{error.message} {error.quote.sentence}", ""
    return error.message, error.quote.for_viewer(call.caller_path)


def _task_id(result: JsonObject) -> str | None:
    """The extension's result is the task itself. In 2025 it stands in place of the content."""
    if result.get("resultType") == "task":
        task_id = result.get("taskId")
    elif "content" not in result:
        task_id = object_at(result, "task").get("taskId")
    else:
        return None
    return task_id if isinstance(task_id, str) else None


def _job_started(call: Call, job: OpenJob, first_poll: float) -> Recording:
    return _or_lost(call, partial(record_outcome.job_started, known=call, job=job, first_poll=first_poll))


def _or_lost(call: Call, step: Callable[[Tx], None]) -> Recording:
    return Recording(step, partial(record_outcome.lost, known=call, why="its answer could not be recorded"))
