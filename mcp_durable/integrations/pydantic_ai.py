"""Pydantic AI: `Agent(..., capabilities=[Durable()])`.

The run is the conversation, a position is the request that the model answered, and a pause is a deferred tool call.
`process_tool_call` is not shown a result's `_meta`, so the waiting is done one level down, around the client's
`call_tool`. The toolset then treats the last result as it treats any.
"""

import functools
import itertools
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fastmcp.exceptions import ToolError
from pydantic_ai import ApprovalRequired, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, RetryPromptPart, ToolReturnPart, UserPromptPart
from pydantic_ai.toolsets import AbstractToolset, WrapperToolset

from mcp_durable.integrations.positions import Run, digest, place_in_turn
from mcp_durable.integrations.sending import Paused, Reply, Sender

_TURN = "mcp-durable/turn"
"""In a response's `metadata`: the mark of the request that it answered."""

_next_names: ContextVar[Callable[[], dict[str, str]] | None] = ContextVar("next_names", default=None)
"""While a tool runs: gives the `_meta` for its next request."""


@dataclass
class Durable(AbstractCapability[Any]):
    """Covers every `MCPToolset` of the agent. The run is the `conversation_id`, unless `run` names it."""

    run: str | None = None
    attempt: str | None = None
    _turn: str | None = field(default=None, init=False, repr=False)

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        _run_of(self, ctx)  # a bad name is refused before the model is asked
        return replace(self)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Look at the request now, since a history processor may drop it. Its parts keep their times when saved."""
        if isinstance(node, ModelRequestNode):
            kinds = (UserPromptPart, ToolReturnPart, RetryPromptPart)
            parts = [part for part in node.request.parts if isinstance(part, kinds)]
            marks = [(part.timestamp.timestamp(), getattr(part, "tool_call_id", "")) for part in parts]
            self._turn = digest(max(marks)) if marks else None
        return node

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: object, response: ModelResponse
    ) -> ModelResponse:
        if self._turn and response.tool_calls:
            response.metadata = {**(response.metadata or {}), _TURN: self._turn}
        return response

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self)


def _run_of(durable: Durable, ctx: RunContext[Any]) -> Run:
    return Run(ctx.conversation_id if durable.run is None else durable.run, durable.attempt)


@dataclass
class _Toolset(WrapperToolset[Any]):
    wrapped: AbstractToolset[Any]
    durable: Durable

    async def get_tools(self, ctx: RunContext[Any]) -> Any:
        tools = await self.wrapped.get_tools(ctx)
        leaves: list[AbstractToolset[Any]] = []
        self.wrapped.apply(leaves.append)
        for leaf in leaves:
            if isinstance(leaf, MCPToolset) and "call_tool" not in vars(leaf.client):
                await _intercept(leaf)
        return tools

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        run = _run_of(self.durable, ctx)
        numbers = itertools.count()  # a tool, or its `process_tool_call`, may make several requests
        token = _next_names.set(lambda: run.meta(*_position(ctx), next(numbers)))
        try:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        except Paused as pause:
            raise ApprovalRequired({"mcp-durable": pause.details}) from None
        finally:
            _next_names.reset(token)


def _position(ctx: RunContext[Any]) -> tuple[object, ...]:
    response = next(each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))
    ids = [call.tool_call_id for call in response.tool_calls]
    turn = (response.metadata or {}).get(_TURN)
    if turn is None or ids.count(ctx.tool_call_id) != 1:
        return response.timestamp.timestamp(), ctx.tool_call_id
    calls = [(call.tool_name, call.args_as_dict()) for call in response.tool_calls]
    return turn, *place_in_turn(calls, ids.index(ctx.tool_call_id))


async def _intercept(toolset: MCPToolset[Any]) -> None:
    sender = Sender()
    toolset.client.call_tool = functools.partial(_call_tool, toolset.client, sender)
    with suppress(Exception):  # a call will say what is wrong
        sender.read_listing(await toolset.list_tools())


async def _call_tool(client: Any, sender: Sender, name: str, arguments: Any = None, **options: Any) -> Any:
    call_tool = type(client).call_tool
    if (next_names := _next_names.get()) is None:  # the toolset is shared with an agent that is not durable
        return await call_tool(client, name, arguments, **options)
    raises = options.get("raise_on_error", True)
    options |= {"meta": {**(options.get("meta") or {}), **next_names()}, "raise_on_error": False}

    async def request(anew: bool) -> Reply[Any]:
        if client.is_connected() and not anew:
            return Reply.of_sdk(await call_tool(client, name, arguments, **options))
        if not client.is_connected():
            with suppress(Exception):  # left open, a broken session would raise its error when the run ends
                await client.close()
        async with client.new() as other:
            return Reply.of_sdk(await call_tool(other, name, arguments, **options))

    async def reach() -> None:
        async with client.new() as other:
            await other.list_tools_mcp()

    result = await sender.send(name, request, reach)
    if raises and result.is_error:
        raise ToolError(Reply.of_sdk(result).text or f"Tool '{name}' returned an error")
    return result
