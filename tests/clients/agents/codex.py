"""Codex. Its cancel is the same for a timeout as for Stop, so only the time tells them apart."""

import tomlkit

from tests.clients.agents.agent import API_KEY, PROMPT, TerminalAgent, installed, pinned
from tests.clients.driver import PATIENCE
from tests.clients.models.openai_responses import OpenAIResponses


class Codex(TerminalAgent):
    name = "Codex"
    version = pinned("@openai/codex")
    shortened_by = "The entry's `tool_timeout_sec`"

    install_name = "codex"
    model_class = OpenAIResponses
    ready_words = "scripted"
    stopped_words = "interrupted"

    def configure(self, bank, limit):
        entry = {"command": bank[0], "args": bank[1:], "default_tools_approval_mode": "approve"}
        # After 1 s it would ask the model without the bank's tools.
        entry |= {"required": True, "startup_timeout_sec": PATIENCE}
        if limit:
            entry["tool_timeout_sec"] = limit
        provider = {"name": "scripted", "base_url": self.model.url, "wire_api": "responses", "env_key": "MODEL_KEY"}
        settings = {
            "model": "scripted",
            "model_provider": "scripted",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "model_providers": {"scripted": provider},
            "projects": {str(self.world.workspace): {"trust_level": "trusted"}},
            "mcp_servers": {"bank": entry},
        }
        file = self.world.user_home / ".codex" / "config.toml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(tomlkit.dumps(settings))

    def environment(self):
        return {"MODEL_KEY": API_KEY}

    def command(self, interactive):
        # For its daemon, it would first copy 400 MB into the home.
        mode = ["--no-daemon"] if interactive else ["exec", "--skip-git-repo-check", PROMPT]
        return [installed("@openai/codex-*/vendor/*/bin/codex"), *mode]
