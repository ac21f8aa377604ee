import codecs
import json
import os
import re
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.catalog.clients import DIALECTS
from mcp_durable.catalog.clients.setup import UserFolders
from mcp_durable.catalog.formats import documents, jsonc, rewriting
from mcp_durable.catalog.loading import wrap
from mcp_durable.core.errors import ConfigError

SAMPLES = {
    "claude-code": "claude-code.user.json",
    "claude-desktop": "claude-desktop.json",
    "cline": "cline.json",
    "codex": "codex.toml",
    "continue": "continue.yaml",
    "copilot": "copilot.json",
    "cursor": "cursor.json",
    "gemini": "gemini.jsonc",
    "goose": "goose.yaml",
    "inspector": "inspector.json",
    "opencode": "opencode-v1.jsonc",
    "vscode": "vscode.jsonc",
    "windsurf": "cursor.json",
    "zed": "zed.jsonc",
}
LIMITS = {
    **dict.fromkeys(("cline", "codex", "continue", "copilot", "gemini", "goose", "inspector", "opencode"), "600s"),
    "zed": "120s",
}
URL = "http://127.0.0.1:8811/mcp"
each_client = pytest.mark.parametrize("client", SAMPLES)
each_mode = pytest.mark.parametrize("mode", [[], ["--merge"]], ids=["each", "merge"])


def comments(text):
    """In YAML a URL has no quotes, and is no comment for that."""
    return jsonc.comments(text.replace("://", ":"))


def reach(catalog):
    fields = ("transport", "command", "env", "url", "headers", "disabled_tools")
    return {name: [getattr(entry, field) for field in fields] for name, entry in catalog.servers.items()}


@each_mode
@each_client
def test_install_then_uninstall_gives_back_every_byte(desk, client, mode):
    path = desk.sample(SAMPLES[client])
    original = path.read_bytes()
    report = desk.json("install", client, "--file", path, *mode)
    installed = path.read_bytes()
    assert "notes" in report["wrapped"]
    assert Path(report["backup"]).read_bytes() == original != installed
    for comment in comments(original.decode()):
        assert comment in installed.decode()
    assert desk.json("install", client, "--config", path, *mode)["written"] is False
    assert path.read_bytes() == installed
    desk.run("uninstall", client, "--file", path)
    assert path.read_bytes() == original
    assert desk.json("uninstall", client, "--file", path)["written"] is False


@pytest.mark.parametrize(
    ("timeout", "written"), [(1500, "1.5s"), (10**30, "31536000s"), (0, None), (-5, None), (True, None), ("60", None)]
)
def test_installing_again_brings_the_client_timeout_up_to_date(desk, timeout, written):
    server = {"command": "notes", "args": ["--client-timeout", "its own"]}
    path = desk.write({"mcpServers": {"notes": {**server, "timeout": 60_000}}})
    desk.run("install", "gemini", "--file", path)
    desk.write({"mcpServers": {"notes": {**desk.bodies(path)["notes"], "timeout": timeout}}})

    assert desk.json("install", "gemini", "--file", path)["wrapped"] == ["notes"]
    limit = ["--client-timeout", written] if written else []
    wrapper = ["serve", *limit, "--home", str(desk.home), "--name", "notes", "--"]
    assert desk.bodies(path)["notes"]["args"] == [*wrapper, "notes", *server["args"]]
    desk.run("uninstall", "gemini", "--file", path)
    assert desk.bodies(path)["notes"] == {**server, "timeout": timeout}


