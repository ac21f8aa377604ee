"""`install` and `uninstall`, on each client's file where Windows has it."""

import json
from pathlib import Path

import pytest

from mcp_durable.catalog.entry_form import command_of, flattened
from mcp_durable.core.errors import ConfigError
from tests.catalog import conftest
from tests.catalog.test_install import SAMPLES
from tests.support.proxy import COMMAND

desk = conftest.desk

PLACES = {
    "claude-code": ".claude.json",
    "claude-desktop": "AppData/Roaming/Claude/claude_desktop_config.json",
    "cline": "AppData/Roaming/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
    "codex": ".codex/config.toml",
    "continue": ".continue/config.yaml",
    "copilot": ".copilot/mcp-config.json",
    "cursor": ".cursor/mcp.json",
    "gemini": ".gemini/settings.json",
    "goose": "AppData/Roaming/Block/goose/config/config.yaml",
    "inspector": ".mcp-inspector/mcp.json",
    "opencode": ".config/opencode/opencode.jsonc",
    "vscode": "AppData/Roaming/Code/User/mcp.json",
    "windsurf": "AppData/Roaming/devin/mcp_config.json",
    "zed": "AppData/Roaming/Zed/settings.json",
}


@pytest.fixture(autouse=True)
def profile(desk, monkeypatch):
    for name, folder in {"USERPROFILE": "", "APPDATA": "AppData/Roaming", "LOCALAPPDATA": "AppData/Local"}.items():
        monkeypatch.setenv(name, str(desk.user / folder))
    monkeypatch.setenv("HOME", str(desk.root / "git-bash"))


def test_each_clients_entries_start_the_proxy_and_are_given_back(desk):
    for client, sample in SAMPLES.items():
        text = (conftest.SAMPLES / sample).read_text().replace("/srv/handbook", desk.workspace.as_posix().lower())
        original = text.replace("\n", "\r\n").encode()
        file = desk.write(original, desk.user / PLACES[client])
        assert desk.json("install", client)["file"] == str(file), client
        notes = next(each for each in desk.json("servers", "list")["servers"] if each["name"] == "notes")
        assert [each["client"] for each in notes["installed_in"]] == [client]
        words = command_of(flattened(desk.bodies(file)["notes"]))
        assert (Path(words[0]), words[words.index("--home") + 1]) == (Path(COMMAND), str(desk.home)), client
        desk.run("uninstall", client)
        assert file.read_bytes() == original, client
    assert not any(each.is_symlink() for each in desk.home.rglob("*")), "a link needs a privilege"


def test_the_packaged_apps_file_is_taken_and_left_alone_while_it_is_held_open(desk):
    entry = {"command": "cmd", "args": ["/c", "npx", "-y", "files", "D:\\Mes données"]}
    original = json.dumps({"mcpServers": {"files": entry}}, indent=2, ensure_ascii=False).encode("utf-8-sig")
    unread = desk.write(original, desk.user / PLACES["claude-desktop"])
    package = desk.user / "AppData/Local/Packages/Claude_x/LocalCache/Roaming"
    file = desk.write(original, package / "Claude/claude_desktop_config.json")
    with file.open("rb"), pytest.raises(ConfigError, match="Close any program that has it open"):
        desk.run("install", "claude-desktop")
    assert [each.read_bytes() for each in file.parent.iterdir()] == [original]

    desk.run("install", "claude-desktop")
    assert desk.bodies(file)["files"]["args"][-7:] == ["--", "cmd", *entry["args"]]
    assert unread.read_bytes() == original
    desk.run("uninstall", "claude-desktop", "--file", str(file).lower())
    assert file.read_bytes() == original
