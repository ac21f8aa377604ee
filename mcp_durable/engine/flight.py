"""One open request to an upstream: its progress, its questions, its deadline and its cancel."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from mcp_durable.core import jsontext
from mcp_durable.core.calls import Call
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.core.units import HOUR, spoken_duration
from mcp_durable.engine import outcomes, questions, release
from mcp_durable.engine.changes import cancel_call
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.live import ClientGone, Live
from mcp_durable.engine.runtime import Runtime
from mcp_durable.journal import JournalError, Tx
from mcp_durable.upstream.contract import AnswerLost, Exchange
from mcp_durable.wire import revisions
from mcp_durable.wire.messages import METHOD_NOT_FOUND

UNATTENDED_DEADLINE = HOUR
LATE_ANSWER_WAIT = 3.0
_LATE_WHEN_DRAINING = 0.5
_JOB_START_WAIT = 30.0


class Flight:
    """Also the request's `Listener`."""

    def __init__(self, runtime: Runtime, live: Live, known: Call) -> None:
        self._runtime = runtime
        self._live = live
        self._known = known
        self._questions: dict[str, tuple[JsonObject, asyncio.Future[JsonObject]]] = {}
        self._asked = 0
        self._waiting: asyncio.Future[None] | None = None
        self.progress: float | None = None

    def notified(self, method: str, params: JsonObject) -> None:
        if method == "notifications/progress" and jsontext.is_number(params.get("progress")):
            self.progress = float(min(max(params["progress"], -1e300), 1e300))
        self._live.notify(method, params)

    async def asked(self, method: str, params: JsonObject) -> JsonObject:
        for ticket in list(self._live.tickets):
            if ticket.channel.can_ask(method):
                with suppress(ClientGone):
                    return await ticket.channel.asked(method, params)
        if revisions.QUESTIONS.get(method) not in self._known.checkpoint["client"]["capabilities"]:
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"The client does not support {method}."}}
        self._asked += 1
        key = f"{method.partition('/')[0]}-{self._known.version}-{self._asked}"
        reply: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        self._questions[key] = {"method": method, "params": params}, reply
        try:
            self._post_questions()
            return await reply
        finally:
            del self._questions[key]
            self._post_questions()

    def _post_questions(self) -> None:
        requests = {key: request for key, (request, _) in self._questions.items()}

        def post(tx: Tx) -> None:
            if (call := outcomes.in_flight(tx, self._known)) and call.open:
                questions.post(tx, call, requests)

        self._runtime.journal.write(post, owed=True)

    async def _pass_replies_on(self) -> None:
        asked = await self._runtime.journal.read(lambda tx: tx.calls.read_payload(self._known.id, "input"))
        for key, reply in (asked or {}).get("replies", {}).items():
            if key in self._questions and not self._questions[key][1].done():
                self._questions[key][1].set_result(reply)

    async def _cancel(self, why: str) -> None:
        def cancel(tx: Tx) -> None:
            if (call := outcomes.in_flight(tx, self._known)) and call.open:
                cancel_call(tx, call, by="deadline", reason=why)

        await self._runtime.journal.write(cancel, sync=True)

    def _wait(self, timeout: float | None) -> asyncio.Future[None]:
        """For a change of the call, or for the answer, which is no news to others until it is recorded."""
        self._waiting = self._live.wait(timeout)
        return self._waiting

    def _wake(self, _: object) -> None:
        if self._waiting is not None and not self._waiting.done():
            self._waiting.set_result(None)

    async def answer_of(self, exchange: Exchange) -> JsonObject:
        """Wait for the answer. Raises `NotTaken`, or `AnswerLost`, also when a cancel has gone unanswered."""
        live, answer = self._live, exchange.answer
        answer.add_done_callback(self._wake)
        deadline, round_seen = self._known.rule.deadline, self._known.round
        # Monotonic time, so that a laptop's sleep does not count.
        ran, alone = self._known.running_time, 0.0
        while not answer.done():
            call = live.call
            if call.cancel and not self._known.cancel:
                return await self._wind_down(exchange)
            left: float | None = None
            if call.phase is Phase.RUNNING:
                alone = 0 if call.requests else alone
                left = (
                    deadline - ran if deadline is not None else None if call.requests else UNATTENDED_DEADLINE - alone
                )
            elif call.pause_reason is PauseReason.INPUT and call.expires_at:
                left = call.expires_at - time.time()
            began = time.monotonic()
            try:
                if call.round != round_seen:
                    await self._pass_replies_on()
                    round_seen = call.round
                elif left is None or left > 0:
                    await self._wait(left)
                elif call.phase is Phase.RUNNING:
                    limit = spoken_duration(UNATTENDED_DEADLINE if deadline is None else deadline)
                    await self._cancel(f"its deadline of {limit} passed")
                    await self._wait(0.05)
                else:
                    await self._runtime.journal.write(lambda tx: release.let_time_pass(tx, self._known))
                    await self._wait(0.05)
            except JournalError:
                await self._wait(1)
            if not answer.done() and call.phase is Phase.RUNNING:
                ran += time.monotonic() - began
                alone += 0 if call.requests else time.monotonic() - began
        return answer.result()

    async def _wind_down(self, exchange: Exchange) -> JsonObject:
        reach(CrashPoint.AFTER_CANCEL)
        call = self._live.call
        if call.job:  # the job's own cancel follows
            raise AnswerLost("it was cancelled")
        if call.rule.job:  # a server that is told drops its answer, and with it the name of the job to cancel
            await self._listen(exchange.answer, _JOB_START_WAIT, patient=True)
        if not exchange.answer.done():
            # One for each turn of the loop. Hundreds at once stall it for so long that their connections time out.
            async with self._runtime.board.cancelling:
                exchange.cancel(call.reason or "cancelled")
                await asyncio.sleep(0)
            reach(CrashPoint.AFTER_CANCEL_SENT)
            await self._listen(exchange.answer, LATE_ANSWER_WAIT)
        if exchange.answer.done():
            return exchange.answer.result()
        raise AnswerLost("it was cancelled")

    async def _listen(self, answer: asyncio.Future[Any], seconds: float, *, patient: bool = False) -> None:
        began = time.monotonic()
        while not answer.done():
            most = _LATE_WHEN_DRAINING if self._runtime.draining and not patient else seconds
            if (left := began + most - time.monotonic()) <= 0:
                return
            await self._wait(left)
