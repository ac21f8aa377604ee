import codecs

import pytest

from mcp_durable.catalog.loading import load_catalog, wrap
from mcp_durable.core.errors import ConfigError

LITERAL, EXPANDED = ("example-notes-token", "example-wiki-token"), ("notes-s3cret", "wiki-s3cret")
TOKENS = {
    "claude-code.user.json": EXPANDED,
    "cline.json": EXPANDED,
    "codex.toml": (LITERAL[0], EXPANDED[1]),
    "continue.yaml": EXPANDED,
    "copilot.json": EXPANDED,
    "cursor.json": EXPANDED,
    "gemini.jsonc": EXPANDED,
    "goose.yaml": (LITERAL[0], EXPANDED[1]),
    "inspector.json": LITERAL,
    "opencode-v1.jsonc": EXPANDED,
    "zed.jsonc": LITERAL,
}
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be, no mark": lambda text: text.encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}
URL = "http://127.0.0.1:8811/mcp"


@pytest.mark.parametrize("saved_as", [None, "copy.txt"])
@pytest.mark.parametrize("name", TOKENS)
def test_a_sample_gives_its_servers_under_any_name(desk, name, saved_as):
    catalog = desk.load(desk.sample(name, saved_as))
    assert set(catalog.servers) == {"notes", "wiki"}
    notes, wiki = catalog.servers["notes"], catalog.servers["wiki"]
    assert (notes.command, notes.env["TOKEN"]) == (("python3", "notes.py"), TOKENS[name][0])
    assert (wiki.transport, wiki.url) == ("http", URL)
    assert wiki.headers["Authorization"] == f"Bearer {TOKENS[name][1]}"
    assert TOKENS[name][0] in notes.secrets
    assert TOKENS[name][1] in wiki.secrets
    assert wiki.offers("delete_page") == (name not in ("codex.toml", "copilot.json", "gemini.jsonc", "goose.yaml"))
    assert {(each.name, each.fault) for each in catalog.skipped} <= {("old", False), ("developer", False)}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["codex.toml", "continue.yaml", "goose.yaml", "vscode.jsonc", "zed.jsonc"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(desk, name, saved):
    clean = desk.load(path := desk.sample(name))
    path.write_bytes(SAVED[saved](path.read_text()))
    assert desk.load(path) == clean


def test_only_vs_code_can_resolve_an_input(desk):
    catalog = desk.load(desk.sample("vscode.jsonc", "other/.vscode/mcp.json"))
    assert catalog.servers["notes"].cwd == str(desk.workspace / "other")
    [skipped] = catalog.skipped
    assert (skipped.name, skipped.fault) == ("wiki", True)
    assert "${input:wiki-token}" in skipped.reason


def test_a_variable_in_the_entrys_own_env_is_left_for_the_child(desk):
    desktop = desk.load(desk.sample("claude-desktop.json"), WIKI_AUTH="ours").servers["wiki"]
    assert desktop.command[-1] == "Authorization:${WIKI_AUTH}"
    assert desk.entry({"command": "x", "args": ["${A}"], "env": {"A": "1"}}).command == ("x", "${A}")
    assert desk.entry({"command": "x", "args": ["${A}"], "env": {"A": "${A}"}}, A="2").command == ("x", "2")


def test_claude_codes_other_projects_are_not_served(desk):
    catalog = load_catalog([desk.sample("claude-code.user.json")], home=desk.home, workspace=desk.user)
    assert list(catalog.servers) == ["wiki"]
    assert not any(each.fault for each in catalog.skipped)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("cline_mcp_settings.json", {"mcpServers": {"a": {"url": URL}}}, {"transport": "sse"}),
        ("a", {"mcpServers": {"a": {"transport": {"type": "streamableHttp", "url": URL}}}}, {"url": URL}),
        ("a", {"mcpServers": {"a": {"serverUrl": URL, "disabledTools": ["t"]}}}, {"disabled_tools": {"t"}}),
        ("a", {"mcpServers": {"a": {"command": "x", "includeTools": []}}}, {"enabled_tools": set()}),
        ("a", {"mcpServers": {"a": {"command": "npx -y 'a b'"}}}, {"command": ("npx", "-y", "a b")}),
        ("a", {"mcpServers": {"a": {"command": "/My Apps/x"}}}, {"command": ("/My Apps/x",)}),
        ("a", {"mcpServers": {"a": {"command": "x", "env": {"P": 80}}}}, {"env": {"P": "80"}}),
        ("a", {"mcpServers": {"a": {"url": URL, "oauth": {"clientId": "c"}}}}, {"oauth": {"client_id": "c"}}),
        ("a", {"mcpServers": {"a": {"url": URL, "connectionTimeout": 500}}}, {"startup_timeout": 0.5}),
        ("a", {"mcpServers": {"a": {"command": "x", "trust_annotations": False}}}, {"trust_annotations": False}),
        ("a", {"ui": {}, "mcpServers": {"a": {"command": "x", "env": {"P": "a$bc"}}}}, {"env": {"P": "a$bc"}}),
        ("a", {"context_servers": {"a": {"command": {"path": "x", "args": ["${A}"]}}}}, {"command": ("x", "${A}")}),
        ("a", {"mcp": {"servers": {"a": {"type": "remote", "url": URL, "oauth": False}}}}, {"oauth": None}),
        ("a", {"mcp": {"servers": {"a": {"command": "${env:WIKI_TOKEN}"}}}}, {"command": ("wiki-s3cret",)}),
        ("a", {"a": {"command": "x"}}, {"command": ("x",)}),
        ("a", {"mcpServers": {"a": {"command": "x", "env": {"A": "$WIKI_TOKEN"}}}}, {"env": {"A": "wiki-s3cret"}}),
    ],
)
def test_traps(desk, name, content, expected):
    entry = desk.load(desk.write(content, name)).servers["a"]
    assert {key: getattr(entry, key) for key in expected} == expected


