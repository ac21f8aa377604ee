"""Codex. Its cancel is the same for a timeout as for Stop, so only the time tells them apart."""

import tomlkit

from tests.clients.agents.agent import API_KEY, PROMPT, TerminalAgent, entry_of, installed, pinned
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
        entry = {**entry_of(bank), "default_tools_approval_mode": "approve"}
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
        self._file.parent.mkdir(exist_ok=True)
        self._file.write_text(tomlkit.dumps(settings))

    def restrict(self, commands, url):
        settings = tomlkit.parse(self._file.read_text()).unwrap()
        servers = settings["mcp_servers"]
        servers |= {name: entry_of(command) for name, command in commands.items()}
        servers["bank"]["disabled_tools"] = ["admin.wipe"]
        servers["shop"]["enabled_tools"] = ["charge"]
        servers["vault"]["enabled"] = False
        servers["wiki"] = {"url": url, "auth": "oauth", "oauth": {"client_id": "codex"}, "oauth_resource": url}
        for entry in servers.values():
            entry["startup_timeout_sec"] = PATIENCE
        self._file.write_text(tomlkit.dumps({"mcp_optional_startup_grace_ms": PATIENCE * 1000, **settings}))

    @property
    def _file(self):
        return self.world.user_home / ".codex" / "config.toml"

    def environment(self):
        return {"MODEL_KEY": API_KEY}

    def command(self, interactive):
        # For its daemon, it would first copy 400 MB into the home.
        mode = ["--no-daemon"] if interactive else ["exec", "--skip-git-repo-check", PROMPT]
        return [installed("@openai/codex-*/vendor/*/bin/codex"), *mode]
