"""Gemini CLI. On Esc it tells its server nothing, so the write goes on, and a retry has to join it."""

from tests.clients import rows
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
from tests.clients.models.gemini_content import GeminiContent
from tests.support import tools


class Gemini(TerminalAgent):
    name = "Gemini CLI"
    version = pinned("@google/gemini-cli")
    limit = 10  # it also bounds the server's start
    shortened_by = "The entry's `timeout`"
    expected = TerminalAgent.expected | rows.SILENT_STOP

    install_name = "gemini"
    model_class = GeminiContent
    ready_words = "Type your message"
    stopped_words = "cancelled"

    def configure(self, bank, limit):
        entry = entry_of(bank)
        if limit:
            entry["timeout"] = limit * 1000
        settings = {
            "mcpServers": {"bank": entry},
            "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            # It would end the run at the fifth equal call.
            "model": {"disableLoopDetection": True},
        }
        write_json(self.world.user_home / ".gemini" / "settings.json", settings)

    def restrict(self, commands, url):
        folder = self.world.user_home / ".gemini"
        with editing_json(folder / "settings.json") as settings:
            servers = settings["mcpServers"]
            servers |= {name: entry_of(command) for name, command in commands.items()}
            servers["bank"]["excludeTools"] = ["admin.wipe"]
            servers["shop"]["includeTools"] = ["charge"]
            servers["wiki"] = {"httpUrl": url, "oauth": {"clientId": "gemini"}}
        write_json(folder / "mcp-server-enablement.json", {"vault": {"enabled": False}})
        (folder / "policies").mkdir()
        rule = ("[[rule]]", 'mcpName = "bank"', 'toolName = "refund"', 'decision = "deny"', "priority = 999")
        (folder / "policies" / "bank.toml").write_text("\n".join(rule))

    def environment(self):
        compiled = {"NODE_COMPILE_CACHE": str(self.world.root / "compiled")}  # saves a third of each start
        return {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": API_KEY} | compiled

    def command(self, interactive):
        headless = [] if interactive else ["-p", PROMPT]
        script = installed("@google/gemini-cli/bundle/gemini.js")
        return [tools.node(), script, "-m", "gemini-2.5-pro", "--yolo", *headless]
