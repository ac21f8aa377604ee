"""LangGraph, with langchain-mcp-adapters: `tools = await durable_tools(client)`.

The run is the thread, a position is a step of the graph, and a pause is an `interrupt`. An interceptor can set
headers but not `_meta`, and stdio has no headers. So ours comes last and makes the request itself, on a session for
each call, as the adapters do.
"""

import asyncio
import functools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool
from langchain_mcp_adapters.callbacks import CallbackContext
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.interceptors import MCPToolCallRequest
from langchain_mcp_adapters.sessions import create_session
from langchain_mcp_adapters.tools import load_mcp_tools
from langgraph.config import get_config
from langgraph.func import task
from langgraph.runtime import ExecutionInfo, get_runtime
from langgraph.types import interrupt

from mcp_durable.integrations.positions import Run, digest, place_in_turn
from mcp_durable.integrations.sending import Paused, Reply, Sender

_LONGEST_SILENCE = 15.0
"""In seconds. It is three of the proxy's heartbeats."""


async def durable_tools(
    client: MultiServerMCPClient, *, server_name: str | None = None, run: str | None = None, attempt: str | None = None
) -> list[BaseTool]:
    """In place of `client.get_tools()`. The run is the config's `thread_id`, unless `run` names it."""
    if server_name is not None and server_name not in client.connections:
        raise ValueError(f"The client has no server {server_name!r}. It has {', '.join(client.connections)}.")
    names = list(client.connections) if server_name is None else [server_name]
    loaded = await asyncio.gather(*(_Interceptor(client, name, run, attempt).load_tools() for name in names))
    return [tool for tools in loaded for tool in tools]


class _Interceptor:
    def __init__(self, client: MultiServerMCPClient, server: str, run: str | None, attempt: str | None) -> None:
        self._client = client
        self._server = server
        self._run = run
        self._attempt = attempt
        self._sender = Sender()

    async def load_tools(self) -> list[BaseTool]:
        client = self._client
        tools: list[BaseTool] = await load_mcp_tools(
            None,
            connection=client.connections[self._server],
            callbacks=client.callbacks,
            server_name=self._server,
            tool_interceptors=[*client.tool_interceptors, self],
            tool_name_prefix=client.tool_name_prefix,
            handle_tool_errors=client.handle_tool_errors,
        )
        self._sender.read_listing(tools, f"{self._server}_" if client.tool_name_prefix else "")
        return tools

    async def __call__(self, request: MCPToolCallRequest, _handler: object) -> Any:
        names = self._run_of_thread().meta(*_position(request))
        try:
            return await self._sender.send(
                request.name, lambda _anew: self._request(request, names), lambda: self._reach(request)
            )
        except Paused as pause:
            return await task(_pause)(pause.details)

    def _run_of_thread(self) -> Run:
        try:
            thread = get_config()["configurable"].get("thread_id")
            in_graph = get_runtime().execution_info is not None
        except (RuntimeError, KeyError, AttributeError):
            in_graph = False
        if not in_graph:
            raise ValueError("A durable tool takes its position from a graph, so call it in one. Nothing was sent.")
        if self._run is not None:
            return Run(self._run, self._attempt)
        if thread is None:
            raise ValueError(
                "This call has no run, so it was not sent. Put a thread_id in the graph's config, "
                "or pass run= to durable_tools."
            )
        return Run(str(thread), self._attempt)

    async def _request(self, request: MCPToolCallRequest, names: dict[str, str]) -> Reply[Any]:
        async with self._session(request) as session:
            try:
                result = await self._call_tool(session, request, names)
            except Exception as error:
                failure = error  # raised here, it would leave the session inside an exception group
            else:
                return Reply.of_sdk(result)
        raise failure

    async def _call_tool(self, session: Any, request: MCPToolCallRequest, names: dict[str, str]) -> Any:
        """SDK 1 waits for ever on a stream that has broken. So listen for the proxy's heartbeat, which is progress."""
        theirs = self._callbacks(request).progress_callback
        if not self._sender.is_durable(request.name):
            return await session.call_tool(request.name, request.args, progress_callback=theirs, meta=names)
        silence = asyncio.timeout(_LONGEST_SILENCE)

        async def hear(*progress: object) -> None:
            with suppress(RuntimeError):  # the wait has just ended
                silence.reschedule(asyncio.get_running_loop().time() + _LONGEST_SILENCE)
            if theirs:
                await theirs(*progress)

        async with silence:
            return await session.call_tool(request.name, request.args, progress_callback=hear, meta=names)

    async def _reach(self, request: MCPToolCallRequest) -> None:
        async with self._session(request) as session:
            await session.list_tools()

    @asynccontextmanager
    async def _session(self, request: MCPToolCallRequest) -> AsyncIterator[Any]:
        connection = dict(self._client.connections[self._server])
        if request.headers and "url" in connection and connection["transport"] != "websocket":
            connection["headers"] = {**(connection.get("headers") or {}), **request.headers}
        async with create_session(connection, mcp_callbacks=self._callbacks(request)) as session:
            await session.initialize()
            yield session

    def _callbacks(self, request: MCPToolCallRequest) -> Any:
        context = CallbackContext(server_name=self._server, tool_name=request.name)
        return self._client.callbacks.to_mcp_format(context=context)


async def _pause(details: dict[str, str]) -> NoReturn:
    """It runs as a task of its own. Otherwise its resume could answer a later `interrupt` in the same node."""
    while True:  # it returns once for each earlier resume, and none of those has decided anything
        interrupt(details)


def _position(request: MCPToolCallRequest) -> tuple[object, ...]:
    """Steps are numbered through the whole thread, however its messages are trimmed.

    A lost checkpoint comes back with the same step but another task id, so that id is the second choice. The user's
    message tells threads apart whose steps start again: one that was deleted, or has no checkpointer.
    """
    execution = get_runtime().execution_info
    seen = _seen_in(execution)
    messages = _messages_of(getattr(request.runtime, "state", None))
    prompt = next((each for each in reversed(messages) if isinstance(each, HumanMessage)), None)
    turn = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    ids = [call["id"] for call in turn.tool_calls] if turn else []
    own_id = getattr(request.runtime, "tool_call_id", None)
    if not (prompt and prompt.id and turn and ids.count(own_id) == 1):
        seen.append(call := digest([request.server_name, request.name, request.args]))
        return execution.task_id, call, seen.count(call)
    if (mark := digest([turn.id, ids])) not in seen:
        seen.append(mark)  # one node may hold a whole loop of turns
    metadata = get_config()["metadata"]
    parents = metadata["langgraph_checkpoint_ns"].rpartition("|")[0]
    step = (parents, metadata["langgraph_step"], metadata["langgraph_path"], seen.index(mark))
    place = place_in_turn([(call["name"], call["args"]) for call in turn.tool_calls], ids.index(own_id))
    return execution.thread_id, prompt.id, *step, *place


@functools.lru_cache(maxsize=10_000)
def _seen_in(execution: ExecutionInfo) -> list[str]:
    """The turns and calls of one execution of a node. It starts empty when the node is done again."""
    return []


def _messages_of(state: object) -> list[Any]:
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    return list(found or ())
