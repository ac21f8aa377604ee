"""An agent of the OpenAI Agents SDK, with a scripted model.

A session never has the model's turn before its results. To keep that too, the program has every call interrupt the
run, and saves the `RunState`.
"""

import itertools
import json
import uuid

import life as lives
from agents import (
    Agent,
    Model,
    ModelResponse,
    RunHooks,
    Runner,
    RunState,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    Usage,
    tool_input_guardrail,
)
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from mcp_durable.integrations.openai_agents import PAUSE, durable_tools


class ScriptedModel(Model):
    def __init__(self, life):
        self.life = life

    async def get_response(self, system_instructions, input, *_, **__):
        results = list(itertools.takewhile(lambda item: "output" in item, reversed(input)))[::-1]
        turn = self.life.next_turn([(item["call_id"], text_of(item["output"])) for item in results])
        return respond(turn)

    def stream_response(self, *_, **__):
        raise AssertionError("The SDK demands this method, and calls it only for a streamed run.")


class Delegator(ScriptedModel):
    """Passes the work to its one tool or hand-off."""

    async def get_response(self, system_instructions, input, *, tools, handoffs, **_):
        name = tools[0].name if tools else handoffs[0].tool_name
        return respond([] if "output" in input[-1] else [(f"call_-1_{uuid.uuid4().hex}", name, {"input": "Go."})])


def respond(turn):
    calls = [
        ResponseFunctionToolCall(type="function_call", call_id=id, name=tool, arguments=json.dumps(arguments))
        for id, tool, arguments in turn
    ]
    text = ResponseOutputText(type="output_text", text="Done.", annotations=[])
    done = ResponseOutputMessage(type="message", id="done", role="assistant", status="completed", content=[text])
    return ModelResponse(output=calls or [done], usage=Usage(), response_id=None)


def text_of(output):
    return output if isinstance(output, str) else "\n".join(part["text"] for part in output)


class Watch(RunHooks):
    def __init__(self, life):
        self.life = life

    async def on_tool_start(self, context, agent, tool):
        self.life.sending(context.tool_call_id)

    async def on_tool_end(self, context, agent, tool, result):
        self.life.answered(context.tool_call_id)


class ForgetfulSession(SQLiteSession):
    async def get_items(self, limit=None):
        return (await super().get_items())[:1]


@tool_input_guardrail
def refuse(data):
    return ToolGuardrailFunctionOutput.reject_content("The guardrail says no.")


async def live(life):
    options = {"client_session_timeout_seconds": life.timeout or 60}
    options["require_approval"] = "always" if life.checkpoint == "turns" else "never"
    options["tool_input_guardrails"] = [refuse] if life.shape == "guarded" else None
    session = None
    if life.checkpoint == "results":
        session = (ForgetfulSession if life.forgets else SQLiteSession)(life.run, life.folder / "session.db")
    async with (MCPServerStreamableHttp if "url" in life.server else MCPServerStdio)(life.server, **options) as bank:
        agent = Agent(name="clerk", model=ScriptedModel(life))
        if life.durable:
            agent.tools = await durable_tools(bank, session, run=None if session else life.run, attempt=life.attempt)
        else:
            agent.mcp_servers = [bank]
        if life.shape == "as_tool":
            agent = Agent(name="manager", model=Delegator(life), tools=[agent.as_tool("clerk", "")])
        if life.shape == "hand_off":
            agent = Agent(name="manager", model=Delegator(life), handoffs=[agent])
        return await run(life, agent, session)


async def run(life, agent, session):
    given = [] if life.resumes and session else lives.PROMPT
    while True:
        if life.saved():
            given = await RunState.from_string(agent, life.saved())
            for interruption in given.get_interruptions():
                given.approve(interruption)
        result = await Runner.run(agent, given, session=session, hooks=Watch(life))
        if not result.interruptions:
            (life.folder / "checkpoint").unlink(missing_ok=True)
            return []
        life.save(result.to_state().to_string())
        if pauses := [json.loads(each.arguments) for each in result.interruptions if each.name == PAUSE]:
            return pauses


lives.serve(live, ScriptedModel)