@pytest.mark.parametrize(
    ("client", "content", "written"),
    [
        ("claude-code", {"mcpServers": {"notes": {"command": "notes", "timeout": 4000}}}, ["4s"]),
        ("claude-code", {"mcpServers": {"notes": {"command": "notes", "timeout": 500}}}, []),
        ("zed", {"context_servers": {"notes": {"command": "notes", "timeout": 3600}}}, ["600s"]),
        ("opencode", {"experimental": {"mcp_timeout": 9000}, "mcp": {"notes": {"command": ["notes"]}}}, ["9s"]),
        ("cursor", {"mcpServers": {"notes": {"command": "notes", "timeout": 4000}}}, []),
    ],
)
def test_the_client_timeout_is_the_one_that_the_client_would_use(desk, client, content, written):
    desk.run("install", client, "--file", path := desk.write(content))
    assert re.findall(r'"--client-timeout",\s*"(\w+)"', path.read_text()) == written


@each_client
def test_an_installed_file_still_means_the_same_servers(desk, client):
    before = reach(desk.load(path := desk.sample(SAMPLES[client])))
    desk.run("install", client, "--file", path)
    assert reach(desk.load(path)) == before
    body = desk.bodies(path)["notes"]
    program, *args = body["command"] if client == "opencode" else [body[DIALECTS[client].command_key], *body["args"]]
    assert os.path.isabs(program)
    assert os.access(program, os.X_OK)
    limit = ["--client-timeout", LIMITS[client]] if client in LIMITS else []
    assert args == ["serve", *limit, "--home", str(desk.home), "--name", "notes", "--", "python3", "notes.py"]


@each_client
def test_a_merged_catalog_means_the_same_servers(desk, client):
    before = reach(desk.load(path := desk.sample(SAMPLES[client])))
    desk.run("install", client, "--file", path, "--merge")
    assert "notes" not in desk.bodies(path)
    merged = desk.load(desk.home / "catalog.json", *(desk.home / "merged").iterdir(), MCP_DURABLE_FOLDER="/")
    assert reach(merged) == before


def test_a_merged_entry_asks_the_client_for_the_variables(desk):
    desk.run("install", "vscode", "--file", path := desk.sample("vscode.jsonc"), "--merge")
    env = {"MCP_DURABLE_FOLDER": "${workspaceFolder}", "NOTES_TOKEN": "${env:NOTES_TOKEN}"}
    assert desk.bodies(path)["durable"]["env"] == env


@each_mode
@each_client
def test_uninstall_keeps_later_edits(desk, client, mode):
    def edited(text):
        if client in ("continue", "goose"):
            return f"theme: new\n{text}"
        return f'theme = "new"\n{text}' if client == "codex" else text.replace("{\n", '{\n  "mine": 1,\n', 1)

    original = (path := desk.sample(SAMPLES[client])).read_text()
    desk.run("install", client, "--file", path, *mode)
    path.write_text(edited(path.read_text()))
    desk.run("uninstall", client, "--file", path)
    assert path.read_text() == edited(original)


@each_mode
def test_uninstall_after_the_client_rewrote_its_file(desk, mode):
    expected = json.loads((path := desk.sample("cline.json")).read_text())
    desk.run("install", "cline", "--file", path, *mode)
    data = json.loads(path.read_text())
    for each in (data, expected):
        each["mcpServers"]["old"]["disabled"] = False
        each["mcpServers"]["new"] = {"command": "x", "args": []}
    path.write_text(json.dumps(data, indent=4, sort_keys=True))
    desk.run("install", "cline", "--file", path, *mode)
    desk.run("uninstall", "cline", "--file", path)
    assert json.loads(path.read_text()) == expected


def test_an_edit_inside_a_wrapper_is_kept(desk):
    desk.run("install", "cursor", "--file", path := desk.sample("cursor.json"))
    path.write_text(path.read_text().replace("notes.py", "new.py").replace("8811", "9"))
    desk.run("uninstall", "cursor", "--file", path)
    assert desk.bodies(path)["notes"]["args"] == ["new.py"]
    assert desk.bodies(path)["wiki"] == {
        "url": URL.replace("8811", "9"),
        "headers": {"Authorization": "Bearer ${env:WIKI_TOKEN}"},
    }


