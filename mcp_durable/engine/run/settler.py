"""Settling an unknown outcome without anyone's help: by re-sending under the same key, or by a probe.

Finding nothing proves nothing while whatever took the call may still be at work on it. So a probe settles
`not_applied` only when that is known to be gone, or the rule says to trust it.
"""

import time
from functools import partial

import anyio

from mcp_durable.core import losses
from mcp_durable.core.conditions import evaluate
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import object_at
from mcp_durable.core.rules import Reconcile
from mcp_durable.engine.crash_points import CrashPoint, reach
from mcp_durable.engine.run.attempt import UNATTENDED_DEADLINE
from mcp_durable.engine.run.follow_up import FollowUp, read_state
from mcp_durable.engine.run.sender import Sender
from mcp_durable.engine.run.waiters import ActiveCall
from mcp_durable.engine.steps import authorize, captures, settle
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.workspace import Workspace
from mcp_durable.journal import Journal, JournalError
from mcp_durable.upstream.contract import AnswerLost, NotTaken


class Settler:
    def __init__(self, journal: Journal, sender: Sender) -> None:
        self._journal = journal
        self._sender = sender

    async def try_once(self, workspace: Workspace, active: ActiveCall) -> None:
        """Where a rule has both ways they take turns, so that a probe always waits its delay after a send."""
        call, began, window = active.call, time.time(), workspace.settings.twin_window
        probe, stopped = call.probe, False
        try:
            if losses.may_resend(call, began, window) and not (probe and call.tries % 2):
                found = await self._resend(workspace, active)
            elif probe:
                found = await self._probe(workspace, active, probe, began)
            else:
                found = "it may no longer be re-sent"
        except JournalError:
            raise
        except DurableError as error:
            found = error.message
            stopped = isinstance(error, NotTaken) or (isinstance(error, AnswerLost) and error.stopped)
        await self._journal.write(
            partial(settle.not_yet, known=call, found=found, started_at=began, stopped=stopped, twin_window=window),
            locking=call,
        )

    async def _resend(self, workspace: Workspace, active: ActiveCall) -> str:
        """Returns why it settled nothing, which is of no interest if it did."""
        call = active.call
        route = await workspace.look_up(call)
        reach(CrashPoint.BEFORE_RESEND)
        permit = await self._journal.write(
            partial(authorize.resend, known=call, tool=route.tool), sync=True, locking=call
        )
        reach(CrashPoint.AFTER_RESEND_CHECKPOINT)
        assert route.upstream, "a call with no upstream has an outage, and so no permit"
        attempt = self._sender.attempt(active, permit)
        exchange = attempt.send(route.upstream, route.definition)
        reach(CrashPoint.AFTER_RESEND)
        try:
            with anyio.fail_after(call.rule.deadline or UNATTENDED_DEADLINE):
                message = await attempt.answer_of(exchange)
        except TimeoutError:
            exchange.cancel("its deadline passed")
            return "the re-send was not answered in time"
        finally:
            exchange.close()
        # An error may be this attempt's alone, such as a rate limit, and says nothing of the first.
        if "error" in message or object_at(message, "result").get("isError"):
            return "the re-send was answered with an error"
        answer = await self._sender.prepare(message, attempt.progress)
        await self._sender.commit(active, self._sender.interpret(active, permit, answer))
        return "the re-send was answered with a question"

    async def _probe(self, workspace: Workspace, active: ActiveCall, probe: Reconcile, began: float) -> str:
        call = active.call
        target = workspace.route(call).tool.target
        asking = await FollowUp.open(self._journal, workspace, call)
        if probe.pack:
            found = await self._compare(workspace, asking.permit)
        else:
            result, facts = await asking.call_tool(probe)
            found = None if result.get("isError") else evaluate(probe.applied_if or [], facts)
        reach(CrashPoint.AFTER_PROBE)
        if found is None and probe.pack:
            return f"{probe.tool} shows a change that may be another's"
        if found is None:
            return f"{probe.tool} reported an error, or its output does not fit applied_if"
        if not found and not (call.sender_stopped or probe.trust_absence):
            return f"{probe.tool} found nothing, but the server may still be working on the call"
        if not found and not (target and target.has_credential_of(call)):
            return f"{probe.tool} found nothing, but under other credentials than the call was sent with"
        step = partial(settle.by_probe, known=call, probe=probe.tool, found=found, started_at=began)
        await self._journal.write(step, locking=call, sync=True)
        reach(CrashPoint.AFTER_SETTLEMENT)
        return "it was settled meanwhile"

    async def _compare(self, workspace: Workspace, permit: SendPermit) -> bool | None:
        """A pack's probe reads again what was captured before the call. If that is as it was, nothing was applied."""
        call, request = permit.call, permit.request
        before = await self._journal.read(partial(captures.state_before, write=call))
        reader = captures.reader_for(call, request, workspace.settings.captures.max_size)
        now = await read_state(self._journal, workspace, call, request, reader, by_pack=True)
        if now == before:
            return False
        recipe = captures.recipe_of(call)
        return recipe.applied(call.arguments_sent(request), before, now) if recipe and recipe.applied else None
