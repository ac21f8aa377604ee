"""A CrewAI crew of one agent, with a scripted model."""

import functools
import json

import script
from crewai import Agent, BaseLLM, Crew, Task
from crewai.mcp import MCPClient, MCPServerStdio, tool_resolver


class ScriptedModel(BaseLLM):
    def supports_function_calling(self):
        return True

    def call(self, messages, tools=None, *_, **__):
        call = script.next_call(shown(messages[-1]))
        set_limit(call["limit"])
        # A stdio server's tools are named after its command line, cut short and hashed.
        offered = (tool["function"] for tool in tools)
        name = next(tool["name"] for tool in offered if call["description"] in tool["description"])
        return [{"id": call["id"], "function": {"name": name, "arguments": json.dumps(call["arguments"])}}]


def shown(message):
    return message["content"] if message["role"] == "tool" else None


def set_limit(seconds):
    """Its client takes a limit, but the agent that makes one for each call never passes it."""
    options = {"execution_timeout": seconds} if seconds else {}
    tool_resolver.MCPClient = functools.partial(MCPClient, **options)


clerk = Agent(
    role="Clerk",
    goal=script.PROMPT,
    backstory="A clerk.",
    llm=ScriptedModel(model="scripted"),
    mcps=[MCPServerStdio(**script.SERVER)],
    max_iter=script.MOST_TURNS,
)
Crew(agents=[clerk], tasks=[Task(description=script.PROMPT, expected_output="Nothing.", agent=clerk)]).kickoff()
