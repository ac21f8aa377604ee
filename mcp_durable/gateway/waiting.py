"""A request waits beside its call, until the call ends, needs the client, or it is time to hand off.

It chooses the response. Whether that response counts as delivered is the engine's to say, once it is written.
"""

import time

from msgspec import Struct

from mcp_durable.core import hand_off, holds, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.profiles import NEVER
from mcp_durable.core.states import PauseReason
from mcp_durable.engine.engine import ActiveCall, Engine, Waiter
from mcp_durable.gateway import notes, outcomes, questions, results, task_view
from mcp_durable.gateway.connection import Prompt
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.request import Place, Reply, Request, Role

HEARTBEAT = 5.0


class Wait(Struct):
    engine: Engine
    request: Request
    waiter: Waiter
    role: Role
    seconds: float | None = None
    """Hand off after this long at the latest."""
    prompted: bool = False
    """The client has been asked for the approval, and has not decided."""
    prompt: Prompt | None = None
    later: bool = False
    """It asked for the background or a later time, so the same request again would be another call."""

    async def reply(self) -> Reply | None:
        """`None` when the request is gone."""
        request, active = self.request, self.waiter.active
        assert active, "only a request that is seated can wait"
        if self.role != "foreign":  # what follows from another run's call is decided where it was admitted
            request.waits_at(Place(active.call.id, self.role))
        if request.wants_announcement and self.role != "foreign":
            request.announce(results.stamped({}, active.call, replayed=self.role in ("twin", "key")))
        while not request.gone:
            call = active.provisional or active.call
            if self.prompt and not self.prompt.is_for(call):
                self.prompt.withdraw()
            if not call.open and not call.settling:
                return await self._ended(call)
            if self._has_questions(call):
                if not request.client.modern:
                    self.prompt = questions.put(request, self.waiter, call)
                    self.prompted |= call.pause_reason is PauseReason.APPROVAL
                elif not (call.job and request.declares_tasks):
                    return await self._input_required(call)
            left = self._time_left(call)
            if active.fault or left <= 0 or (self.engine.stopping and not self._is_worth_staying_for(call, active)):
                return await self._handed_off(call, active)
            pause = self._until_heartbeat(call, left)
            await active.wait(None if pause == NEVER else pause)
        return None

    def _has_questions(self, call: Call) -> bool:
        if self.request.away:
            return False
        if call.pause_reason is PauseReason.APPROVAL:
            return not self.prompted and self.engine.replies.asks_approval(self.waiter, call)
        return call.pause_reason is PauseReason.INPUT

    @property
    def _asking(self) -> bool:
        return self.prompt is not None and self.prompt.open

    def _is_worth_staying_for(self, call: Call, active: ActiveCall) -> bool:
        """For a worker that is stopping. A call that waits is taken up by its heirs, if it has any."""
        return active.running or (self.engine.has_heirs and (self._asking or not holds.may_be_long(call)))

    def _time_left(self, call: Call) -> float:
        """Until the hand-off, or `NEVER`."""
        request, setting = self.request, self.engine.settings.hand_off_after
        if self.role == "task":
            return NEVER
        limit = request.connection.facts.limit(call)
        if self.role == "wait":
            wanted = hand_off.collecting_patience(setting, limit, self.seconds)
        else:
            wanted = hand_off.patience(setting, call, tasks=request.declares_tasks, prompted=self._asking)
            wanted = min(wanted, NEVER if self.seconds is None else self.seconds)
        deadline = request.arrived + wanted
        if self.role == "wait" or setting == "auto":
            deadline = min(deadline, request.direct_clock_began + hand_off.bearable(limit))
        return deadline - time.monotonic()

    def _until_heartbeat(self, call: Call, left: float) -> float:
        """A request that takes progress gets some every few seconds. Returns how long to wait now."""
        request = self.request
        if "progressToken" not in request.meta:
            return left
        quiet = time.monotonic() - max(request.progress_at, request.arrived)
        if quiet >= HEARTBEAT:
            request.heartbeat(notices.standing(call))
            quiet = 0
        return min(HEARTBEAT - quiet, left)

    async def _input_required(self, call: Call) -> Reply:
        asked = await self.engine.replies.questions(call)
        state = self.engine.replies.request_state(self.waiter, call)
        result = {**asked["extras"], "resultType": "input_required", "requestState": state}
        if asked["requests"]:
            result["inputRequests"] = modern_questions(asked["requests"])
        return Reply({"result": results.stamped(result, call)})

    async def _handed_off(self, call: Call, active: ActiveCall) -> Reply:
        if self._takes_task(call):
            task = {**task_view.describe(call, self.engine.settings, modern=True), "resultType": "task"}
            answer = {"result": results.stamped(task, call)}
        else:
            means = outcomes.means_of(self.engine, self.request, call)
            words = notices.handed_off(call, means, repeat_joins=self._repeat_joins(call))
            answer = results.notice(f"{words} {active.fault}" if active.fault else words, call)
        await self.engine.deliveries.hand_off(self.waiter)
        return Reply(answer, handed_off=True)

    def _takes_task(self, call: Call) -> bool:
        """A model is shown nothing of a task's status, so it is told of an approval in words."""
        if not self.request.declares_tasks or self.role == "wait":
            return False
        return self.later or not hand_off.awaits_operator(call, prompted=self._asking)

    def _repeat_joins(self, call: Call) -> bool:
        if self.role == "wait" or call.key:
            return True
        return not self.later and call.rule.dedupe != "off"

    async def _ended(self, call: Call) -> Reply:
        as_twin, by_key = self.role == "twin", self.role == "key"
        if self.role == "task":
            as_twin = await self.engine.operations(self.request.caller).queries.was_retried(call.id)
        reply = await outcomes.of_ended(self.engine, self.request, self.waiter, call, as_twin=as_twin, by_key=by_key)
        if self.role == "wait" and call.answered and isinstance(result := reply.answer.get("result"), dict):
            reply.answer = {"result": notes.with_note(result, notices.collected(call))}
        return reply
