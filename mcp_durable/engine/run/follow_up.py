"""Asking an upstream about work that was already sent to it: a probe, a poll, or a job's cancel.

Like an attempt, it needs a `SendPermit`. Unlike one, it is not recorded: only what it shows is.
"""

from functools import partial

from mcp_durable.core import outgoing, paths
from mcp_durable.core.calls import Call
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Step
from mcp_durable.engine.run.attempt import following_tasks
from mcp_durable.engine.steps import authorize
from mcp_durable.engine.steps.authorize import SendPermit
from mcp_durable.engine.workspace import Workspace, viewpoint_of
from mcp_durable.journal import Journal
from mcp_durable.tools.server_tools import ServerTools
from mcp_durable.wire.messages import INVALID_PARAMS, METHOD_NOT_FOUND

_TIMEOUT = 60.0


class TaskForgotten(DurableError):
    """Asking again will not help."""


class FollowUp:
    def __init__(self, permit: SendPermit, server: ServerTools) -> None:
        self.permit = permit
        self.upstream = server.upstream
        self._server = server
        self._client = viewpoint_of(permit.call).client
        self._owner = permit.call.caller_path
        if permit.call.job:
            self.upstream.note_job(self._owner)

    @classmethod
    async def open(cls, journal: Journal, workspace: Workspace, call: Call) -> "FollowUp":
        """Raises `NotPermitted` or `DamagedCheckpoint`."""
        route = workspace.route(call)
        permit = await journal.read(partial(authorize.follow_up, call=call, tool=route.tool))
        assert route.entry, "a call with no entry has an outage, and so no permit"
        return cls(permit, workspace.directory.server(route.entry, viewpoint_of(call)))

    async def call_tool(self, step: Step) -> tuple[JsonObject, JsonObject]:
        """Its result, and what a rule's conditions can read after it. Raises `DurableError` when there is none."""
        facts = self.permit.call.facts(self.permit.request)
        params = {"name": step.tool, "arguments": paths.fill(step.arguments, facts)}
        if context := outgoing.trace_meta(self.permit.call, self.permit.span_id):
            params["_meta"] = context
        if not self._server.fresh:
            await self._server.refresh(self._client).wait()
        schema = object_at(self._server.definition(step.tool).tool, "inputSchema")
        answer = await self.upstream.ask(
            "tools/call", params, client=self._client, timeout=_TIMEOUT, input_schema=schema, owner=self._owner
        )
        result = object_at(answer, "result")
        if "error" in answer or result.get("resultType", "complete") != "complete":
            raise DurableError(f"{step.tool} answered with an error ({object_at(answer, 'error').get('code')})")
        return result, {**facts, "output": paths.output_of(result)}

    async def ask_task(self, method: str, **params: object) -> JsonObject:
        asked = {"taskId": self.permit.call.open_task, **params}
        answer = await self.upstream.ask(
            method, asked, client=following_tasks(self._client), timeout=_TIMEOUT, owner=self._owner
        )
        if "error" not in answer:
            return object_at(answer, "result")
        code = object_at(answer, "error").get("code")
        if code in (INVALID_PARAMS, METHOD_NOT_FOUND):
            raise TaskForgotten("its server no longer knows its task")
        raise DurableError(f"{method} answered with an error ({code})")
