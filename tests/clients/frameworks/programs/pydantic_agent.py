"""A Pydantic AI agent, with a scripted model."""

import asyncio

import script
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, RetryPromptPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel


async def scripted_model(messages, info):
    call = await script.think_of_next_call(shown(messages[-1].parts[-1]))
    return ModelResponse([ToolCallPart(call["tool"], call["arguments"], call["id"])])


def shown(part):
    if isinstance(part, ToolReturnPart):
        return part.model_response_str()
    if isinstance(part, RetryPromptPart):
        return part.model_response()
    return None


async def main():
    options = {"read_timeout": script.LIMIT} if script.LIMIT else {}
    agent = Agent(FunctionModel(scripted_model), toolsets=[MCPToolset(script.SERVER["url"], **options)])
    await script.keep_running(lambda: agent.run(script.PROMPT))


asyncio.run(main())
