"""OpenAI Agents, over HTTP. Its own limit is short enough to be tested as it is."""

from tests.clients.frameworks.framework import StatelessFramework, pinned
from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, stopped


class OpenAIAgents(StatelessFramework):
    name = "OpenAI Agents, on HTTP"
    version = pinned("openai-agents", "openai-agents")
    limit = 5
    shortened_by = "Its default. The other scenarios raise `client_session_timeout_seconds`"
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

    pins = "openai-agents"
    program = "openai_agent.py"
    environment = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
