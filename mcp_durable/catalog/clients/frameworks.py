"""Agent frameworks, and programs of ours. None has a file of servers, so each is only a profile."""

from mcp_durable.core.profiles import NEVER, Profile

PYDANTIC_AI = Profile(
    title="Pydantic AI, and FastMCP's client",
    names=("fastmcp",),
    limit=300,
    shows_only_structured=True,
)
"""On HTTP it closes the stream both at a timeout and for Stop, and older releases send nothing."""

PYTHON_SDK = Profile(title="OpenAI Agents, CrewAI, LangGraph, Strands, and the Python SDK", names=("mcp",))
"""They all give the SDK's name, and their limits differ: 5 s, 30 s, none. So they get the general rules."""

OUR_PYTHON_CLIENT = Profile(title="mcp-durable's Python client", names=("mcp-durable-python",), limit=NEVER)

OUTER_PROXY = Profile(title="Another mcp-durable", names=("mcp-durable",), limit=NEVER, stop_reason="*")
"""It has judged its own caller already, so each call of its is meant, and each cancel."""
