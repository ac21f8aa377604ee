"""Pydantic AI, over HTTP. It ends a run at a tool's second error in a row, and a timeout counts as one."""

from tests.clients.frameworks.framework import StatelessFramework, pinned


class PydanticAI(StatelessFramework):
    name = "Pydantic AI, on HTTP"
    version = pinned("agents", "pydantic-ai-slim")
    # A closed stream is taken for a timeout only at a usual limit, and this is the shortest.
    limit = 5
    shortened_by = "`read_timeout`"

    pins = "agents"
    program = "pydantic_agent.py"
