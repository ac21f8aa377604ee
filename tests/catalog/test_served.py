"""What `install` and `trust` set up, run for real."""

import json

import pytest

from tests.support.proxy import COMMAND

CHARGE = {"ref": "a", "amount": 5}
OWN_CATALOG = {"MCP_DURABLE_CONFIG": None}


@pytest.mark.parametrize(
    ("transport", "mode", "tool"),
    [("stdio", [], "charge"), ("http", [], "charge"), ("sse", [], "charge"), ("stdio", ["--merge"], "bank__charge")],
)
def test_an_installed_entry_reaches_its_server(proxy, transport, mode, tool):
    entry = proxy.bank(transport=transport) | ({} if transport == "stdio" else {"headers": {"X-Team": "docs"}})
    (path := proxy.root / "client.json").write_text(json.dumps({"mcpServers": {"bank": entry}}))
    proxy.cli("install", "inspector", "--file", path, *mode)
    [installed] = json.loads(path.read_text())["mcpServers"].values()
    assert (installed["command"], installed["args"][0]) == (COMMAND, "serve")
    env = OWN_CATALOG | {"MCP_DURABLE_HOME": None} | installed.get("env", {})
    proxy.connect(args=installed["args"][1:], env=env).call(tool, CHARGE)
    assert len(proxy.ledger.effects("charge")) == 1
    assert [(call["server"], call["state"]) for call in proxy.calls()] == [("bank", "completed")]


def test_a_workspace_catalog_starts_nothing_until_it_is_trusted(proxy):
    def tools():
        return {tool["name"] for tool in proxy.connect(env=OWN_CATALOG).listing("tools/list", "tools")}

    (proxy.workspace / ".mcp.json").write_text(json.dumps({"mcpServers": {"bank": proxy.bank()}}))
    assert "bank__charge" not in tools()
    assert not proxy.ledger.path.exists()
    proxy.cli("trust")
    assert "bank__charge" in tools()


def test_a_script_that_starts_the_proxy_again_does_not_recurse(proxy):
    (script := proxy.root / "start.sh").write_text(f"exec '{COMMAND}' serve --config '{proxy.catalog}'\n")
    proxy.configure({"bank": proxy.bank(), "again": {"command": "sh", "args": [str(script)]}})
    names = [tool["name"] for tool in proxy.connect().listing("tools/list", "tools")]
    assert [name for name in names if name.endswith("__charge")] == ["bank__charge"]
