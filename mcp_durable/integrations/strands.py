"""Strands: `Agent(..., hooks=[Durable()])`.

The run is the session, a position is the message that the model answered, and a pause is an interrupt. Just before
an MCP tool runs, a hook gives it a client that waits for the call to end.
"""

import asyncio
import copy
import itertools
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from strands.hooks import BeforeInvocationEvent, BeforeToolCallEvent, HookOrder, HookRegistry, MessageAddedEvent
from strands.tools.mcp import MCPAgentTool, MCPClient

from mcp_durable.integrations.positions import Run, place_in_turn
from mcp_durable.integrations.sending import Paused, Reply, Sender

_TURN = "mcp-durable/turn"
"""In the custom metadata of a model's message: the tracking id of the message that it answered."""


class Durable:
    """Covers every MCP tool of the agent. The run is its session's id, unless `run` names it."""

    def __init__(self, *, run: str | None = None, attempt: str | None = None) -> None:
        self._run = run
        self._attempt = attempt
        self._senders: WeakKeyDictionary[MCPClient, Sender] = WeakKeyDictionary()
        self._latest: WeakKeyDictionary[object, str | None] = WeakKeyDictionary()
        """For each agent, the tracking id of its latest message. A conversation manager may drop the message."""

    def register_hooks(self, registry: HookRegistry, **_: object) -> None:
        registry.add_callback(BeforeInvocationEvent, self._begin)
        registry.add_callback(MessageAddedEvent, self._mark_turn, order=HookOrder.SDK_FIRST)  # before it is saved
        registry.add_callback(BeforeToolCallEvent, self._replace_client, order=HookOrder.SDK_LAST)

    def _run_of(self, agent: Any) -> Run:
        if self._run is not None:
            return Run(self._run, self._attempt)
        # With no manager `session_id` is random, and nothing public says so.
        if getattr(agent, "_session_manager", True) is None:
            raise ValueError(
                "This agent has no run, so nothing was sent. Give it a session_manager, or pass run= to Durable."
            )
        return Run(agent.session_id, self._attempt)

    async def _begin(self, event: BeforeInvocationEvent) -> None:
        self._run_of(event.agent)  # here an error reaches the program, and in a tool only the model
        messages = event.agent.messages
        self._latest[event.agent] = messages[-1].get("tracking_id") if messages else None
        for tool in list(event.agent.tool_registry.registry.values()):
            if isinstance(tool, MCPAgentTool) and tool.mcp_client not in self._senders:
                sender = self._senders[tool.mcp_client] = Sender()
                with suppress(Exception):  # a call will say what is wrong
                    sender.read_listing(await _list_tools(tool.mcp_client))

    def _mark_turn(self, event: MessageAddedEvent) -> None:
        message, answered = event.message, self._latest.get(event.agent)
        if answered and _tool_uses(message):
            message.setdefault("metadata", {}).setdefault("custom", {}).setdefault(_TURN, answered)
        self._latest[event.agent] = message.get("tracking_id")

    def _replace_client(self, event: BeforeToolCallEvent) -> None:
        if not isinstance(event.selected_tool, MCPAgentTool):
            return
        tool = copy.copy(event.selected_tool)
        sender = self._senders.setdefault(tool.mcp_client, Sender())
        names = self._run_of(event.agent).meta(*_position(event))
        tool.mcp_client = _WaitingClient(tool.mcp_client, sender, names, event)
        event.selected_tool = tool


async def _list_tools(client: MCPClient) -> list[Any]:
    """As the server lists them, before the client's filters and prefix."""
    tools = await asyncio.to_thread(client.list_tools_sync, tool_filters={})
    return [tool.mcp_tool for tool in tools]


def _tool_uses(message: Any) -> list[Any]:
    return [block["toolUse"] for block in message["content"] if "toolUse" in block]


def _position(event: BeforeToolCallEvent) -> tuple[object, ...]:
    own_id, messages = event.tool_use["toolUseId"], event.agent.messages
    uses = _tool_uses(messages[-1]) if messages else []
    ids = [use["toolUseId"] for use in uses]
    if ids.count(own_id) != 1:  # the program calls the tool itself, and no checkpoint has that
        return (uuid.uuid4(),)
    message = messages[-1]
    turn = message.get("metadata", {}).get("custom", {}).get(_TURN) or message.get("tracking_id") or own_id
    place = place_in_turn([(use["name"], use["input"]) for use in uses], ids.index(own_id))
    return event.agent.agent_id, turn, *place


class _Failed(Exception):
    """Strands has made a result of an exception."""

    def __init__(self, result: Any) -> None:
        super().__init__(_text_of(result))
        self.result = result


def _text_of(result: Any) -> str:
    return "".join(block.get("text", "") for block in result["content"])


@dataclass
class _WaitingClient:
    """Stands in for an `MCPClient` during one call."""

    client: MCPClient
    sender: Sender
    names: dict[str, str]
    event: BeforeToolCallEvent

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    async def call_tool_async(self, *, meta: dict[str, Any] | None = None, **call: Any) -> Any:
        async def request(_anew: bool) -> Reply[Any]:
            result = await self.client.call_tool_async(**call, meta={**(meta or {}), **self.names})
            is_error = result["status"] == "error"
            if is_error and "isError" not in result:
                raise _Failed(result)
            return Reply(result, is_error, result.get("metadata"), _text_of(result))

        try:
            return await self.sender.send(call["name"], request, lambda: _list_tools(self.client))
        except _Failed as failure:
            return failure.result
        except Paused as pause:
            # An interrupt that has a response returns it, and no response has decided anything.
            for number in itertools.count(1):
                self.event.interrupt(f"mcp-durable-{number}", pause.details)