@each_client
def test_uninstall_needs_no_backup(desk, client):
    before = reach(desk.load(path := desk.sample(SAMPLES[client])))
    desk.run("install", client, "--file", path)
    shutil.rmtree(desk.home)
    desk.run("uninstall", client, "--file", path)
    assert '"serve"' not in path.read_text()
    assert reach(desk.load(path)) == before


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")])
@pytest.mark.parametrize("client", ["codex", "goose", "zed"])
def test_the_file_keeps_its_encoding_line_endings_mode_and_link(desk, client, mark, encoding):
    real = desk.sample(SAMPLES[client])
    real.write_bytes(original := mark + real.read_text().replace("\n", "\r\n").encode(encoding))
    real.chmod(0o640)
    (link := desk.root / "link").symlink_to(real)
    desk.run("install", client, "--file", link)
    assert (link.is_symlink(), stat.S_IMODE(real.stat().st_mode)) == (True, 0o640)
    assert real.read_bytes().startswith(mark)
    text = real.read_bytes()[len(mark) :].decode(encoding)
    assert '"serve"' in text
    assert set(re.findall(r"\r*\n", text)) == {"\r\n"}
    desk.run("uninstall", client, "--file", link)
    assert real.read_bytes() == original


def test_secrets_stay_out_of_the_arguments_and_the_diff(desk):
    body = {"type": "sse", "url": f"{URL}?key=hunter22", "headers": {"X-Team": "hunter33"}}
    original = (path := desk.write({"mcpServers": {"a": body}})).read_bytes()
    diff = desk.run("install", "claude-code", "--file", path, "--dry-run").stdout
    assert '+      "type": "stdio"' in diff
    assert "hunter" not in diff
    assert (path.read_bytes(), desk.home.exists()) == (original, False)
    desk.run("install", "claude-code", "--file", path)
    args, env = desk.bodies(path)["a"]["args"], desk.bodies(path)["a"]["env"]
    assert not re.search(r"hunter|\$", " ".join(args))
    given = {"url": args[args.index("--url") + 1], "headers": [args[args.index("--header") + 1]]}
    entry = wrap([], home=desk.home, workspace=desk.workspace, name="a", environ=env, **given).servers["a"]
    assert (entry.url, entry.headers, args[-1]) == (body["url"], body["headers"], "--sse")
    assert entry.identity == desk.load(path).servers["a"].identity


def test_what_the_editor_holds_is_skipped_and_reported(desk):
    servers = {
        "input": {"url": URL, "headers": {"A": "${input:a}"}},
        "login": {"url": URL, "oauth": {"clientId": "c", "clientSecret": "${input:b}"}},
        "extension": {"settings": {}},
    }
    report = desk.json("install", "vscode", "--file", desk.write({"servers": servers}))
    assert ([each["name"] for each in report["skipped"]], report["written"]) == (list(servers), False)


