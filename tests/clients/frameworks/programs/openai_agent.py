"""An agent of the OpenAI Agents SDK, with a scripted model."""

import asyncio
import json

import script
from agents import Agent, Model, ModelResponse, Runner, Usage
from agents.mcp import MCPServerStreamableHttp
from openai.types.responses import ResponseFunctionToolCall


class ScriptedModel(Model):
    async def get_response(self, system_instructions, input, *_, **__):
        call = await script.think_of_next_call(shown(input[-1]))
        request = ResponseFunctionToolCall(
            type="function_call", call_id=call["id"], name=call["tool"], arguments=json.dumps(call["arguments"])
        )
        return ModelResponse(output=[request], usage=Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise AssertionError("The SDK demands this method, and calls it only for a streamed run.")


def shown(item):
    output = item.get("output")
    if isinstance(output, list):
        return "\n".join(part["text"] for part in output)
    return output


async def main():
    # The short limit is its default, so it is the long one that has to be set.
    options = {} if script.LIMIT else {"client_session_timeout_seconds": 60}
    async with MCPServerStreamableHttp(script.SERVER, **options) as bank:
        agent = Agent(name="clerk", model=ScriptedModel(), mcp_servers=[bank])
        await script.keep_running(lambda: Runner.run(agent, script.PROMPT, max_turns=script.MOST_TURNS))


asyncio.run(main())
