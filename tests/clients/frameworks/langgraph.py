"""LangGraph with langchain-mcp-adapters, over HTTP. It opens a session for each call, and never sends a cancel."""

from tests.clients import rows
from tests.clients.frameworks.framework import HttpFramework, pinned


class LangGraph(HttpFramework):
    name = "LangGraph's MCP adapters, on HTTP"
    version = pinned("langgraph", "langchain-mcp-adapters")
    shortened_by = "The session's `read_timeout_seconds`. By default it has none"
    expected = rows.USUAL | rows.TIMEOUTS | dict.fromkeys(("stop", "stop_with_a_late_retry", "ctrl_c"), rows.UNHEARD)

    pins = "langgraph"
    program = "graph_agent.py"
    environment = {"LANGSMITH_TRACING": "false"}
