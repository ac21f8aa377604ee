"""`install` finds the files that a client reads today, and brings what an earlier release wrote up to date."""

import subprocess

import pytest

from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.install.backups import Backups
from mcp_durable.core.errors import ConfigError
from tests.support import tools
from tests.support.proxy import COMMAND

SERVERS = {"mcpServers": {"bank": {"command": "bank"}}}
OPENCODE = {"mcp": {"bank": {"type": "local", "command": ["bank"]}}}
VSCODE = {"servers": SERVERS["mcpServers"]}
CONTINUE = "mcpServers:\n- {name: bank, command: bank}\n"
GOOSE = "extensions:\n  bank: {type: stdio, cmd: bank, args: []}\n"
OLD_CLINE = "user/.config/Code/User/globalStorage/saoudrizwan.claude-dev/settings/cline_mcp_settings.json"


@pytest.mark.parametrize(
    ("client", "variable", "read", "unread"),
    [
        ("cline", None, {"user/.cline/data/settings/cline_mcp_settings.json": SERVERS}, {OLD_CLINE: SERVERS}),
        ("cline", None, {OLD_CLINE: SERVERS}, {}),
        ("cline", "CLINE_DIR", {"set/data/settings/cline_mcp_settings.json": SERVERS}, {OLD_CLINE: SERVERS}),
        (
            "windsurf",
            None,
            {"user/.config/devin/mcp_config.json": SERVERS},
            {"user/.codeium/windsurf/mcp_config.json": SERVERS},
        ),
        (
            "opencode",
            None,
            {"user/.config/opencode/opencode.json": OPENCODE},
            {"user/.config/opencode/opencode.jsonc": {"$schema": "x"}, "user/.config/opencode/config.json": "// no"},
        ),
        (
            "opencode",
            "OPENCODE_CONFIG_DIR",
            {"user/.opencode/opencode.json": OPENCODE, "set/opencode.jsonc": OPENCODE},
            {},
        ),
        ("gemini", "GEMINI_CLI_HOME", {"set/.gemini/settings.json": SERVERS}, {"user/.gemini/settings.json": SERVERS}),
        ("claude-code", "CLAUDE_CONFIG_DIR", {"set/.claude.json": SERVERS}, {"user/.claude.json": SERVERS}),
        ("codex", "CODEX_HOME", {"set/config.toml": 'mcp_servers.bank.command = "bank"'}, {}),
        ("copilot", "COPILOT_HOME", {"set/mcp-config.json": SERVERS}, {"user/.copilot/mcp-config.json": SERVERS}),
        ("goose", "GOOSE_PATH_ROOT", {"set/config/config.yaml": GOOSE}, {"user/.config/goose/config.yaml": GOOSE}),
        (
            "continue",
            "CONTINUE_GLOBAL_DIR",
            {"set/config.yaml": CONTINUE, "set/mcpServers/a.yaml": CONTINUE, "set/mcpServers/b.json": SERVERS},
            {},
        ),
        (
            "vscode",
            None,
            {"user/.config/Code/User/mcp.json": VSCODE, "user/.config/Code/User/profiles/-3f/mcp.json": VSCODE},
            {"project/.vscode/mcp.json": VSCODE},
        ),
    ],
)
def test_the_files_that_the_client_reads_are_wrapped_and_restored(desk, monkeypatch, client, variable, read, unread):
    if variable:
        monkeypatch.setenv(variable, str(desk.root / "set"))
    originals = {name: desk.write(content, desk.root / name).read_bytes() for name, content in (read | unread).items()}

    def changed():
        return {name for name, content in originals.items() if (desk.root / name).read_bytes() != content}

    report = desk.json("install", client)
    assert changed() == read.keys()
    assert [each["file"] for each in report["files"]] == [str(desk.root / name) for name in read]
    desk.run("uninstall", client)
    assert not changed()


@pytest.mark.parametrize(
    ("client", "file", "content"),
    [
        ("gemini", ".gemini/extensions/acme/gemini-extension.json", SERVERS),
        ("claude-code", "plugin/.mcp.json", SERVERS["mcpServers"]),
        ("claude-code", "plugin/.claude-plugin/plugin.json", SERVERS),
        ("codex", ".codex/plugins/cache/shop/acme/1.0/.mcp.json", SERVERS),
        ("copilot", ".copilot/installed-plugins/shop/acme/.mcp.json", SERVERS),
        ("claude-desktop", ".config/Claude/Claude Extensions/acme/manifest.json", {"name": "bank"}),
        (
            "vscode",
            ".vscode/extensions/a/package.json",
            {"contributes": {"mcpServerDefinitionProviders": [{"id": "bank"}]}},
        ),
    ],
)
def test_a_server_that_an_extension_brings_is_reported(desk, client, file, content):
    plugins = {"plugins": {"acme@shop": [{"installPath": str(desk.user / "plugin")}]}}
    desk.write(plugins, desk.user / ".claude/plugins/installed_plugins.json")
    path = desk.write(content, desk.user / file)
    [skipped] = desk.json("install", client, "--file", desk.write({"mcpServers": {}}))["skipped"]
    assert (skipped["name"], skipped["fault"], str(path) in skipped["reason"]) == ("bank", False, True)