def test_variables_are_expanded_once(desk):
    args = ["${A}", "${B:-b}", "$${A}", "${1}", "${userHome}", "$A"]
    assert desk.entry({"command": "x", "args": args}, A="${B}").command[1:] == (
        "${B}",
        "b",
        "${A}",
        "${1}",
        str(desk.user),
        "$A",
    )


def test_an_env_file_is_read_and_watched(desk):
    path = desk.write("\ufeff# note\r\nexport A=\"x\\ny\" # why\r\nB=b#c\r\nC=file\r\nKEY='from the file'", ".env")
    entry = desk.entry({"command": "x", "envFile": ".env", "env": {"C": "entry"}})
    assert entry.env == {"A": "x\ny", "B": "b#c", "C": "entry", "KEY": "from the file"}
    assert (entry.secrets, entry.credential_origin) == (("from the file",), ("envFile:KEY",))
    assert path in desk.load(desk.workspace / "servers.json").watched_files


def test_secrets_are_told_from_harmless_values(desk):
    env = {"MODE": "production", "DB": "postgres://me:p%40ssword@db/x", "ROOT": "${ROOT}", "AUTHOR": "Somebody"}
    entry = desk.entry(
        {"command": "x", "args": ["--api-key", "k-123456", "--port", "8080"], "env": env}, ROOT="/srv/data"
    )
    assert set(entry.secrets) == {"k-123456", "p%40ssword", "p@ssword"}
    assert desk.entry({"url": f"{URL}?v=2&key=abcdef12"}).secrets == ("abcdef12",)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["npx", "-y", "@scope/server-git@1.2"], "server-git"),
        (["/usr/bin/python3", "tools/bank.py", "hunter22"], "bank"),
        (["env", "TOKEN=hunter22", "uvx", "notes==1.0"], "notes"),
        (["npx", "--token", "hunter22", "notes"], "npx"),
        (["sh", "-c", "notes hunter22"], "sh"),
        (["node", "/srv/notes/dist/index.js"], "notes"),
    ],
)
def test_a_wrapped_command_is_named_without_its_secrets(desk, command, name):
    catalog = wrap([], home=desk.home, workspace=desk.workspace, name=None, command=command)
    entry = catalog.servers[name]
    assert (entry.command, entry.inherit_env, catalog.wrapping) == (tuple(command), True, True)
    assert "hunter22" not in repr(catalog)


def test_wrapping_a_url_takes_only_settings_from_files(desk):
    config = desk.write({"mcpServers": {"other": {"command": "x"}}, "durable": {"max_queue": 3}})
    place = {"home": desk.home, "workspace": desk.workspace, "name": None}
    catalog = wrap([config], **place, url="https://mcp.wiki.example/x", headers=["X-Key: ${WIKI_TOKEN}"])
    assert list(catalog.servers) == ["wiki"]
    assert (catalog.servers["wiki"].headers, catalog.settings.max_queue) == ({"X-Key": "wiki-s3cret"}, 3)
    for wrong in ({"url": "wiki"}, {"url": URL, "headers": ["hunter22"]}, {"url": URL, "command": ["x"]}, {}):
        with pytest.raises(ConfigError, match="cannot be wrapped") as caught:
            wrap([], **place, **wrong)
        assert "hunter22" not in caught.value.message
