"""Pydantic AI, over HTTP. It ends a run at a tool's second error in a row, and a timeout counts as one."""

from tests.clients.frameworks.framework import StatelessFramework, pinned
from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, stopped


class PydanticAI(StatelessFramework):
    name = "Pydantic AI, on HTTP"
    version = pinned("agents", "pydantic-ai-slim")
    # A closed stream is taken for a timeout only at a usual limit, and this is the shortest.
    limit = 5
    shortened_by = "`read_timeout`"
    expected = {
        "timeout_while_running": (effects(2), ONCE),
        "timeout_after_the_end": (effects(2), ONCE),
        "kill": (effects(2), effects(1, answered=False)),
        "repeats": (effects(4), effects(4)),
        "stop": (stopped(2), stopped(1, answered=False)),
        "ctrl_c": (stopped(2), stopped(1, answered=False)),
        "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
        "approval": (UNASKED, APPROVED),
    }

    pins = "agents"
    program = "pydantic_agent.py"
