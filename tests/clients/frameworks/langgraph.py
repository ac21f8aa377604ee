"""LangGraph with langchain-mcp-adapters, over HTTP. It opens a session for each call, and never sends a cancel."""

from tests.clients.frameworks.framework import HttpFramework, pinned
from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, went_on


class LangGraph(HttpFramework):
    name = "LangGraph's MCP adapters, on HTTP"
    version = pinned("langgraph", "langchain-mcp-adapters")
    shortened_by = "The session's `read_timeout_seconds`. By default it has none"
    expected = {
        "timeout_while_running": (effects(2), ONCE),
        "timeout_after_the_end": (effects(2), ONCE),
        "kill": (effects(2), ONCE),
        "repeats": (effects(4), effects(4)),
        "stop": (went_on(2), went_on(1)),
        "stop_with_a_late_retry": (went_on(2), went_on(1)),
        "ctrl_c": (went_on(2), went_on(1)),
        "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
        "approval": (UNASKED, APPROVED),
    }

    pins = "langgraph"
    program = "graph_agent.py"
    environment = {"LANGSMITH_TRACING": "false"}
