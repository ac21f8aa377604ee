"""A remote entry that becomes a local one logs in as it did, and still finds its way through the network."""

import shutil

import pytest

from mcp_durable.catalog import forwarded
from mcp_durable.catalog.loading import wrap
from mcp_durable.core.errors import ConfigError

URL = "https://wiki.example.com/mcp"
CLIENT = {"client_id": "c", "client_secret": "hunter22"}
CAMEL = {"clientId": "c", "clientSecret": "hunter22"}


def file_of(client, body):
    if client == "goose":
        return {"extensions": {"wiki": {"type": "streamable_http", "uri": URL, **body}}}
    sections = {"codex": "mcp_servers", "opencode": "mcp", "vscode": "servers", "zed": "context_servers"}
    address = {"gemini": {"httpUrl": URL}, "cline": {"type": "streamableHttp", "url": URL}}.get(client, {"url": URL})
    return {sections.get(client, "mcpServers"): {"wiki": address | body}}


@pytest.mark.parametrize(
    ("client", "body", "oauth"),
    [
        (
            "claude-code",
            {"oauth": {"clientId": "c", "callbackPort": 8080, "scopes": "a b"}},
            {"client_id": "c", "callback_port": 8080, "scopes": ["a", "b"]},
        ),
        (
            "codex",
            {"oauth": CLIENT | {"callback_url": "http://localhost:1/x"}, "oauth_resource": "urn:w", "scopes": ["a"]},
            CLIENT | {"redirect_uri": "http://localhost:1/x", "resource": "urn:w", "scopes": ["a"]},
        ),
        (
            "cursor",
            {"auth": {"CLIENT_ID": "c", "CLIENT_SECRET": "${env:WIKI_TOKEN}"}},
            CLIENT | {"client_secret": "wiki-s3cret"},
        ),
        ("cline", {"oauthClient": CAMEL, "oauth": {"tokens": {"access_token": "its own"}}}, CLIENT),
        ("copilot", {"oauthClientId": "c", "oauthScopes": ["a"]}, {"client_id": "c", "scopes": ["a"]}),
        ("goose", {"client_id": "c", "scopes": ["a"]}, {"client_id": "c", "scopes": ["a"]}),
        ("gemini", {"oauth": CAMEL}, CLIENT | {"redirect_uri": "http://localhost/oauth/callback"}),
        ("gemini", {"oauth": {"enabled": False}}, None),
        ("opencode", {"oauth": False}, None),
        (
            "opencode",
            {"oauth": {"callbackPort": 9, "scope": "a"}},
            {"callback_port": 9, "scopes": ["a"], "redirect_uri": "http://127.0.0.1/mcp/oauth/callback"},
        ),
        (
            "inspector",
            {"oauth": {"clientMetadataUrl": "https://me/c.json"}},
            {"client_metadata_url": "https://me/c.json"},
        ),
        ("zed", {"oauth": CLIENT}, CLIENT),
    ],
)
def test_oauth_settings_go_through_the_wrapper_and_back(desk, client, body, oauth):
    names = {"gemini": ".gemini/settings.json", "cursor": ".cursor/mcp.json"}
    original = desk.bodies(path := desk.write(file_of(client, body), names.get(client, "servers.json")))
    assert desk.load(path).servers["wiki"].oauth == oauth
    report = desk.json("install", client, "--file", path)
    wrapper = desk.bodies(path)["wiki"]

    assert desk.load(path).servers["wiki"].oauth == oauth
    assert any("mcp-durable login wiki" in note for note in report["notes"]) == (oauth is not None)
    assert "hunter" not in str([wrapper.get("args"), wrapper.get("command")])
    assert wrapper.keys() & body.keys() == ({"oauth"} if client == "cline" else set())
    assert desk.json("install", client, "--file", path)["written"] is False
    shutil.rmtree(desk.home)
    desk.run("uninstall", client, "--file", path)
    assert desk.bodies(path) == original


def test_codexs_callback_for_all_entries_is_that_of_a_registered_client(desk):
    path = desk.write(file_of("codex", {"oauth": {"client_id": "c"}}) | {"mcp_oauth_callback_port": 4321})
    assert '"--oauth", "callback_port=4321"' in desk.json("install", "codex", "--file", path, "--dry-run")["diff"]


@pytest.mark.parametrize(
    ("option", "words"),
    [("client_secret=hunter22", "any user can list"), ("callback_port=65536", "1 to 65535"), ("port=1", "client_id")],
)
def test_a_bad_oauth_option_is_refused(desk, option, words):
    with pytest.raises(ConfigError, match=words) as raised:
        wrap([], home=desk.home, workspace=desk.workspace, name="a", url=URL, login=[option])
    assert "hunter" not in raised.value.message


@pytest.mark.parametrize(
    ("client", "key", "asked"),
    [
        ("codex", "env_vars", list(forwarded.NETWORK)),
        ("gemini", "env", {"HTTPS_PROXY": "${HTTPS_PROXY:-}", "SSL_CERT_FILE": "${SSL_CERT_FILE:-}"}),
        ("cline", "env", {"HTTPS_PROXY": "${env:HTTPS_PROXY}", "SSL_CERT_FILE": "${env:SSL_CERT_FILE}"}),
        ("inspector", "env", {"SSL_CERT_FILE": "/etc/ours.pem"}),
        ("claude-code", "env", None),
    ],
)
def test_a_client_that_passes_few_variables_is_asked_for_the_networks(desk, monkeypatch, client, key, asked):
    path = desk.write(file_of(client, {}))
    with monkeypatch.context() as shell:
        shell.setenv("HTTPS_PROXY", "http://me:hunter22@127.0.0.1:3128")
        shell.setenv("SSL_CERT_FILE", "/etc/ours.pem")
        desk.run("install", client, "--file", path)
    assert desk.json("install", client, "--file", path)["written"] is False
    assert desk.bodies(path)["wiki"].get(key) == asked
    assert desk.load(path).servers["wiki"].url == URL


def test_a_login_through_the_clients_file_has_the_shells_network(desk):
    desk.run("install", "claude-code", "--file", path := desk.write(file_of("claude-code", {})))
    entry = desk.load(path, HTTPS_PROXY="http://127.0.0.1:3128").servers["wiki"]
    assert entry.environ["HTTPS_PROXY"] == "http://127.0.0.1:3128"


def test_a_variable_that_the_client_did_not_have_counts_as_unset():
    environ = {"HTTPS_PROXY": "${env:HTTPS_PROXY}", "SSL_CERT_FILE": "", "NO_PROXY": "localhost", "OTHER": ""}
    forwarded.drop_unset(environ)
    assert environ == {"NO_PROXY": "localhost", "OTHER": ""}
