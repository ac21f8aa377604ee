"""A request waits beside its call, until the call ends, needs the client, or it is time to hand off."""

import asyncio
import time
from typing import Literal

from msgspec import Struct

from mcp_durable.core import hand_off, notices
from mcp_durable.core.calls import Call
from mcp_durable.core.states import PauseReason, Phase
from mcp_durable.engine import questions
from mcp_durable.engine.engine import Engine
from mcp_durable.engine.live import Live
from mcp_durable.engine.shelf import Tool
from mcp_durable.gateway import prompts, results, task_view
from mcp_durable.gateway.connection import Reply, Request
from mcp_durable.gateway.eras import modern_questions
from mcp_durable.gateway.listing import control_tools

HEARTBEAT = 5.0


class Wait(Struct):
    engine: Engine
    request: Request
    live: Live
    tool: Tool | None = None
    role: Literal["own", "twin", "key", "wait", "task"] = "own"
    """Whose call it is: the request's own, a twin's, its key's, or one that `durable_wait` or `tasks/result` names."""
    seconds: float | None = None
    """Hand off after this long at the latest."""
    prompted: bool = False
    """The client has been asked for the approval, and has not decided."""

    async def reply(self) -> Reply | None:
        """`None` when the request is gone."""
        request, live = self.request, self.live
        asking: asyncio.Task[None] | None = None
        if request.wants_announcement:
            request.announce(results.stamped({}, live.call, replayed=self.role in ("twin", "key")))
        while not request.gone:
            call = live.provisional or live.call
            prompting = call.pause_reason is not None and (
                call.pause_reason is PauseReason.INPUT or (not self.prompted and prompts.asks_approval(request, call))
            )
            if asking and not asking.done() and not self._still_asked(call, asking):
                asking.cancel()
            if not call.open and not call.settling:
                return await self._ended(call)
            left = self._time_left(call, prompting or bool(asking and not asking.done()))
            if prompting and not request.client.modern:
                asking = self._prompt(call)
            elif prompting and not (call.job and request.declares_tasks):
                return await self._input_required(call)
            if live.fault or (left is not None and left <= 0) or (self.engine.runtime.stopping and not live.runner):
                return self._handed_off(call)
            if "progressToken" in request.meta:
                quiet = time.monotonic() - max(request.progress_at, request.arrived)
                if quiet >= HEARTBEAT:
                    request.heartbeat(f"Call {call.id} is {call.state}" + (f": {call.reason}" if call.reason else ""))
                    quiet = 0
                left = min(HEARTBEAT - quiet, HEARTBEAT if left is None else left)
            await live.wait(left)
        return None

    def _time_left(self, call: Call, prompting: bool) -> float | None:
        request = self.request
        if self.role == "task":
            return None
        setting, tasks = self.engine.runtime.settings.hand_off_after, request.declares_tasks and self.role != "wait"
        seconds: float | None
        if self.role == "wait":  # it asked to wait, for an approval too; only its client's own limit cuts that short
            limit = hand_off.patience("auto", request.client.name, call, tasks=False, prompted=True)
            limit = limit if isinstance(setting, str) or self.seconds is not None else setting
            seconds = (hand_off.DEFAULT_WAIT if limit is None else limit) if self.seconds is None else self.seconds
        else:
            limit, seconds = (
                hand_off.patience(setting, request.client.name, call, tasks=tasks, prompted=prompting),
                self.seconds,
            )
        if limit is None or (seconds is not None and seconds < limit):
            limit = seconds
        return None if limit is None else request.arrived + limit - time.monotonic()

    def _still_asked(self, call: Call, asking: asyncio.Task[None]) -> bool:
        waits = call.pause_reason in (PauseReason.INPUT, PauseReason.APPROVAL)
        return waits and self.request.connection.prompts.get((call.id, call.round)) is asking

    def _prompt(self, call: Call) -> asyncio.Task[None]:
        under_way, key = self.request.connection.prompts, (call.id, call.round)
        self.prompted = self.prompted or call.pause_reason is PauseReason.APPROVAL
        if key not in under_way:
            under_way[key] = asyncio.create_task(prompts.prompt(self.request, call))
            under_way[key].add_done_callback(lambda _: under_way.pop(key))
        if call.pause_reason is PauseReason.APPROVAL:  # a prompt that ends undecided brings the hand-off forward
            under_way[key].add_done_callback(self.live.poke)
        return under_way[key]

    async def _input_required(self, call: Call) -> Reply:
        asked = await self.engine.journal.read(lambda tx: prompts.open_questions(tx, call))
        state = questions.request_state(call, self.request.caller.envelope.id, self.engine.journal.key)
        result = {**asked["extras"], "resultType": "input_required", "requestState": state}
        if asked["requests"]:
            result["inputRequests"] = modern_questions(asked["requests"])
        return Reply({"result": results.stamped(result, call)})

    def _handed_off(self, call: Call) -> Reply:
        settings = self.engine.runtime.settings
        if self.request.declares_tasks and self.role != "wait":
            task = {**task_view.describe(call, settings, modern=True), "resultType": "task"}
            return Reply({"result": results.stamped(task, call)}, handed_off=True)
        words = notices.handed_off(call, can_wait="wait" in control_tools(self.engine.runtime.catalog))
        return Reply(results.notice(f"{words} {self.live.fault}" if self.live.fault else words, call), handed_off=True)

    async def _ended(self, call: Call) -> Reply:
        answer = await self.engine.answer_of(call, self.live)
        has_news = call.answered or call.verdict is not None
        notes = [self.live.notice] if self.live.notice and answer else []
        if has_news and self.role == "twin":
            notes.append(notices.replayed(call))
        elif answer and self.role == "wait":
            notes.append(notices.collected(call))
        can_resolve = answer is None and "resolve" in control_tools(self.engine.runtime.catalog)
        replayed = self.role in ("twin", "key") and call.phase is not Phase.UNKNOWN
        reply = results.outcome(call, answer, self.tool, can_resolve=can_resolve, replayed=replayed, notes=notes)
        return Reply(reply, delivers=call.id if has_news else None)
