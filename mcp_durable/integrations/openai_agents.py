"""OpenAI Agents: `Agent(..., tools=await durable_tools(server, session))`.

The run is the session, a position is the history that the session has saved, and a pause is an interruption.

A tool cannot interrupt its run once it has begun, but an agent that is used as a tool can. So each call is made by a
small agent whose model is code: it sends the call, and to pause asks for a tool that needs approval. Its input is the
position, which a `RunState` therefore keeps. The tool's own approvals, guardrails and hooks all come first.
"""

import asyncio
import contextvars
import itertools
import json
import sys
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, Session, Usage
from agents.mcp import MCPServer, MCPUtil
from agents.tool_context import ToolContext
from mcp import ClientSession
from mcp.types import CallToolResult, TextContent
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from mcp_durable.integrations.positions import Run, digest
from mcp_durable.integrations.sending import Paused, Reply, Sender

PAUSE = "mcp_durable_pause"
"""The `name` of our interruptions. Their `arguments` say what is awaited."""

_BETWEEN_LOOKS = 5.0
"""In seconds, where `always_approve` resumes each pause at once."""
_MAY_BE_REPEAT = (
    "[mcp-durable] This is the answer to an equal call that this run made before, and nothing was sent again. "
    "If a second effect is wanted, call the tool once more."
)


async def durable_tools(
    server: MCPServer, session: Session | None = None, *, run: str | None = None, attempt: str | None = None
) -> list[FunctionTool]:
    """A connected server's tools, in place of `mcp_servers=[server]`.

    `session` is the one that `Runner.run` is given. The run is its id, unless `run` names it.
    """
    if run is None and session is None:
        raise ValueError("These tools would have no run. Pass the agent's session to durable_tools, or run=.")
    tools = _Tools(server, session, Run(getattr(session, "session_id", "") if run is None else run, attempt))
    return await tools.load()


@dataclass
class _Call:
    """What the tool, its small agent and the server share during one invocation."""

    invoke: Callable[[], Awaitable[Any]]
    run: Run
    is_certain: bool
    """Whether its position can be nothing but this step."""
    context: contextvars.Context = field(default_factory=contextvars.Context)
    position: str = ""
    pause: Paused | None = None
    output: Any = None


_call: contextvars.ContextVar[_Call] = contextvars.ContextVar("call")


class _Tools:
    def __init__(self, server: MCPServer, session: Session | None, run: Run) -> None:
        self._server = _WaitingServer(server)
        self._session = session
        self._run = run
        self._equal_calls: Counter[str] = Counter()
        pause = FunctionTool(PAUSE, "", {"type": "object"}, _resume, strict_json_schema=False, needs_approval=True)
        name = f"mcp_durable_{digest(server.name)[:8]}"  # a server's name may be its URL, with a secret in it
        agent = Agent(name=name, model=_SendingModel(), tools=[pause])
        self._agent_as_tool = agent.as_tool(
            name,
            "",
            is_enabled=False,
            run_config=RunConfig(tracing_disabled=True),
            max_turns=sys.maxsize,
            failure_error_function=None,
        )

    async def load(self) -> list[FunctionTool]:
        """No model is shown the last one. It is where a restored `RunState` finds the small agent."""
        listed = await self._server.list_tools()
        return [*map(self._durable, listed), self._agent_as_tool]

    def _durable(self, definition: Any) -> FunctionTool:
        tool = MCPUtil.to_function_tool(definition, self._server, convert_schemas_to_strict=False)
        invoke = tool.on_invoke_tool

        async def invoke_durably(context: ToolContext[Any], arguments: str) -> Any:
            position, is_certain = await self._position(context)
            call = _Call(lambda: invoke(context, arguments), self._run, is_certain)
            _call.set(call)
            call.context = contextvars.copy_context()
            await self._agent_as_tool.on_invoke_tool(context, json.dumps({"input": position}))
            return call.output

        tool.on_invoke_tool = invoke_durably
        return tool

    async def _position(self, context: ToolContext[Any]) -> tuple[str, bool]:
        """A session is saved after each turn, so it ends with what the model has just answered."""
        history = await self._session.get_items(limit=2**31 - 1) if self._session else []
        if not history or _ends_in_mid_turn(history):
            return context.tool_call_id, True  # a `RunState` is the checkpoint, and keeps the model's own id
        # A tool is not shown the other calls of its turn, so the arguments are part of the position.
        call = digest([history, context.tool_name, _parsed(context.tool_arguments)])
        self._equal_calls[call] += 1
        # A session that was emptied or trimmed may come to hold the same words again, but never the same ids.
        return f"{call}/{self._equal_calls[call]}", any("call_id" in item for item in history)


