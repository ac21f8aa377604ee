"""Asking an upstream about work that was already sent to it (a probe, a poll, a job's cancel), or for a capture.

Like an attempt, it needs a `SendPermit`. Unlike one, it is not recorded: only what it shows is.
"""

from functools import partial

from mcp_durable.core import outgoing, paths
from mcp_durable.core.calls import Call
from mcp_durable.core.captures import Reader, State, ToolCall
from mcp_durable.core.errors import DurableError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import Step
from mcp_durable.engine.run.attempt import following_tasks
from mcp_durable.engine.steps import authorize
from mcp_durable.engine.steps.authorize import NotPermitted, SendPermit
from mcp_durable.engine.workspace import Workspace, state_of, viewpoint_of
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
        self._owner = permit.envelope.path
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
        result = await self.ask(ToolCall(step.tool, paths.fill(step.arguments, facts)))
        return result, facts | paths.shown_by(result)

    async def ask(self, step: ToolCall) -> JsonObject:
        """Its result. Raises `DurableError` when there is none."""
        params = {"name": step.tool, "arguments": step.arguments}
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
        return result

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


async def read_state(
    journal: Journal, workspace: Workspace, call: Call, request: JsonObject, reader: Reader, *, by_pack: bool
) -> State:
    """Each read has a permit of its own, given for this call and its request. Raises `DurableError`."""
    route = await workspace.look_up(call)
    if route.entry is None or route.tool.outage:
        raise NotPermitted(route.tool.outage.message if route.tool.outage else "its server is gone")
    server = workspace.directory.server(route.entry, viewpoint_of(call))
    while read := reader.next:
        pack_reads = state_of(server, read.tool, server.definition(read.tool).tool) if by_pack else None
        permitted = partial(authorize.capture, known=call, request=request, tool=route.tool, read=read)
        permit = await journal.read(partial(permitted, pack_reads=pack_reads))
        reader.take(await FollowUp(permit, server).ask(read))
    return reader.state
