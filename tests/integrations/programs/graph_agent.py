"""LangGraph's agents, with a scripted model and a SQLite checkpointer."""

import itertools
from datetime import timedelta
from typing import Any

import life as lives
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from mcp_durable.integrations.langgraph import durable_tools


class ScriptedModel(BaseChatModel):
    life: Any
    saver: Any = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, *_, **__):
        raise AssertionError("MCP tools need an asynchronous graph.")

    async def _agenerate(self, messages, *_, **__):
        if isinstance(self.saver, LateSaver) and (self.life.checkpoint == "results" or len(messages) == 1):
            await self.saver.catch_up()
        results = itertools.takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages))
        turn = self.life.next_turn([(each.tool_call_id, str(each.text)) for each in results][::-1])
        calls = [{"id": id, "name": tool, "args": arguments} for id, tool, arguments in turn]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("" if calls else "Done.", tool_calls=calls))])


class LateSaver(AsyncSqliteSaver):
    """A store that is behind the graph, as LangGraph allows by default."""

    behind = ()

    async def aput(self, config, checkpoint, *more):
        self.behind += ((super().aput, (config, checkpoint, *more)),)
        return {"configurable": {**config["configurable"], "checkpoint_id": checkpoint["id"]}}

    async def aput_writes(self, *arguments):
        self.behind += ((super().aput_writes, arguments),)

    async def catch_up(self):
        behind, self.behind = self.behind, ()
        for write, arguments in behind:
            await write(*arguments)


@before_model
def forget(state, runtime):
    return {"messages": [RemoveMessage(message.id) for message in state["messages"][1:]]}


def build(life, model, tools, saver):
    graph = StateGraph(MessagesState)
    agent = create_agent(model, tools, middleware=[forget] if life.forgets else [])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def call_directly(state):
        for number, [(name, arguments)] in enumerate(life.turns):
            await next(tool for tool in tools if tool.name == name).ainvoke(arguments)
            life.answered(f"call_{number}")

    async def call_and_ask(state):
        await call_directly(state)
        interrupt("The program's own question")

    async def loop(state):
        results = []
        while (turn := await model.ainvoke([*state["messages"], *results])).tool_calls:
            results = (await ToolNode(tools).ainvoke({"messages": [*state["messages"], turn]}))["messages"]

    match life.shape:
        case "tool_node":
            graph.add_node(think).add_node("tools", ToolNode(tools)).add_conditional_edges("think", tools_condition)
            graph.add_edge(START, "think").add_edge("tools", "think")
        case "subgraphs":
            graph.add_node("left", agent).add_node("right", agent).add_edge(START, "left").add_edge(START, "right")
        case "direct":
            graph.add_node(call_directly).add_edge(START, "call_directly")
        case "asks":
            graph.add_node(call_and_ask).add_edge(START, "call_and_ask")
        case "loop":
            graph.add_node(loop).add_edge(START, "loop")
        case _:
            return agent.builder.compile(checkpointer=saver)
    return graph.compile(checkpointer=saver)


async def live(life):
    async def watch(request, handler):
        if request.runtime is None:
            return await handler(request)
        life.sending(request.runtime.tool_call_id)
        result = await handler(request)
        life.answered(request.runtime.tool_call_id)
        return result

    bank = {"transport": "streamable_http" if "url" in life.server else "stdio", **life.server}
    client = MultiServerMCPClient({"bank": bank}, tool_interceptors=[watch])
    tools = await (durable_tools(client, attempt=life.attempt) if life.durable else client.get_tools())
    if life.timeout:
        bank["session_kwargs"] = {"read_timeout_seconds": timedelta(seconds=life.timeout)}
    kind = LateSaver if life.checkpoint in ("results", "prompt") else AsyncSqliteSaver
    async with kind.from_conn_string(str(life.folder / "graph.db")) as saver:
        graph = build(life, ScriptedModel(life=life, saver=saver), tools, saver if life.checkpoint else None)
        config = {"configurable": {"thread_id": life.run} if life.run else {}}
        given = {"messages": lives.PROMPT}
        if life.resumes:
            paused = (await graph.aget_state(config)).interrupts
            given = Command(resume={each.id: True for each in paused}) if paused else None
        if life.shape == "fork":
            earlier = [state async for state in graph.aget_state_history(config) if state.next == ("model",)]
            given, config = None, earlier[-1].config
        result = await graph.ainvoke(given, config, durability="sync" if life.checkpoint else None)
    return [each.value for each in result.get("__interrupt__", ())]


lives.serve(live, lambda life: ScriptedModel(life=life))
