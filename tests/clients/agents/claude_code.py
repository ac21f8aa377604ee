"""Claude Code. Only when interactive does it declare the tasks extension, so it plays more scenarios there."""

from tests.clients.agents.agent import (
    API_KEY,
    PROMPT,
    TerminalAgent,
    editing_json,
    entry_of,
    installed,
    pinned,
    write_json,
)
from tests.clients.driver import PATIENCE
from tests.clients.models.anthropic_messages import AnthropicMessages


class ClaudeCode(TerminalAgent):
    name = "Claude Code"
    version = pinned("@anthropic-ai/claude-code")
    shortened_by = "The entry's `timeout`"
    expected = TerminalAgent.expected | {
        "slow_write_interactive": TerminalAgent.expected["slow_write"],
        "approval_interactive": TerminalAgent.expected["approval"],
    }

    install_name = "claude-code"
    model_class = AnthropicMessages
    ready_words = "for shortcuts"
    stopped_words = "Interrupted"

    def configure(self, bank, limit):
        entry = {"type": "stdio", **entry_of(bank)}
        if limit:
            entry["timeout"] = limit * 1000
        settings = {
            "mcpServers": {"bank": entry},
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [API_KEY[-20:]]},
            "projects": {str(self.world.workspace): {"hasTrustDialogAccepted": True}},
        }
        write_json(self.world.user_home / ".claude.json", settings)

    def restrict(self, commands, url):
        with editing_json(self.world.user_home / ".claude.json") as settings:
            settings["mcpServers"] |= {name: entry_of(command) for name, command in commands.items()}
            settings["mcpServers"]["wiki"] = {"type": "http", "url": url, "oauth": {"callbackPort": 8123}}
        denied = {"permissions": {"deny": ["mcp__bank__admin_wipe", "mcp__shop__refund"]}}
        write_json(self.world.user_home / ".claude" / "settings.json", denied)
        by_command = {"deniedMcpServers": [{"serverCommand": commands["vault"]}]}
        write_json(self.world.workspace / ".claude" / "settings.local.json", by_command)

    def environment(self):
        return {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": API_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
            "ENABLE_TOOL_SEARCH": "false",
            # After 2 s it would ask the model without the bank's tools.
            "MCP_CONNECTION_NONBLOCKING": "false",
            "MCP_CONNECT_TIMEOUT_MS": str(PATIENCE * 1000),
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": str(PATIENCE * 1000),
        }

    def command(self, interactive):
        headless = [] if interactive else ["-p", PROMPT]
        permissions = ["--permission-mode", "default", "--allowedTools", "mcp__bank"]
        return [installed("@anthropic-ai/claude-code-*/claude"), *headless, *permissions]
