"""A request waits beside its call, until the call ends, needs the client, or it is time to hand off.

It chooses the response. Whether that response counts as delivered is the engine's to say, once it is written.
"""

import time
from typing import Literal

from msgspec import Struct

from mcp_durable.core import hand_off, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine.engine import ActiveCall, Engine, Tool, Waiter
from mcp_durable.gateway import control_tools, questions, results, task_view
from mcp_durable.gateway.connection import Prompt, Reply, Request
from mcp_durable.gateway.eras import modern_questions

HEARTBEAT = 5.0

Role = Literal["own", "twin", "key", "wait", "task"]
"""Whose call it is: the request's own, a twin's, its key's, or one that `durable_wait` or `tasks/result` names."""


class Wait(Struct):
    engine: Engine
    request: Request
    waiter: Waiter
    tool: Tool | None
    role: Role
    seconds: float | None = None
    """Hand off after this long at the latest."""
    prompted: bool = False
    """The client has been asked for the approval, and has not decided."""
    prompt: Prompt | None = None

    async def reply(self) -> Reply | None:
        """`None` when the request is gone."""
        request, active = self.request, self.waiter.active
        assert active, "only a request that is seated can wait"
        if request.wants_announcement:
            request.announce(results.stamped({}, active.call, replayed=self.role in ("twin", "key")))
        while not request.gone:
            call = active.provisional or active.call
            if self.prompt and not self.prompt.is_for(call):
                self.prompt.withdraw()
            if not call.open and not call.settling:
                return await self._ended(call, active)
            if self._has_questions(call):
                if not request.client.modern:
                    self.prompt = questions.put(request, self.waiter, call)
                    self.prompted |= call.pause_reason is PauseReason.APPROVAL
                elif not (call.job and request.declares_tasks):
                    return await self._input_required(call)
            left = self._time_left(call)
            abandoned = self.engine.stopping and not active.running
            if active.fault or abandoned or (left is not None and left <= 0):
                return await self._handed_off(call, active)
            await active.wait(self._until_heartbeat(call, left))
        return None

    def _has_questions(self, call: Call) -> bool:
        if call.pause_reason is PauseReason.APPROVAL:
            return not self.prompted and self.engine.replies.asks_approval(self.waiter, call)
        return call.pause_reason is PauseReason.INPUT

    def _time_left(self, call: Call) -> float | None:
        """Until the hand-off; `None` for never."""
        request, setting = self.request, self.engine.settings.hand_off_after
        limit: float | None
        if self.role == "task":
            return None
        if self.role == "wait":
            limit = hand_off.collecting_patience(setting, request.client.name, call, self.seconds)
        else:
            asking = self.prompt is not None and self.prompt.open
            limit = hand_off.patience(setting, request.client.name, call, tasks=request.declares_tasks, prompted=asking)
            if self.seconds is not None and (limit is None or self.seconds < limit):
                limit = self.seconds
        return None if limit is None else request.arrived + limit - time.monotonic()

    def _until_heartbeat(self, call: Call, left: float | None) -> float | None:
        """A request that takes progress gets some every few seconds. Returns how long to wait now."""
        request = self.request
        if "progressToken" not in request.meta:
            return left
        quiet = time.monotonic() - max(request.progress_at, request.arrived)
        if quiet >= HEARTBEAT:
            because = f": {call.reason}" if call.reason else ""
            request.heartbeat(f"Call {call.id} is {call.state}{because}")
            quiet = 0
        return HEARTBEAT - quiet if left is None else min(HEARTBEAT - quiet, left)

    async def _input_required(self, call: Call) -> Reply:
        asked = await self.engine.replies.questions(call)
        state = self.engine.replies.request_state(self.waiter, call)
        result = {**asked["extras"], "resultType": "input_required", "requestState": state}
        if asked["requests"]:
            result["inputRequests"] = modern_questions(asked["requests"])
        return Reply({"result": results.stamped(result, call)})

    async def _handed_off(self, call: Call, active: ActiveCall) -> Reply:
        if self.request.declares_tasks and self.role != "wait":
            task = {**task_view.describe(call, self.engine.settings, modern=True), "resultType": "task"}
            answer = {"result": results.stamped(task, call)}
        else:
            words = notices.handed_off(call, can_wait=control_tools.offers(self.engine.catalog, "wait"))
            answer = results.notice(f"{words} {active.fault}" if active.fault else words, call)
        await self.engine.hand_off(self.waiter)
        return Reply(answer, handed_off=True)

    async def _ended(self, call: Call, active: ActiveCall) -> Reply:
        answer = await self.engine.take_outcome(self.waiter, call)
        notes = [active.notice] if active.notice and answer else []
        if self.role == "twin" and (call.answered or call.verdict):
            notes.append(notices.replayed(call))
        elif self.role == "wait" and answer:
            notes.append(notices.collected(call))
        can_resolve = answer is None and control_tools.offers(self.engine.catalog, "resolve")
        replayed = self.role in ("twin", "key") and call.phase is not Phase.UNKNOWN
        return Reply(results.outcome(call, answer, self.tool, can_resolve=can_resolve, replayed=replayed, notes=notes))
