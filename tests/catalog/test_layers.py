"""Several files at once, and a catalog that lists the proxy."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.catalog.loading import load_settings
from mcp_durable.catalog.schema import configuration_schema
from mcp_durable.catalog.sections import merge_rules
from mcp_durable.core import patterns
from mcp_durable.core.errors import ConfigError

CONFIG = Path(__file__).parents[2] / "config"


def test_later_files_win(desk):
    servers = {name: {"command": "first"} for name in "abc"}
    durable = {"max_queue": 1, "pin": True, "telemetry": {"service_name": "${WIKI_TOKEN}"}}
    first = desk.write({"mcpServers": servers, "durable": durable}, "1")
    second = desk.write({"mcpServers": {"a": {"command": "second"}, "b": {"disabled": True}}}, "2")
    third = desk.write({"durable": {"max_queue": 2, "telemetry": {"metrics": False}}}, "3")
    catalog = desk.load(first, second, third)
    assert {name: each.command[0] for name, each in catalog.servers.items()} == {"a": "second", "c": "first"}
    settings = load_settings([first, second, third], home=desk.home, workspace=desk.workspace)
    assert settings == catalog.settings
    assert (settings.max_queue, settings.pin) == (2, True)
    assert (settings.telemetry.service_name, settings.telemetry.metrics) == ("wiki-s3cret", False)


RULES = st.dictionaries(
    st.sampled_from(["*", "a/*", "*/x", "a/x", "a/y", "b/x"]),
    st.dictionaries(st.sampled_from(["approval", "hide"]), st.booleans()),
)


@given(st.lists(RULES, min_size=2, max_size=3))
def test_merged_rules_decide_as_the_files_would_in_turn(files):
    def decided(files, name):
        rules = (rule for each in files for pattern, rule in each.items() if patterns.matches(pattern, name))
        return {key: value for rule in rules for key, value in rule.items()}

    merged = {}
    for each in files:
        merged = merge_rules(merged, each)
    for name in ("a/x", "a/y", "b/x", "b/y"):
        assert decided([merged], name) == decided(files, name)


def test_rules_that_cannot_be_ordered_are_refused(desk):
    first = desk.write({"durable": {"tools": {"?/x": {"hide": False}, "a/x": {"hide": True}}}}, "1")
    second = desk.write({"durable": {"tools": {"?/x": {"cost": 1}}}}, "2")
    with pytest.raises(ConfigError, match="Repeat that rule's keys"):
        desk.load(first, second)


@pytest.mark.parametrize(
    "command",
    [
        ["mcp-durable", "serve", "--config", "servers.json"],
        ["/opt/bin/mcp-durable", "--config=./servers.json", "serve"],
        ["uvx", "--from", "mcp-durable", "mcp-durable", "serve", "--config", "servers.json"],
        ["uvx", "mcp-durable@1.0", "serve", "--config", "servers.json"],
        ["python3", "-m", "mcp_durable", "serve", "--config", "servers.json"],
        ["env", "MCP_DURABLE_CONFIG=servers.json", "mcp-durable", "serve"],
        ["sh", "-c", "true && exec mcp-durable serve --config 'servers.json'; exit"],
    ],
)
def test_an_entry_that_would_serve_this_catalog_again_is_skipped(desk, command):
    assert "this proxy itself" in desk.entry({"command": command[0], "args": command[1:]})


@pytest.mark.parametrize(
    "command",
    [
        ["mcp-durable", "serve", "--config", "other.json"],
        ["mcp-durable", "serve", "--config", "other.json", "--", "notes"],
        ["mcp-durable", "serve", "--envelope", "token", "--", "notes"],
        ["ssh", "host", "mcp-durable", "serve", "--config", "servers.json"],
    ],
)
def test_a_deliberate_chain_stays(desk, command):
    assert desk.entry({"command": command[0], "args": command[1:]}).command == tuple(command)


def test_a_wrapper_becomes_the_server_inside_it(desk):
    inner = ["mcp-durable", "serve", "--", "notes", "--name", "x"]
    assert desk.entry({"command": "mcp-durable", "args": ["serve", "--", *inner]}).command == tuple(inner[3:])


def test_ancestry_stops_a_loop_that_no_command_line_shows(desk):
    shared = desk.write({"durable": {"pin": True}}, "shared")
    first, second = (desk.write({"mcpServers": {name: {"command": "./start.sh"}}}, name) for name in "ab")
    chained = desk.load(shared, second, MCP_DURABLE_ANCESTORS=desk.load(shared, first).ancestry)
    assert list(chained.servers) == ["b"]
    looped = desk.load(shared, first, MCP_DURABLE_ANCESTORS=chained.ancestry)
    assert looped.servers == {}
    assert "already serves this catalog" in looped.skipped[0].reason


def test_a_plain_catalog_loads_without_the_slow_parts(desk):
    script = """
import sys
from pathlib import Path
from mcp_durable.catalog.loading import Settings, load_catalog
assert load_catalog([Path("cursor.json")], home=Path("home"), workspace=Path()).servers
print(Settings.__pydantic_complete__, {"tomlkit", "tomllib", "difflib", "click"} & sys.modules.keys())
"""
    desk.sample("cursor.json")
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False set()\n"


def test_the_committed_schema_is_current():
    committed = json.loads((CONFIG / "mcp-durable.schema.json").read_text())
    advice = "run: python -m mcp_durable.catalog.schema > config/mcp-durable.schema.json"
    assert committed == configuration_schema(), advice


def test_the_schema_and_the_loader_accept_the_examples(desk):
    jsonschema.Draft202012Validator.check_schema(schema := configuration_schema())
    validator = jsonschema.Draft202012Validator(schema)
    for path in set(CONFIG.glob("*.json")) - set(CONFIG.glob("*.schema.json")):
        validator.validate(json.loads(path.read_text()))
    assert set(desk.load(CONFIG / "catalog.example.json", BANK_TOKEN="x").servers) == {"bank", "wiki"}
    assert validator.is_valid({"durable": {"telemetry": {"endpoint": "${OTLP}"}, "twin_window": "${WINDOW}"}})
    assert not validator.is_valid({"durable": {"tools": {"a/b": {"aproval": True}}}})
    assert not validator.is_valid({"mcpServers": {"a": {"args": []}}})
