"""opencode. It cancels every request once more when it is over, be it answered or timed out."""

from tests.clients.agents.agent import API_KEY, PROMPT, TerminalAgent, editing_json, installed, pinned, write_json
from tests.clients.models.openai_chat import OpenAIChat


class Opencode(TerminalAgent):
    name = "opencode"
    version = pinned("opencode-ai")
    limit = 10  # it also bounds the server's start
    shortened_by = "The entry's `timeout`"

    install_name = "opencode"
    model_class = OpenAIChat
    ready_words = "Ask anything"
    stopped_words = "interrupted"

    def configure(self, bank, limit):
        entry = {"type": "local", "command": bank}
        if limit:
            entry["timeout"] = limit * 1000
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.model.url, "apiKey": API_KEY},
            "models": {"scripted": {}},
        }
        settings = {
            "mcp": {"bank": entry},
            "provider": {"scripted": provider},
            "model": "scripted/scripted",
            # It would ask the user at the third equal call.
            "permission": {"doom_loop": "allow"},
        }
        write_json(self.world.user_home / ".config" / "opencode" / "opencode.json", settings)

    def restrict(self, commands, url):
        folder = self.world.user_home / ".config" / "opencode"
        with editing_json(folder / "opencode.json") as settings:
            settings["mcp"] |= {name: {"type": "local", "command": command} for name, command in commands.items()}
            settings["mcp"]["wiki"] = {"type": "remote", "url": url, "oauth": {"clientId": "opencode"}}
            settings["tools"] = {"bank_admin_wipe": False}
            settings["permission"] |= {"shop_*": "deny", "shop_charge": "allow"}
        write_json(folder / "opencode.jsonc", {"mcp": {"vault": {"enabled": False}}})

    def environment(self):
        switches = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{switch}": "1" for switch in switches}

    def command(self, interactive):
        headless = [] if interactive else ["run", "--title", "trial", PROMPT]
        return [installed("opencode-*/bin/opencode"), *headless]

    def press_escape(self):
        self.terminal.press("Escape")
        self.terminal.wait_for("again to interrupt")
        self.terminal.press("Escape")
