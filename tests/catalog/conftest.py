import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from mcp_durable.catalog import dialects, forwarded
from mcp_durable.catalog.clients.setup import UserFolders
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.loading import load_catalog
from mcp_durable.cli import cli

SAMPLES = Path(__file__).parents[1] / "data" / "client-configs"
CLIENTS_VARIABLES = ("XDG_", "CODEX_", "CLAUDE_", "GEMINI_", "CLINE_", "OPENCODE_", "COPILOT_", "CONTINUE_", "GOOSE_")


class Desk:
    """A user's machine in a temporary folder. Commands run in this process, and raise their errors."""

    def __init__(self, root):
        self.root, self.home, self.workspace, self.user = root, root / "home", root / "project", root / "user"
        self.workspace.mkdir()
        self.user.mkdir()
        self.environ = {"HOME": str(self.user), "NOTES_TOKEN": "notes-s3cret", "WIKI_TOKEN": "wiki-s3cret"}

    def write(self, content, name="servers.json"):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content, indent=2) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def sample(self, name, saved_as=None):
        text = (SAMPLES / name).read_text().replace("/srv/handbook", str(self.workspace))
        return self.write(text, saved_as or name)

    def bodies(self, path):
        return {each.name: each.body for each in dialects.listed(documents.read(path))}

    def load(self, *configs, **environ):
        return load_catalog(configs, home=self.home, workspace=self.workspace, environ=self.environ | environ)

    def entry(self, body, **environ):
        """The `ServerEntry` for this body, or the reason why it was skipped."""
        catalog = self.load(self.write({"mcpServers": {"it": body, "ok": {"command": "ok"}}}), **environ)
        assert "ok" in catalog.servers
        return catalog.servers.get("it") or catalog.skipped[0].reason

    def run(self, *args):
        words = ["--home", str(self.home), *map(str, args)]
        return CliRunner().invoke(cli, words, standalone_mode=False, catch_exceptions=False)

    def json(self, *args):
        return json.loads(self.run("--json", *args).stdout)


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path.resolve())
    for name in ("CONFIG", "HOME", "ANCESTORS"):
        monkeypatch.delenv(f"MCP_DURABLE_{name}", raising=False)
    for name in list(os.environ):
        if name.startswith(CLIENTS_VARIABLES) or name in forwarded.NETWORK:
            monkeypatch.delenv(name)
    monkeypatch.setattr(UserFolders, "root", desk.root)  # so that `etc` is the test's too
    for name, value in desk.environ.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(desk.workspace)
    return desk
