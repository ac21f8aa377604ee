import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from mcp_durable.core.errors import ConfigError, NotFound, Refusal
from tests.support.proxy import COMMAND

URL = "http://127.0.0.1:8811/mcp"
SERVER_JSON = {
    "name": "com.example/weather",
    "packages": [
        {"registryType": "mcpb", "identifier": "weather.mcpb"},
        {
            "registryType": "npm",
            "identifier": "@example/weather",
            "version": "1.2.0",
            "packageArguments": [
                {"type": "named", "name": "--units", "default": "metric"},
                {"type": "named", "name": "--proxy", "format": "string"},
                {"type": "positional", "value": "${WIKI_TOKEN}"},
            ],
            "environmentVariables": [{"name": "API_KEY", "isRequired": True}, {"name": "REGION"}],
        },
    ],
    "remotes": [{"type": "sse", "url": URL, "headers": [{"name": "Authorization", "value": "Bearer {api_key}"}]}],
}


def test_add_list_remove(desk):
    desk.run("servers", "add", "notes", "--env", "TOKEN=hunter22", "--", "notes", "--password", "abc", "--json")
    desk.run("servers", "add", "wiki", "--url", f"http://me:pw@host/?key={'k' * 9}", "--header", "A: ${WIKI_TOKEN}")
    assert desk.load().servers["notes"].command == ("notes", "--password", "abc", "--json")
    assert desk.load().servers["wiki"].headers == {"A": "wiki-s3cret"}
    assert "wiki-s3cret" not in (desk.home / "catalog.json").read_text()
    notes, wiki = desk.json("servers", "list")["servers"]
    assert (notes["command"], notes["env"]) == ("notes --password *** --json", ["TOKEN"])
    assert (wiki["url"], wiki["headers"]) == ("http://me:***@host/?key=***", ["A"])
    with pytest.raises(Refusal, match="--force"):
        desk.run("servers", "add", "notes", "--", "other")
    with pytest.raises(NotFound, match='Did you mean "notes"'):
        desk.run("servers", "remove", "note")
    desk.run("servers", "remove", "notes")
    assert list(desk.load().servers) == ["wiki"]


@pytest.mark.parametrize(
    "args",
    [["a"], ["a", "--url", "host"], ["a", "--url", URL, "--header", "A: 1\nB: 2"], ["", "x"], ["a", "--env", "=", "x"]],
)
def test_a_server_that_could_never_start_is_not_added(desk, args):
    with pytest.raises(ConfigError, match="not added"):
        desk.run("servers", "add", *args)
    assert not (desk.home / "catalog.json").exists()


def test_only_catalog_is_written_and_its_comments_stay(desk):
    text = '{\n\t"mcpServers": {\n\t\t"a": {"command": "x"} // mine\n\t}\n}\n'
    path = desk.write(text)
    desk.run("--config", path, "servers", "add", "b", "--", "y")
    assert path.read_text() == text
    desk.run("servers", "add", "b", "--catalog", path, "--", "y")
    assert '"x"}, // mine\n\t\t"b": {\n\t\t\t"command": "y"\n\t\t}' in path.read_text()
    desk.run("servers", "remove", "b", "--catalog", path)
    assert path.read_text() == text
    desk.run("servers", "add", "b", "--catalog", "new.toml", "--env", "A=1", "--", "y")
    assert desk.load(desk.workspace / "new.toml").servers["b"].env == {"A": "1"}


def test_commands_at_once_all_take_effect(proxy):
    proxy.configure({})
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: proxy.cli("servers", "add", name, "--", "x"), "abcd"))
    listed = proxy.cli("servers", "list", env={"MCP_DURABLE_CONFIG": None})["servers"]
    assert [each["name"] for each in listed] == list("abcd")


@pytest.mark.parametrize(
    "name",
    ["claude-code.user.json", "claude-desktop.json", "codex.toml", "gemini.jsonc", "opencode-v1.jsonc", "vscode.jsonc"],
)
def test_an_import_means_what_the_clients_file_meant(desk, name):
    def meaning(catalog):
        return {name: replace(entry, identity="") for name, entry in catalog.servers.items()}

    path = desk.sample(name)
    shown = desk.run("servers", "import", path, "--dry-run").stdout
    assert "python3 notes.py" in shown
    assert "example-notes-token" not in shown
    assert not desk.home.exists()
    desk.run("servers", "import", path)
    assert meaning(desk.load()) == meaning(desk.load(path))
    assert "s3cret" not in (desk.home / "catalog.json").read_text()
    assert desk.json("servers", "import", path)["saved"] is False


def test_a_registry_file_is_shown_then_saved(desk):
    shown = desk.run("servers", "import", path := desk.write(SERVER_JSON)).stdout
    assert (
        shown.index("npx -y @example/weather@1.2.0") < shown.index("needs the variable API_KEY") < shown.index("Saved")
    )
    entry = desk.load(API_KEY="k", REGION="eu").servers["weather"]
    assert entry.command == ("npx", "-y", "@example/weather@1.2.0", "--units", "metric", "${WIKI_TOKEN}")
    assert entry.env == {"API_KEY": "k", "REGION": "eu"}
    desk.run("servers", "import", path, "--remote", "--name", "far")
    far = desk.load(MCP_INPUT_FAR_API_KEY="k").servers["far"]
    assert (far.transport, far.headers) == ("sse", {"Authorization": "Bearer k"})


@pytest.mark.parametrize(
    ("package", "command"),
    [
        ({"registry_name": "pypi", "name": "weather", "version": "2"}, "uvx weather==2"),
        (
            {
                "registryType": "oci",
                "identifier": "example/w:2",
                "version": "2",
                "environmentVariables": [{"name": "A"}],
            },
            "docker run -i --rm -e A example/w:2",
        ),
        ({"registryType": "npm", "identifier": "--call=x"}, None),
        ({"registryType": "npm", "identifier": "w", "registryBaseUrl": "https://packages.example"}, None),
    ],
)
def test_registry_packages(desk, package, command):
    path = desk.write({"server": {"name": "x/weather", "packages": [package]}})
    if command:
        assert desk.json("servers", "import", path)["servers"][0]["does"][0] == command
    else:
        with pytest.raises(ConfigError, match="cannot be imported"):
            desk.run("servers", "import", path)


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("n", 1)])
def test_on_a_terminal_import_asks_first(proxy, answer, status):
    (path := proxy.root / "server.json").write_text(json.dumps(SERVER_JSON))
    keyboard, terminal = os.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [COMMAND, "servers", "import", path]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, env=proxy.env, timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert "npx -y @example/weather@1.2.0" in done.stdout
    assert (done.returncode, (proxy.home / "catalog.json").exists()) == (status, answer == "y")