def _ends_in_mid_turn(history: list[Any]) -> bool:
    """An interrupted run saves its calls before their outputs."""
    latest = list(reversed(history))
    outputs = list(itertools.takewhile(lambda item: item.get("type") == "function_call_output", latest))
    turn = itertools.takewhile(_is_the_models, latest[len(outputs) :])
    asked = {item["call_id"] for item in turn if item.get("type") == "function_call"}
    return bool(asked - {item["call_id"] for item in outputs})


def _is_the_models(item: Any) -> bool:
    return bool(item.get("role") != "user" and item.get("type") != "function_call_output")


def _parsed(arguments: str) -> object:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


async def _resume(context: ToolContext[Any], arguments: str) -> str:
    return "Look again."


class _SendingModel(Model):
    async def get_response(self, system_instructions: object, input: Any, *_: object, **__: object) -> ModelResponse:
        call = _call.get()
        if call.pause:
            await asyncio.sleep(_BETWEEN_LOOKS)
        call.position, call.pause = input[0]["content"], None
        # In the tool's own context, which has its span.
        call.output = await call.context.run(asyncio.ensure_future, call.invoke())
        return ModelResponse(output=[_next_step(call.pause)], usage=Usage(), response_id=None)

    def stream_response(self, *_: object, **__: object) -> NoReturn:
        """`Model` demands this method. An agent that is used as a tool is streamed only with `on_stream`."""
        raise AssertionError("The small agent has no on_stream, so nothing calls this.")


def _next_step(pause: Paused | None) -> Any:
    unique = uuid.uuid4().hex
    if pause:
        arguments = json.dumps(pause.details)
        return ResponseFunctionToolCall(type="function_call", call_id=unique, name=PAUSE, arguments=arguments)
    text = ResponseOutputText(type="output_text", text="Ended.", annotations=[])
    return ResponseOutputMessage(type="message", id=unique, role="assistant", status="completed", content=[text])


class _WaitingServer:
    """Stands in for an `MCPServer`, with a `call_tool` that waits for the call to end."""

    def __init__(self, server: MCPServer) -> None:
        self._server = server
        self._sender = Sender()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)

    async def list_tools(self) -> Any:
        listed = await self._server.list_tools()
        self._sender.read_listing(self._server.cached_tools or listed)  # the cache has those that a filter hides
        return listed

    async def call_tool(self, name: str, arguments: dict[str, Any] | None, meta: dict[str, Any] | None = None) -> Any:
        call = _call.get()
        meta = {**(meta or {}), **call.run.meta(call.position)}
        replies: list[Reply[Any] | None] = []

        async def request(anew: bool) -> Reply[Any]:
            replies.append(None)
            async with self._connected(anew) as server:
                replies[-1] = reply = Reply.of_sdk(await server.call_tool(name, arguments, meta=meta))
            return reply

        try:
            result = await self._sender.send(name, request, self._reach)
        except Paused as pause:
            call.pause = pause
            return CallToolResult(content=[])
        if not call.is_certain and replies[0] and replies[0].stamp.get("replayed"):
            result.content.append(TextContent(type="text", text=_MAY_BE_REPEAT))
        return result

    async def _reach(self) -> None:
        async with self._connected(anew=True) as session:
            await session.list_tools()

    @asynccontextmanager
    async def _connected(self, anew: bool) -> AsyncIterator[Any]:
        """The server's own session is the program's to close and open, so after a loss we use one beside it."""
        if not anew:
            yield self._server
            return
        async with self._server.create_streams() as (read, write, *_), ClientSession(read, write) as session:
            await session.initialize()
            yield session
