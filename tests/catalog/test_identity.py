"""Which server an entry is, where its calls go, and on whose authority."""

import json
import shutil

import pytest

from mcp_durable.catalog.loading import wrap

KEY = b"key"
URL = "https://wiki.example/mcp"
UUIDS = ("0b1c6a52-8f0e-4d6b-9a53-1d2f7c9e4b10", "7e4d2c19-3a6b-4f58-8c07-b5a9e1d3f642")
RANDOM = ("a1B2c3D4e5F6g7H8i9J0k1", "z9Y8x7W6v5U4t3S2r1Q0p9")


def changes(one, other):
    return {name for name in ("target", "credential") if getattr(one, name)(KEY) != getattr(other, name)(KEY)}


def wrapped(desk, environ, command=("bank",), workspace=None):
    place = {"home": desk.home, "workspace": workspace or desk.workspace}
    return wrap([], **place, name="it", command=command, environ=environ).servers["it"]


def relink(link):
    """As Kubernetes updates a ConfigMap: the link points at a new copy, and the old one goes."""
    old = link.resolve()
    new = shutil.copy(old, old.with_name(f"next-{old.name}"))
    link.unlink()
    link.symlink_to(new)
    old.unlink()


@pytest.mark.parametrize(
    ("name", "one", "other", "changed"),
    [
        ("DB", "staging", "production", "target"),
        ("PROJECT_KEY", "OPS", "WEB", "target"),
        ("DATABASE_ID", *UUIDS, "target"),
        ("BROWSERBASE_SESSION_ID", *UUIDS, "target"),
        ("BUCKET", *RANDOM, "target"),
        ("DOCKER_HOST", "unix:///a.sock", "unix:///b.sock", "target"),
        ("SKIP_AUTH", "true", "false", "target"),
        ("AUTH_SERVER", "http://auth:8080", "http://auth:9090", "target"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/staging.json", "/etc/production.json", "target"),
        ("DATABASE_URL", "postgres://me:pw@one/db", "postgres://me:pw@two/db", "target"),
        ("DATABASE_URL", "postgres://me:pw@one/db", "postgres://me:pw@one/other", "target"),
        ("DATABASE_URL", "postgres://me:one@one/db", "postgres://me:two@two/db", "target credential"),
        ("DB_SECRET", "postgres://me:pw@one/db", "postgres://me:pw@two/db", "target"),
        ("DSN", "host=one password=pw", "host=two password=pw", "target"),
        ("DSN", "Password=pw;Database=one", "Password=pw;Database=two", "target"),
        ("DATABASE_URL", "postgres://me:one@db/x", "postgres://me:t@o@db/x", "credential"),
        ("DATABASE_URL", "postgres://db/x?password=one&a=b", "postgres://db/x?password=two&a=b", "credential"),
        ("DSN", "Server=db;Pwd=one;", "Server=db;Pwd=two;", "credential"),
        ("HEADERS", '{"Authorization": "Bearer one"}', '{"Authorization": "Bearer two"}', "credential"),
        ("BANK_TOKEN", "a", "b", "credential"),
        ("PGPASSWORD", "one", "two", "credential"),
        ("AWS_ACCESS_KEY_ID", "one", "two", "credential"),
        ("STRIPE_KEY", *RANDOM, "credential"),
        ("GITHUB", *(f"ghp_{each}" for each in RANDOM), "credential"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-a/agent.1", "/tmp/ssh-b/agent.2", ""),
        ("MCP_TOOL_TIMEOUT", "2000", "60000", ""),
        ("PATH", "/bin", "/usr/bin:/bin", ""),
    ],
)
def test_a_variable_counts_alike_inherited_and_through_a_catalog(desk, name, one, other, changed):
    assert changes(*(wrapped(desk, {name: value}) for value in (one, other))) == set(changed.split())
    body = {"command": "bank", "env": {name: f"${{{name}}}"}}
    assert changes(*(desk.entry(body, **{name: value}) for value in (one, other))) == set(changed.split())


@pytest.mark.parametrize(
    ("body", "changed"),
    [
        ({"command": "${V}"}, "target"),
        ({"command": "x", "args": ["--db", "${V}"]}, "target"),
        ({"command": "x", "args": ["--token-file", "${V}"]}, "target"),
        ({"command": "x", "cwd": "${V}"}, "target"),
        ({"command": "x", "env": {"HOSTNAME": "${V}"}}, "target"),
        ({"command": "x", "inherit_env": True}, "target"),
        ({"command": "x"}, ""),
        ({"command": "x", "args": ["--api-key", "${V}"]}, "credential"),
        ({"command": "x", "args": ["--token=${V}"]}, "credential"),
        ({"command": "docker", "args": ["run", "-e", "BANK_TOKEN=${V}"]}, "credential"),
        ({"command": "sh", "args": ["-c", "bank --password ${V} --db x"]}, "credential"),
        ({"command": "mcp-remote", "args": ["--header", "Authorization:Bearer ${V}"]}, "credential"),
        ({"url": URL + "/${V}"}, "target"),
        ({"url": URL + "?project=${V}"}, "target"),
        ({"url": URL, "headers": {"X-Tenant": "${V}"}}, "target"),
        ({"url": URL + "?api_key=${V}"}, "credential"),
        ({"url": URL, "headers": {"Authorization": "Bearer ${V}"}}, "credential"),
        ({"url": URL, "oauth": {"client_secret": "${V}"}}, "credential"),
        ({"url": URL, "inherit_env": True}, ""),
    ],
)
def test_each_part_of_an_entry_is_target_or_credential(desk, body, changed):
    assert changes(desk.entry(body, V="staging"), desk.entry(body, V="production")) == set(changed.split())


def test_a_new_window_or_login_changes_nothing(desk):
    names = """PWD OLDPWD SHLVL _ TERM_SESSION_ID WINDOWID TMUX TMUX_PANE SSH_CONNECTION SSH_TTY XDG_SESSION_ID DISPLAY
        DBUS_SESSION_BUS_ADDRESS TMPDIR VSCODE_PID VSCODE_IPC_HOOK VSCODE_GIT_IPC_AUTH_TOKEN CURSOR_TRACE_ID AI_AGENT
        CLAUDE_CODE_SESSION_ID CLAUDE_CODE_MESSAGING_TOKEN CLAUDE_CODE_CHILD_NOTES_DIR INVOCATION_ID JOURNAL_STREAM
        npm_config_user_agent npm_lifecycle_script INIT_CWD UV_RUN_RECURSION_DEPTH HOSTNAME POD_IP PYTEST_CURRENT_TEST
        MCP_DURABLE_ENVELOPE MCP_DURABLE_HOME"""
    bare = wrapped(desk, {"DB": "staging"})
    assert [name for name in names.split() if changes(bare, wrapped(desk, {"DB": "staging", name: "7"}))] == []
    assert changes(bare, wrapped(desk, {"DB": "staging", "GITHUB_TOKEN": "new"})) == {"credential"}


def test_the_folder_counts_by_its_real_path(desk):
    (link := desk.root / "link").symlink_to(desk.workspace)
    assert changes(wrapped(desk, {}), wrapped(desk, {}, workspace=link)) == set()
    assert changes(wrapped(desk, {}), wrapped(desk, {}, workspace=desk.user)) == {"target"}


def test_a_wrapper_has_one_target_from_the_editor_and_through_its_file(desk):
    env = {"DB": "staging", "BANK_TOKEN": "s3cret", "PATH": "/opt/bin"}
    path = desk.write({"mcpServers": {"it": {"command": "bank", "env": env}}})
    desk.run("install", "cursor", "--file", path)
    through_file = desk.load(path).servers["it"]
    from_editor = {"HOME": str(desk.user), "USER": "me", "VSCODE_PID": "7", **env}
    assert through_file.environment() == {"HOME": str(desk.user), **env}
    assert through_file.identity == wrapped(desk, from_editor).identity
    assert changes(through_file, wrapped(desk, from_editor)) == set()
    assert changes(through_file, wrapped(desk, from_editor | {"REGION": "eu"})) == {"target"}


def test_digests_are_keyed_and_the_stored_one_never_changes(desk):
    entry = desk.entry({"command": "bank", "args": ["-v"], "env": {"TOKEN": "a"}})
    assert (entry.target(KEY), entry.credential(KEY)) != (entry.target(b"other"), entry.credential(b"other"))
    assert entry.format_2_digest(KEY) == "863dd03459393bdf7d78c1e3adff8d07"


def test_identity_outlives_edits_and_relinking(desk):
    first = desk.entry({"command": "x"})
    assert desk.entry({"url": URL}).identity == first.identity == first.resolved_identity
    (link := desk.root / "link.json").symlink_to(desk.workspace / "servers.json")
    linked = desk.load(link).servers["it"]
    assert linked.resolved_identity == first.identity != linked.identity
    relink(link)
    assert desk.load(link).servers["it"] == linked  # so a worker keeps its upstream


def test_trust_outlives_relinking(desk):
    (link := desk.workspace / ".mcp.json").symlink_to(desk.write({"mcpServers": {"it": {"command": "x"}}}))
    desk.run("trust")
    relink(link)
    assert list(desk.load().servers) == ["it"]


def test_a_merge_is_undone_after_relinking(desk):
    original = json.dumps({"mcpServers": {"a": {"command": "x"}, "b": {"command": "y"}}})
    (link := desk.root / "mcp.json").symlink_to(desk.write(original))
    for _ in range(2):
        desk.run("install", "cursor", "--file", link, "--merge")
        relink(link)
        desk.run("uninstall", "cursor", "--file", link)
        assert link.read_text() == original


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("B", "is not NAME=value"),
        ("B: c", "is not NAME=value"),
        ('B="open', "lacks its closing quote"),
        (r'B="C:\temp"', "backslash"),
        (r"B='\\host\share'", "backslash"),
    ],
)
def test_a_fault_in_an_env_file_names_its_line(desk, line, cause):
    desk.write(f"A=1\r\n\r\n{line}\r\n", ".env")
    reason = desk.entry({"command": "x", "envFile": ".env"})
    assert ".env, line 3" in reason
    assert cause in reason


def test_an_env_file_is_not_expanded(desk):
    desk.write('A=1\nB=${A}\nC="$A"\nD=C:\\temp\nE=\'C:\\temp\'\nF="C:\\\\temp"'.encode("utf-16"), ".env")
    expected = {"A": "1", "B": "${A}", "C": "$A", **dict.fromkeys("DEF", "C:\\temp")}
    assert desk.entry({"command": "x", "envFile": ".env"}).env == expected
