"""LangChain's agent, which is a LangGraph graph, with tools from langchain-mcp-adapters and a scripted model."""

import asyncio
from datetime import timedelta

import script
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_mcp_adapters.client import MultiServerMCPClient


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        call = script.next_call(shown(messages[-1]))
        request = AIMessage("", tool_calls=[{"id": call["id"], "name": call["tool"], "args": call["arguments"]}])
        return ChatResult(generations=[ChatGeneration(message=request)])


def shown(message):
    return str(message.text) if isinstance(message, ToolMessage) else None


async def main():
    bank = {"transport": "streamable_http", **script.SERVER}
    if script.LIMIT:
        bank["session_kwargs"] = {"read_timeout_seconds": timedelta(seconds=script.LIMIT)}
    agent = create_agent(ScriptedModel(), await MultiServerMCPClient({"bank": bank}).get_tools())
    await script.keep_running(lambda: agent.ainvoke({"messages": script.PROMPT}))


asyncio.run(main())