@pytest.mark.parametrize(
    ("client", "content"),
    [
        ("zed", '{"context_servers":{"a":{"command":{"path":"x","args":[],"env":null}}}}'),
        ("cline", '{"mcpServers":{"a":{"transport":{"type":"sse","url":"http://h"},"autoApprove":["t"]}}}'),
        ("cline", '{"mcpServers":{"a":{"url":"http://h"}}}'),
        ("cursor", '{"mcpServers":{"a":{"command":"npx -y x" // why\n}}}'),
        ("cursor", '{"mcpServers":{"a":{"command":"x","args":[\n// one\n"1", /* two */ 2,\n]}}}'),
        ("opencode", '{"mcp":{"servers":{"a":{"type":"remote","url":"http://h/{env:WIKI_TOKEN}"}}}}'),
        ("continue", "mcpServers: [{name: a, url: 'http://h', apiKey: k, type: sse}] # why"),
        ("continue", "x: &x\n  command: x\n  args: &y [on, 'no']\nmcpServers:\n- <<: *x\n  name: a\ny: *y\n"),
        ("continue", "mcpServers:\n-\tname: a\n  command: sh\n  args:\n  - -c\n  - |+\n    x\n\n"),
        ("goose", "extensions:\n  a:\n    type: stdio\n    cmd: x\n    args:\n    envs: {A: no}"),
        ("goose", "extensions:\n  a: {type: streamable_http, uri: 'http://h/$A/$B', envs: {A: x}}\n"),
        ("codex", 'mcp_servers.a = { command = "x", env_vars = [{ name = "NOTES_TOKEN", source = "local" }] }'),
        ("codex", 'mcp_servers = { a = { url = "http://h", http_headers = { A = "1" } } }'),
        ("codex", "mcp_servers.a.command = 'x'\nmcp_servers.a.args = [\n  '1', # one\n]\n"),
        ("codex", '[mcp_servers.a]\nurl = "http://h"\n[b]\n[mcp_servers.a.env_http_headers]\nA = "WIKI_TOKEN"\n'),
    ],
)
def test_other_layouts(desk, client, content):
    path = desk.write(content, "cline_mcp_settings.json" if client == "cline" else "file")
    before = reach(desk.load(path))
    assert desk.json("install", client, "--file", path)["wrapped"] == ["a"]
    assert reach(desk.load(path)) == before != {}
    assert all(comment in path.read_text() for comment in comments(content))
    desk.run("uninstall", client, "--file", path)
    assert path.read_text() == content


def test_a_second_install_mends_a_command_that_has_moved(desk):
    body = {"command": "/gone/mcp-durable", "args": ["serve", "--name", "a", "--", "x"]}
    desk.run("install", "cursor", "--file", path := desk.write({"mcpServers": {"a": body}}))
    assert os.path.exists(desk.bodies(path)["a"]["command"])
    assert desk.bodies(path)["a"]["args"] == ["serve", "--home", str(desk.home), *body["args"][1:]]


@each_client
def test_each_client_has_a_default_file(desk, client):
    with pytest.raises(ConfigError, match="--file"):
        desk.run("install", client)
    path = DIALECTS[client].user_file(UserFolders("linux", desk.user, {}))
    desk.sample(SAMPLES[client], path)
    assert desk.json("install", client)["file"] == str(path)


def test_default_files_follow_the_platform():
    def found(platform, **environ):
        return DIALECTS["claude-desktop"].user_file(UserFolders(platform, Path("/u"), environ))

    assert found("darwin") == Path("/u/Library/Application Support/Claude/claude_desktop_config.json")
    assert found("win32", APPDATA="/roaming").parent == Path("/roaming/Claude")
    assert found("linux", XDG_CONFIG_HOME="/xdg").parent == Path("/xdg/Claude")


KEYS = st.sampled_from(["a", "b", "c//", '"'])
OBJECTS = st.dictionaries(
    KEYS,
    st.recursive(
        st.sampled_from(["x", "/*", ",}"]), lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v), max_leaves=6
    ),
)


@given(OBJECTS, OBJECTS, st.randoms(use_true_random=False))
def test_any_json_edit_gives_the_new_data_and_keeps_every_comment(old, new, random):
    lines = json.dumps(old, indent=1).splitlines()
    ends = (random.choice(["", "\n", f" // {at}.\n", f"/* {at}. */"]) for at in range(len(lines)))
    text = "".join(line + end for line, end in zip(lines, ends, strict=True))
    result = rewriting.rewritten(documents.parse(Path("file"), text.encode()), new)
    assert result.data == new
    assert sorted(jsonc.comments(result.text)) == sorted(jsonc.comments(text))


def test_a_codex_header_that_looks_like_a_variable_stays_text_without_a_backup(desk):
    original = {"url": "https://wiki.example/mcp", "http_headers": {"Authorization": "Bearer ${TOKEN}"}}
    path = desk.write({"mcp_servers": {"wiki": original}})
    desk.run("install", "codex", "--file", path)
    shutil.rmtree(desk.home / "backups")
    desk.run("uninstall", "codex", "--file", path)
    assert json.loads(path.read_text())["mcp_servers"]["wiki"] == original
