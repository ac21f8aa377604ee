"""OpenAI Agents, over HTTP. Its own limit is short enough to be tested as it is."""

from tests.clients.frameworks.framework import StatelessFramework, pinned


class OpenAIAgents(StatelessFramework):
    name = "OpenAI Agents, on HTTP"
    version = pinned("openai-agents", "openai-agents")
    limit = 5
    shortened_by = "Its default. The other scenarios raise `client_session_timeout_seconds`"

    pins = "openai-agents"
    program = "openai_agent.py"
    environment = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
