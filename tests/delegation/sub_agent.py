"""A Pydantic AI agent with a scripted model, offered as the MCP tool `run`. It runs in the "agents" environment.

It calls back through the proxy at the URL that it is started with, using the token that each call hands it.
"""

import asyncio
import sys

from mcp.server.mcpserver import Context, MCPServer
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

server = MCPServer("clerk")


@server.tool()
async def run(charge: dict, context: Context) -> str:
    """Make this charge, and say which tools were on offer."""
    token = context.request_context.meta["mcp-durable/envelope"]
    print(f"A careless agent logs its token: {token}", file=sys.stderr, flush=True)

    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("bank__charge", charge)])
        offered = [tool.name for tool in info.function_tools if not tool.name.startswith("durable_")]
        return ModelResponse([TextPart(f"Offered {offered}; got {messages[-1].parts[0].content}; used {token}")])

    agent = Agent(FunctionModel(model), toolsets=[MCPToolset(sys.argv[1], auth=token)])
    # It ignores its own cancellation, so that only the proxy can stop what it has called.
    return (await asyncio.shield(agent.run("Make the charge."))).output


server.run()