def test_a_committed_file_is_changed_only_when_it_is_named(desk):
    path = desk.write(SERVERS, ".mcp.json")
    for words in (["init", "--quiet"], ["add", ".mcp.json"]):
        subprocess.run([tools.program("git"), *words], check=True)
    report = desk.json("install", "claude-code")
    assert (report["written"], "committed" in report["skipped"][0]["reason"]) == (False, True)
    report = desk.json("install", "claude-code", "--file", path)
    assert (report["wrapped"], "Do not commit" in report["notes"][0]) == (["bank"], True)


def test_an_entry_names_the_default_home_too(proxy):
    (path := proxy.root / "mcp.json").write_text('{"mcpServers": {"bank": {"command": "bank"}}}')
    proxy.cli("install", "cursor", "--file", path, env={"MCP_DURABLE_HOME": None, "XDG_STATE_HOME": str(proxy.root)})
    assert documents.read(path).data["mcpServers"]["bank"]["args"][1:3] == ["--home", f"{proxy.root}/mcp-durable"]


def test_an_entry_keeps_the_home_that_has_its_journal(desk):
    body = {"command": COMMAND, "args": ["serve", "--home", "/srv/first", "--name", "bank", "--", "bank"]}
    report = desk.json("install", "cursor", "--file", desk.write({"mcpServers": {"bank": body}}))
    assert (report["written"], "/srv/first" in report["notes"][0]) == (False, True)


def test_a_wrapper_that_takes_an_input_stays_one(desk):
    args = ["serve", "--home", str(desk.home), "--name", "bank", "--", "bank"]
    path = desk.write({"servers": {"bank": {"command": COMMAND, "args": args, "env": {"KEY": "${input:key}"}}}})
    assert desk.json("install", "vscode", "--file", path)["written"] is False


ORIGINAL = """\
[mcp_servers.bank]
command = "bank"
enabled_tools = ["charge"] # no refunds

[mcp_servers.wiki]
url = "https://wiki.example.com/mcp"
oauth_resource = "https://wiki.example.com"

[mcp_servers.mail]
url = "https://mail.example.com/mcp"
http_headers_helper = "login"
"""


def as_first_released(text):
    """With no home, no control tool, and the keys that make Codex reject the file."""
    text = text.replace('command = "bank"', f'command = "{COMMAND}"\nargs = ["serve", "--name", "bank", "--", "bank"]')
    for name in ("wiki", "mail"):
        url = f'"https://{name}.example.com/mcp"'
        text = text.replace(
            f"url = {url}", f'command = "{COMMAND}"\nargs = ["serve", "--name", "{name}", "--url", {url}]'
        )
    return text


def test_what_an_earlier_release_wrote_is_brought_up_to_date_and_still_undone(desk):
    desk.run("install", "codex", "--file", fresh := desk.write(ORIGINAL, "fresh.toml"))
    before = documents.read(path := desk.write(ORIGINAL, "config.toml"))
    Backups(desk.home, path).replace(before, before.with_text(as_first_released(ORIGINAL)), installing=True)

    assert desk.json("install", "codex", "--file", path)["wrapped"] == ["bank", "wiki"]
    assert desk.bodies(path) == desk.bodies(fresh)
    desk.run("uninstall", "codex", "--file", path)
    assert path.read_text() == ORIGINAL


@pytest.mark.parametrize("mode", [[], ["--merge"]], ids=["each", "merge"])
def test_an_earlier_merged_entry_gains_the_home_of_its_catalog(desk, mode):
    configs = ["--config", "/srv/first/catalog.json", "--config", "/srv/first/merged/cursor-1.json"]
    path = desk.write({"mcpServers": {"durable": {"command": COMMAND, "args": ["serve", *configs]}}})
    desk.run("install", "cursor", "--file", path, *mode)
    assert desk.bodies(path)["durable"]["args"] == ["serve", "--home", "/srv/first", *configs]


def test_servers_removes_from_continues_list_and_adds_nothing_to_it(desk):
    path = desk.sample("continue.yaml")
    with pytest.raises(ConfigError, match="a client's own file"):
        desk.run("servers", "add", "bank", "--catalog", path, "--", "bank")
    desk.run("servers", "remove", "notes", "--catalog", path)
    assert list(desk.bodies(path)) == ["wiki"]


@pytest.mark.parametrize("options", [[], ["--merge"]])
def test_an_unquoted_version_reaches_its_server_as_it_was_written(desk, options):
    entry = "{type: stdio, cmd: uvx, args: [--python, 3.10, --port, 8080], envs: {PIN: 007}}"
    path = desk.write(f"extensions:\n  notes: {entry}\n", desk.user / ".config/goose/config.yaml")
    desk.json("install", "goose", *options)
    served = desk.load(*(desk.home.glob("merged/*") if options else [path])).servers["notes"]
    assert (list(served.command), served.env) == (["uvx", "--python", "3.10", "--port", "8080"], {"PIN": "007"})
