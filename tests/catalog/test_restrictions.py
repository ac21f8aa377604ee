"""Whatever a client was told to refuse, it refuses after `install`. An entry that would lose a rule stays as it is."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from mcp_durable.catalog.formats import documents

BANK, OTHER = {"command": "bank", "args": ["--live"]}, {"command": "other", "args": []}
WIKI = {"type": "http", "url": "https://Wiki.example.com/mcp"}
FILES = {
    "claude-code": "user/.claude.json",
    "cline": "user/.cline/data/settings/cline_mcp_settings.json",
    "codex": "user/.codex/config.toml",
    "continue": "user/.continue/config.yaml",
    "copilot": "user/.copilot/mcp-config.json",
    "cursor": "user/.cursor/mcp.json",
    "gemini": "user/.gemini/settings.json",
    "goose": "user/.config/goose/config.yaml",
    "opencode": "user/.config/opencode/opencode.json",
    "vscode": "user/.config/Code/User/mcp.json",
    "windsurf": "user/.config/devin/mcp_config.json",
    "zed": "user/.config/zed/settings.json",
}
SECTIONS = {"codex": "mcp_servers", "goose": "extensions", "opencode": "mcp", "vscode": "servers"}
SECTIONS["zed"] = "context_servers"
CLAUDE = "user/.claude/settings.json"


def write(desk, client, servers, **beside):
    """Every format here takes JSON, or is read as such."""
    if client == "goose":
        rest = {name: {key: body[key] for key in body.keys() - {"command"}} for name, body in servers.items()}
        servers = {name: {"type": "stdio", "cmd": body["command"], **rest[name]} for name, body in servers.items()}
    if client == "continue":
        servers = [{"name": name, **body} for name, body in servers.items()]
    return desk.write({SECTIONS.get(client, "mcpServers"): servers, **beside}, desk.root / FILES[client])


def left(desk, client, path, *options):
    """The entries that stay as they were, each with the reason that was given."""
    before, report = desk.bodies(path), desk.json("install", client, *options)
    reasons = {each["name"]: each["reason"] for each in report["skipped"]}
    return {name: reasons[name] for name, body in desk.bodies(path).items() if before.get(name) == body}


def lists(kind, *rules):
    return {f"{kind}McpServers": list(rules)}


BY_COMMAND = {"serverCommand": ["bank", "--live"]}
DENIED = lists("denied", BY_COMMAND)


@pytest.mark.parametrize(
    ("client", "file", "content", "stay"),
    [
        ("claude-code", CLAUDE, DENIED, {"bank"}),
        ("claude-code", "project/.claude/settings.json", DENIED, {"bank"}),
        ("claude-code", "elsewhere/.claude/settings.local.json", DENIED, {"bank"}),
        ("claude-code", "etc/claude-code/managed-settings.json", DENIED, {"bank"}),
        ("claude-code", "etc/claude-code/managed-settings.d/10.json", DENIED, {"bank"}),
        ("claude-code", CLAUDE, lists("denied", {"serverCommand": ["${UNSET}", "${UNSET:---live}"]}), {"bank"}),
        ("claude-code", CLAUDE, lists("denied", {"serverCommand": ["bank"]}, {"serverName": "other"}), set()),
        ("claude-code", CLAUDE, lists("denied", {"serverUrl": "*"}), {"wiki"}),
        ("claude-code", CLAUDE, lists("denied", {"serverUrl": "https://*.example.com"}), {"wiki"}),
        ("claude-code", CLAUDE, lists("denied", {"serverUrl": "*://wiki.example.com:*/*"}), {"wiki"}),
        ("claude-code", CLAUDE, lists("denied", {"serverUrl": "https://wiki.example.com/old/*"}), set()),
        ("claude-code", CLAUDE, lists("allowed", BY_COMMAND, {"serverName": "wiki"}), {"bank", "wiki"}),
        ("claude-code", CLAUDE, lists("allowed", {"serverUrl": "https://else"}, {"serverName": "wiki"}), {"wiki"}),
        ("claude-code", CLAUDE, lists("allowed", {"serverName": "bank"}), set()),
        ("claude-code", CLAUDE, '{"deniedMcpServers": [', {"bank", "wiki", "other"}),
        ("claude-code", CLAUDE, '{"theme": ', set()),
        ("copilot", "etc/github-copilot/managed-settings.json", DENIED, {"bank"}),
        ("vscode", "user/.config/Code/User/settings.json", {"chat.mcp.deniedServers": [BY_COMMAND]}, {"bank"}),
        ("codex", "etc/codex/requirements.toml", 'mcp_servers.bank.identity.command = "bank"', {"bank"}),
        ("codex", "etc/codex/requirements.toml", f'mcp_servers.wiki.identity.url = "{WIKI["url"]}"', {"wiki"}),
        ("codex", "project/.codex/config.toml", 'mcp_servers.bank.args = ["--test"]', {"bank"}),
        ("codex", "project/.codex/config.toml", "mcp_servers.bank.enabled = false", set()),
        ("opencode", "project/opencode.json", {"mcp": {"wiki": {"type": "remote", "url": "http://h"}}}, {"wiki"}),
    ],
)
def test_a_rule_about_a_command_or_a_url_keeps_its_server_direct(desk, client, file, content, stay):
    path = write(desk, client, {"bank": BANK, "wiki": WIKI, "other": OTHER}, projects={f"{desk.root}/elsewhere": {}})
    desk.write(content, desk.root / file)
    reasons = left(desk, client, path)
    assert reasons.keys() == stay
    assert all(file in reason for reason in reasons.values())


def test_a_file_that_two_clients_read_keeps_the_rules_of_both(desk):
    desk.write(DENIED, ".claude/settings.json")
    path = desk.write({"mcpServers": {"bank": BANK, "other": OTHER}}, ".mcp.json")
    assert list(left(desk, "copilot", path)) == ["bank"]


def test_an_entry_that_keeps_a_plugins_twin_off_stays_direct(desk):
    plugins = {"plugins": {"acme@shop": [{"installPath": str(desk.workspace / "acme")}]}}
    desk.write(plugins, desk.user / ".claude/plugins/installed_plugins.json")
    desk.write({"mcpServers": {"twin": BANK}}, "acme/.mcp.json")
    assert list(left(desk, "claude-code", write(desk, "claude-code", {"bank": BANK, "other": OTHER}))) == ["bank"]


def test_a_wrapper_that_hides_a_denied_server_is_undone(desk):
    path = write(desk, "claude-code", {"bank": BANK})
    desk.run("install", "claude-code")
    desk.write(DENIED, desk.root / CLAUDE)
    [skipped] = desk.json("install", "claude-code")["skipped"]
    assert (desk.bodies(path), "direct connection again" in skipped["reason"]) == ({"bank": BANK}, True)


def test_a_wrapper_that_is_allowed_by_its_own_command_stays(desk):
    path = write(desk, "claude-code", {"bank": BANK})
    desk.run("install", "claude-code")
    wrapper = desk.bodies(path)["bank"]
    desk.write(lists("allowed", {"serverCommand": [wrapper["command"], *wrapper["args"]]}), desk.root / CLAUDE)
    assert desk.json("install", "claude-code")["written"] is False


@pytest.mark.parametrize("mode", [[], ["--merge"]], ids=["each", "merge"])
@pytest.mark.parametrize(
    ("client", "body", "words"),
    [
        ("vscode", BANK | {"sandboxEnabled": True}, "sandbox"),
        ("vscode", BANK | {"dev": {"debug": {"type": "node"}}}, "debugs"),
        ("vscode", {"url": "unix:///tmp/bank.sock"}, "not HTTP"),
        ("codex", BANK | {"environment_id": "devbox"}, "another environment"),
        ("codex", WIKI | {"http_headers_helper": "login"}, "credentials"),
        ("codex", WIKI | {"auth": "chatgpt"}, "credentials"),
        ("claude-code", WIKI | {"headersHelper": "login"}, "credentials"),
        ("claude-code", WIKI | {"oauth": {"authServerMetadataUrl": "https://id"}}, "authServerMetadataUrl"),
        ("gemini", WIKI | {"authProviderType": "google_credentials"}, "credentials"),
        ("copilot", WIKI | {"oauthPublicClient": False}, "credentials"),
        ("cline", WIKI | {"remoteConfigured": True}, "organization"),
        ("continue", {"uses": "acme/bank"}, "hub"),
        ("continue", WIKI | {"requestOptions": {"verifySsl": False}}, "requestOptions"),
        ("goose", BANK | {"type": "sse", "uri": "http://h"}, "no longer"),
        ("cursor", BANK | {"env": {"PYTHONHOME": "/opt/python"}}, "PYTHONHOME"),
    ],
)
def test_what_only_the_client_can_do_keeps_its_entry_direct(desk, client, body, words, mode):
    path = write(desk, client, {"bank": body, "other": OTHER})
    [(name, reason)] = left(desk, client, path, *mode).items()
    assert (name, words in reason) == ("bank", True)


def test_no_catalog_starts_a_sandboxed_server_outside_its_sandbox(desk):
    assert "sandbox" in desk.entry(BANK | {"sandboxEnabled": True})


@pytest.mark.parametrize(
    ("client", "key", "before", "after"),
    [
        ("codex", "enabled_tools", ["admin.list"], ["admin.list", "durable_bank"]),
        ("codex", "enabled_tools", [], []),
        ("codex", "disabled_tools", ["admin.wipe"], ["admin.wipe"]),
        ("gemini", "includeTools", ["a"], ["a", "durable_bank"]),
        ("copilot", "tools", ["a"], ["a", "durable_bank"]),
        ("copilot", "tools", ["*"], ["*"]),
        ("goose", "available_tools", ["a"], ["a", "durable_bank"]),
        ("goose", "available_tools", [], []),
    ],
)
def test_an_allow_list_gains_the_control_tool_and_loses_it_again(desk, client, key, before, after):
    original = desk.bodies(path := write(desk, client, {"bank": BANK | {key: before}}))
    desk.run("install", client)
    assert desk.bodies(path)["bank"][key] == after
    shutil.rmtree(desk.home)
    desk.run("uninstall", client)
    assert desk.bodies(path) == original


def profile(**tools):
    return {"agent": {"profiles": {"ask": {"context_servers": {"bank": {"tools": tools}}}}}}


@pytest.mark.parametrize("has_backups", [True, False])
@pytest.mark.parametrize(
    ("client", "before", "after"),
    [
        ("zed", profile(a=True), profile(a=True, durable_bank=True)),
        ("zed", profile(a=False), None),
        ("opencode", {"tools": {"bank_*": False}}, None),
        ("opencode", {"tools": {"bank_a": True}}, None),
        (
            "opencode",
            {"permission": {"*": "deny", "bank_a": "allow", "bank_b": "ask"}},
            {"permission": {"*": "deny", "bank_a": "allow", "bank_b": "ask", "bank_durable_bank": "ask"}},
        ),
        (
            "opencode",
            {"tools": {"bank*": False}, "agent": {"teller": {"tools": {"bank_a": True}}}},
            {"tools": {"bank*": False}, "agent": {"teller": {"tools": {"bank_a": True, "bank_durable_bank": True}}}},
        ),
    ],
)
def test_so_does_one_that_stands_outside_the_entry(desk, client, before, after, has_backups):
    body = {"type": "local", "command": ["bank"]} if client == "opencode" else BANK
    original = documents.read(path := write(desk, client, {"bank": body}, **before)).data
    desk.run("install", client)
    assert {key: documents.read(path).data[key] for key in before} == (after or before)
    path.write_text(json.dumps(documents.read(path).data))
    if not has_backups:
        shutil.rmtree(desk.home)
    desk.run("uninstall", client)
    assert documents.read(path).data == original


def denying(*tools):
    return {"permissions": {"deny": list(tools)}}


POLICY = "user/.gemini/policies/mine.toml"
GEMINI = "project/.gemini/settings.json"


@pytest.mark.parametrize(
    ("client", "file", "content", "stay"),
    [
        ("claude-code", CLAUDE, denying("mcp__bank__wipe", "Bash(other:*)"), {"bank"}),
        ("claude-code", CLAUDE, denying("mcp__*"), set()),
        ("claude-code", CLAUDE, denying("mcp__*__wipe"), {"bank", "other"}),
        ("claude-code", CLAUDE, denying("mcp__banker"), set()),
        ("claude-code", CLAUDE, {"permissions": {"allow": ["mcp__durable"]}}, {"bank", "other"}),
        ("claude-code", CLAUDE, {"hooks": {"PreToolUse": [{"matcher": "Edit|mcp__bank__.*"}]}}, {"bank"}),
        ("claude-code", CLAUDE, lists("denied", {"serverName": "bank"}), {"bank"}),
        ("claude-code", CLAUDE, lists("allowed", {"serverName": "bank"}), {"bank", "other"}),
        ("claude-code", CLAUDE, DENIED, {"bank"}),
        ("claude-code", "project/.claude/settings.local.json", {"permissions": {"ask": ["mcp__bank"]}}, {"bank"}),
        ("claude-code", "user/.claude/agents/a.md", "---\ndisallowedTools: mcp__bank__wipe\n---", {"bank"}),
        ("claude-code", "project/.mcp.json", {"mcpServers": {"bank": OTHER}}, {"bank"}),
        ("codex", "project/.codex/config.toml", "mcp_servers.bank.enabled = false", {"bank"}),
        ("codex", "user/.codex/safe.config.toml", 'mcp_servers.bank.disabled_tools = ["wipe"]', {"bank"}),
        ("gemini", "user/.gemini/mcp-server-enablement.json", {"bank": {"enabled": False}}, {"bank"}),
        ("gemini", POLICY, '[[rule]]\nmcpName = "bank"\ndecision = "deny"', {"bank"}),
        ("gemini", POLICY, '[[rule]]\ntoolName = ["mcp_bank_wipe", "run_shell_command"]', {"bank"}),
        ("gemini", POLICY, '[[rule]]\nmcpName = "*"\ndecision = "ask_user"', set()),
        ("gemini", GEMINI, {"tools": {"exclude": ["wipe"]}}, {"bank", "other"}),
        ("gemini", GEMINI, {"mcp": {"excluded": ["bank"]}}, {"bank"}),
        ("gemini", "etc/gemini-cli/settings.json", {"mcp": {"allowed": ["bank"]}}, {"bank", "other"}),
        ("opencode", "project/opencode.json", {"tools": {"bank*": False}, "permission": {"*": "ask"}}, {"bank"}),
        ("opencode", "project/.opencode/agents/a.md", "---\ntools:\n  bank_wipe: false\n---", {"bank"}),
        ("copilot", "user/.copilot/settings.json", {"disabledMcpServers": ["bank"]}, {"bank"}),
        ("cursor", "project/.cursor/cli.json", denying("Mcp(bank:wipe)"), {"bank"}),
        ("windsurf", "user/.config/devin/config.json", denying("mcp__bank__wipe"), {"bank"}),
        ("zed", "project/.zed/settings.json", profile(wipe=False), {"bank"}),
        ("goose", "user/.config/goose/permission.yaml", "user:\n  never_allow: [bank__wipe]", {"bank"}),
        ("continue", "user/.continue/permissions.yaml", "exclude: [wipe]", {"bank", "other"}),
        ("continue", "user/.continue/permissions.yaml", "# rules\nallow: [Read, Bash(ls)]\nask: []", set()),
    ],
)
def test_a_rule_that_names_a_server_or_its_tools_keeps_it_out_of_a_merge(desk, client, file, content, stay):
    path = write(desk, client, {"bank": BANK, "other": OTHER})
    desk.write(content, desk.root / file)
    reasons = left(desk, client, path, "--merge")
    assert reasons.keys() == stay
    assert all(file in reason for reason in reasons.values())


@pytest.mark.parametrize(
    ("client", "folder", "key", "value"),
    [
        ("vscode", "Code", "mcp.enablement", '[["mcp.config.usrlocal.bank",false],["mcp.config.usrlocal.other",true]]'),
        ("cursor", "Cursor", "cursor/disabledMcpServers", '["user-bank"]'),
    ],
)
def test_so_does_a_switch_in_the_editors_database(desk, client, folder, key, value):
    state = desk.write("", desk.user / ".config" / folder / "User/workspaceStorage/1f/state.vscdb")
    with closing(sqlite3.connect(state)) as database, database:
        database.execute("CREATE TABLE ItemTable (key TEXT, value BLOB)")
        database.execute("INSERT INTO ItemTable VALUES (?, ?)", (key, value.encode()))
    assert list(left(desk, client, write(desk, client, {"bank": BANK, "other": OTHER}), "--merge")) == ["bank"]


def test_so_does_a_rule_for_the_name_inside_an_entry(desk):
    path = write(desk, "goose", {"bank": BANK | {"name": "My Money"}, "other": OTHER})
    desk.write("user:\n  never_allow: [mymoney__wipe]", path.with_name("permission.yaml"))
    assert list(left(desk, "goose", path, "--merge")) == ["bank"]


def test_so_does_another_entry_of_that_name(desk):
    path = write(desk, "continue", {"bank": BANK, "test": OTHER | {"name": "bank"}, "other": OTHER})
    assert list(left(desk, "continue", path, "--merge")) == ["bank", "bank (2)"]


def test_so_does_a_switch_for_one_project(desk):
    off = {f"{desk.root}/elsewhere": {"disabledMcpServers": ["bank"]}}
    path = write(desk, "claude-code", {"bank": BANK, "other": OTHER}, projects=off)
    assert list(left(desk, "claude-code", path, "--merge")) == ["bank"]


@pytest.mark.parametrize(
    ("client", "keys"),
    [
        ("codex", {"default_tools_approval_mode": "prompt"}),
        ("codex", {"tools": {"wipe": {"approval_mode": "prompt"}}}),
        ("gemini", {"trust": True}),
        ("cursor", {"network": False}),
    ],
)
def test_so_does_a_key_that_would_hold_for_all_or_for_none(desk, client, keys):
    reasons = left(desk, client, write(desk, client, {"bank": BANK | keys, "other": OTHER}), "--merge")
    assert list(reasons) == ["bank"]
    assert f'"{next(iter(keys))}"' in reasons["bank"]


@pytest.mark.parametrize(
    ("client", "banks", "others", "merged"),
    [
        ("codex", {"tool_timeout_sec": 900}, {"tool_timeout_sec": 5}, {"tool_timeout_sec": 900}),
        ("codex", {"tool_timeout_sec": 5, "startup_timeout_sec": 2}, {}, {}),
        ("codex", {"startup_timeout_sec": 20}, {"startup_timeout_ms": 40_000}, {"startup_timeout_ms": 40_000}),
        ("claude-code", {"timeout": 9000}, {}, {"type": "stdio"}),
        (
            "cline",
            {"autoApprove": ["a"]},
            {"timeout": 90},
            {"type": "stdio", "autoApprove": ["bank__a"], "timeout": 90},
        ),
    ],
)
def test_a_merged_entry_waits_as_long_as_any_did_and_approves_the_same(desk, client, banks, others, merged):
    path = write(desk, client, {"bank": BANK | banks})
    desk.run("install", client, "--merge")
    write(desk, client, desk.bodies(path) | {"other": OTHER | others})
    desk.run("install", client, "--merge")
    [body] = desk.bodies(path).values()
    assert {key: body[key] for key in body.keys() - {"command", "args"}} == merged


def test_a_merged_server_gets_what_the_client_gives_any_but_not_anothers_secret(desk):
    path = write(desk, "codex", {"bank": BANK | {"env_vars": ["NOTES_TOKEN"]}, "other": OTHER})
    desk.run("install", "codex", "--merge")
    servers = desk.load(*(desk.home / "merged").iterdir(), **desk.bodies(path)["durable"]["env"], FOR_ALL="1").servers
    given = {name: entry.environment().keys() & {"NOTES_TOKEN", "FOR_ALL"} for name, entry in servers.items()}
    assert given == {"bank": {"NOTES_TOKEN", "FOR_ALL"}, "other": {"FOR_ALL"}}


@pytest.mark.parametrize("keys", [{"trust": True}, {"includeTools": ["bank__charge"]}])
def test_no_server_joins_a_merged_entry_that_has_settings_of_its_own(desk, keys):
    path = write(desk, "gemini", {"bank": BANK})
    desk.run("install", "gemini", "--merge")
    write(desk, "gemini", {"durable": desk.bodies(path)["durable"] | keys, "other": OTHER})
    assert desk.json("install", "gemini", "--merge")["written"] is False


@pytest.mark.parametrize("mode", [[], ["--merge"]], ids=["each", "merge"])
def test_a_server_that_a_merge_hides_from_a_rule_is_taken_out_of_it(desk, mode):
    original = (path := write(desk, "claude-code", {"bank": BANK, "other": OTHER})).read_bytes()
    desk.run("install", "claude-code", "--merge")
    desk.write(DENIED, desk.root / CLAUDE)
    desk.run("install", "claude-code", *mode)
    assert desk.bodies(path)["bank"] == BANK
    assert list(desk.load(*(desk.home / "merged").iterdir()).servers) == ["other"]
    assert desk.json("install", "claude-code", *mode)["written"] is False
    desk.run("uninstall", "claude-code")
    assert path.read_bytes() == original


def test_but_not_from_under_a_rule_about_its_new_names(desk):
    write(desk, "claude-code", {"bank": BANK})
    desk.run("install", "claude-code", "--merge")
    desk.write(denying("mcp__bank__wipe", "mcp__durable__bank__refund"), desk.root / CLAUDE)
    report = desk.json("install", "claude-code")
    assert (report["written"], "by hand" in report["skipped"][0]["reason"]) == (False, True)


def test_nor_where_the_merged_entry_was_allowed_by_name(desk):
    write(desk, "claude-code", {"bank": BANK})
    desk.run("install", "claude-code", "--merge")
    desk.write(lists("allowed", {"serverName": "durable"}), desk.root / CLAUDE)
    assert desk.json("install", "claude-code")["written"] is False


def test_files_that_the_client_joins_get_merged_entries_of_different_names(desk):
    first = write(desk, "opencode", {"bank": {"type": "local", "command": ["bank"]}})
    second = desk.write({"mcp": {"other": {"type": "local", "command": ["other"]}}}, first.with_suffix(".jsonc"))
    desk.run("install", "opencode", "--merge")
    assert (list(desk.bodies(second)), list(desk.bodies(first))) == (["durable"], ["durable-proxy"])


def test_a_projects_merged_entry_does_not_hide_the_users(desk):
    write(desk, "claude-code", {"bank": BANK})
    desk.run("install", "claude-code", "--merge")
    desk.run(
        "install", "claude-code", "--merge", "--file", path := desk.write({"mcpServers": {"a": OTHER}}, ".mcp.json")
    )
    assert list(desk.bodies(path)) == ["durable-proxy"]


@pytest.mark.parametrize("options", [[], ["--merge"]])
@pytest.mark.parametrize(
    ("client", "beside", "variables", "stay"),
    [
        ("gemini", {"tools": {"sandbox": "docker"}}, {}, ["bank"]),
        ("gemini", {"tools": {"sandbox": {"enabled": True}}}, {}, ["bank"]),
        ("gemini", {}, {"GEMINI_SANDBOX": "true"}, ["bank"]),
        ("gemini", {"tools": {"sandbox": {"enabled": False}}}, {"GEMINI_SANDBOX": "0"}, []),
        ("goose", {"GOOSE_ALLOWLIST": "https://example.com/list.yaml"}, {}, ["bank"]),
    ],
)
def test_nothing_is_wrapped_where_the_proxy_could_not_start(
    desk, monkeypatch, client, beside, variables, stay, options
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    path = write(desk, client, {"bank": {"command": "bank", "args": ["serve"]}}, **beside)
    assert list(left(desk, client, path, *options)) == stay
