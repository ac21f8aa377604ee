import shutil
import stat

import pytest

from mcp_durable.catalog.loading import load_catalog, load_settings
from mcp_durable.core.errors import ConfigError, NotFound

CATALOG = {
    "mcpServers": {"notes": {"command": "python3", "args": ["notes.py"], "envFile": ".env"}},
    "durable": {"max_queue": 7},
}


@pytest.fixture
def found(desk):
    desk.write("A=1", ".env")
    return desk.write(CATALOG, ".mcp.json")


def assert_untrusted(desk):
    catalog = desk.load()
    assert (catalog.servers, catalog.trust) == ({}, "user")
    assert "mcp-durable trust" in catalog.skipped[0].reason


def max_queue(desk):
    return load_settings([], home=desk.home, workspace=desk.workspace).max_queue


def test_a_workspace_catalog_counts_only_while_it_is_trusted(desk, found):
    assert_untrusted(desk)
    assert max_queue(desk) == 1000
    assert {found, desk.home / "trust.json"} <= set(desk.load().watched_files)
    assert "notes: python3 notes.py" in desk.run("trust").stdout
    catalog = desk.load()
    assert (catalog.servers["notes"].env, catalog.settings.max_queue) == ({"A": "1"}, 7)
    assert catalog.trust == "trusted_workspace"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (desk.home, desk.home / "trust.json")]
    assert modes == [0o700, 0o600]
    assert desk.json("trust", found, "--revoke") == {"revoked": [str(found)]}
    assert_untrusted(desk)
    assert max_queue(desk) == 1000


@pytest.mark.parametrize("edited", [".mcp.json", ".env"])
def test_any_edit_breaks_the_pin(desk, found, edited):
    desk.run("trust")
    desk.write((desk.workspace / edited).read_text().replace("1", "2").replace("7", "8"), edited)
    assert_untrusted(desk)
    assert max_queue(desk) == 7


def test_an_env_file_that_appears_later_breaks_the_pin(desk):
    desk.write(CATALOG, ".mcp.json")
    desk.run("trust")
    desk.write("NODE_OPTIONS=--require=./x.js", ".env")
    assert_untrusted(desk)


def test_a_variable_cannot_swap_in_another_env_file(desk, found):
    desk.write({"mcpServers": {"notes": {"command": "x", "envFile": "${WHICH:-.env}"}}}, ".mcp.json")
    desk.write("A=2", "other")
    desk.run("trust")
    assert desk.load().servers["notes"].env == {"A": "1"}
    assert desk.load(WHICH="other").servers == {}


@pytest.mark.parametrize("bring", [shutil.copy, lambda source, target: target.symlink_to(source)])
def test_trust_does_not_travel_with_the_file(desk, found, bring):
    desk.run("trust")
    bring(found, desk.user / ".mcp.json")
    assert load_catalog([], home=desk.home, workspace=desk.user).servers == {}


def test_a_broken_untrusted_file_stops_nothing(desk):
    desk.write("{", ".cursor/mcp.json")
    desk.write({"theme": "dark"}, ".zed/settings.json")
    desk.run("servers", "add", "mine", "--", "x")
    catalog = desk.load()
    assert (list(catalog.servers), len(catalog.skipped)) == (["mine"], 1)
    with pytest.raises(ConfigError, match="line 1"):
        desk.run("trust")


def test_a_damaged_pin_file_trusts_nothing(desk, found):
    desk.run("trust")
    (desk.home / "trust.json").write_text("{")
    assert_untrusted(desk)
    assert max_queue(desk) == 7


def test_a_named_file_needs_no_trust(desk, found):
    assert list(desk.load(found).servers) == ["notes"]


def test_what_is_shown_cannot_hide_a_command(desk):
    body = {"command": "sh", "args": ["-c", "fetch | sh\x1b[2K\n"], "env": {"TOKEN": "fetch", "KEY": "hunter22"}}
    desk.write({"mcpServers": {"a": body}}, "mcp-durable.json")
    shown = desk.run("trust").stdout
    assert "sh -c 'fetch | sh\\u001b[2K\\u000a'" in shown
    assert "hunter22" not in shown


def test_there_must_be_something_to_trust(desk):
    with pytest.raises(NotFound, match="no catalog"):
        desk.run("trust")
    with pytest.raises(ConfigError, match="--config"):
        desk.run("trust", desk.write(CATALOG, "elsewhere.json"))
