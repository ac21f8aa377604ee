"""A Pydantic AI agent, with a scripted model, that saves its messages to a file."""

import life as lives
from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from mcp_durable.integrations.pydantic_ai import Durable


def scripted_model(life):
    async def answer(messages, info):
        results = [part for part in messages[-1].parts if isinstance(part, ToolReturnPart | RetryPromptPart)]
        turn = life.next_turn([(part.tool_call_id, lives.as_text(part.content)) for part in results])
        return ModelResponse([ToolCallPart(tool, arguments, id) for id, tool, arguments in turn] or [TextPart("Done.")])

    return FunctionModel(answer)


def save(life, messages):
    if life.checkpoint:
        life.save(ModelMessagesTypeAdapter.dump_json(messages).decode())


async def live(life):
    async def watch(ctx, call_tool, name, arguments):
        life.sending(ctx.tool_call_id)
        result = await call_tool(name, arguments)
        life.answered(ctx.tool_call_id)
        return result

    server = life.server.get("url") or StdioTransport(**life.server, keep_alive=False)
    bank = MCPToolset(server, process_tool_call=watch, **({"read_timeout": life.timeout} if life.timeout else {}))
    capabilities = [Durable(attempt=life.attempt)] if life.durable else []
    if life.forgets:
        capabilities.append(ProcessHistory(lambda messages: messages[:1]))
    output_type = [str, DeferredToolRequests]
    agent = Agent(scripted_model(life), toolsets=[bank], capabilities=capabilities, output_type=output_type)

    options = {
        "conversation_id": life.run,
        "message_history": ModelMessagesTypeAdapter.validate_json(life.saved() or "[]"),
    }
    if (paused := life.folder / "paused").exists():
        options["deferred_tool_results"] = DeferredToolResults(
            approvals=dict.fromkeys(paused.read_text().split(), True)
        )
        paused.unlink()
    async with agent.iter(None if life.resumes else lives.PROMPT, **options) as run:
        async for node in run:
            if Agent.is_model_request_node(node):
                save(life, [*run.all_messages(), node.request])
            elif Agent.is_call_tools_node(node) and life.checkpoint == "turns":
                save(life, run.all_messages())
    save(life, run.result.all_messages())
    if not isinstance(output := run.result.output, DeferredToolRequests):
        return []
    paused.write_text(" ".join(call.tool_call_id for call in output.approvals))
    return [output.metadata[call.tool_call_id]["mcp-durable"] for call in output.approvals]


lives.serve(live, scripted_model)
