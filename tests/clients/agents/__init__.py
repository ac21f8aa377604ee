"""The terminal agents, each really run against a scripted model."""

from tests.clients.agents.claude_code import ClaudeCode
from tests.clients.agents.codex import Codex
from tests.clients.agents.gemini import Gemini
from tests.clients.agents.opencode import Opencode

DRIVERS = [ClaudeCode, Codex, Gemini, Opencode]
