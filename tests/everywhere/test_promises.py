"""The main promises, in tests that every system can run. CI runs them on Linux, and on Windows' Python under Wine."""

import asyncio
import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.support.client import StdioClient
from tests.support.proxy import COMMAND, call_id, call_meta, eventually

KEY = "mcp-durable/idempotency-key"


def _slow_charge(proxy):
    gate = proxy.gate()
    return {"ref": "été ☕", "amount": 5, "gate": gate.path}, gate


@pytest.mark.parametrize(("route", "charges"), [("direct", 2), ("wrapped", 1)])
def test_the_python_sdk_times_out_and_retries(proxy, route, charges):
    proxy.configure({})
    charge, gate = _slow_charge(proxy)
    wrapper = [COMMAND, "serve", "--name", "bank", "--"] if route == "wrapped" else []
    command, *arguments = [*wrapper, *proxy.bank_command()]

    async def agent():
        server = StdioServerParameters(command=command, args=arguments, env=proxy.env, cwd=proxy.workspace)
        async with Client(server) as client:
            await client.call_tool("balance", {})
            with pytest.raises(MCPError, match="timed out"):
                await client.call_tool("charge", charge, read_timeout_seconds=2)
            await asyncio.to_thread(proxy.ledger.wait_for, "effect")
            gate.open()
            return await client.call_tool("charge", charge)

    assert asyncio.run(agent()).structured_content == {"ref": "été ☕", "charged": 5}
    assert len(proxy.ledger.effects("charge")) == charges


def test_a_write_outlives_an_editor_that_kills_its_servers(proxy):
    proxy.configure()
    charge, gate = _slow_charge(proxy)
    editor = proxy.connect()
    editor.start("bank__charge", charge)
    proxy.ledger.wait_for("effect")
    editor.kill("tree")
    gate.open()

    again = proxy.connect().call("bank__charge", charge)
    assert (again["structuredContent"]["charged"], call_meta(again)["replayed"]) == (5, True)
    assert len(proxy.ledger.effects("charge")) == 1


def test_a_killed_worker_takes_its_server_along_and_its_write_is_not_sent_again(proxy):
    proxy.configure()
    charge, _ = _slow_charge(proxy)
    editor = proxy.connect()
    first = editor.start("bank__charge", charge)
    (effect,) = proxy.ledger.wait_for("effect")
    (worker,) = proxy.workers()
    worker.kill()

    assert call_meta(first.result())["state"] == "unknown"
    assert call_meta(editor.call("bank__charge", charge))["state"] == "unknown"
    eventually(lambda: effect["pid"] not in [each.pid for each in proxy.processes()])
    assert len(proxy.ledger.effects("charge")) == 1


def test_a_cancel_reaches_that_call_alone(proxy):
    proxy.configure()
    charge, gate = _slow_charge(proxy)
    editor = proxy.connect()
    stopped, other = (editor.start("bank__charge", charge | {"ref": ref, "effect_at": "end"}) for ref in "ab")
    proxy.ledger.wait_for("received", count=2)
    stopped.cancel("AbortError: This operation was aborted")
    proxy.ledger.wait_for("cancelled", arguments={"ref": "a"})
    gate.open()

    assert other.result()["structuredContent"]["ref"] == "b"
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects("charge")] == ["b"]


def test_twelve_racing_calls_with_one_key_charge_once(proxy):
    proxy.configure()
    editors = [proxy.connect(own_worker=own) for own in (False, False, True)]

    def charge(number):
        return editors[number % 3].call("bank__charge", {"ref": "a", "amount": 5, "sleep": 0.2}, {KEY: "one"})

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(charge, range(12)))
    assert [each["structuredContent"]["charged"] for each in results] == [5] * 12
    assert len({call_id(each) for each in results}) == 1
    assert len(proxy.ledger.effects("charge")) == 1


def test_install_an_approval_with_the_editor_closed_and_uninstall(proxy):
    del proxy.env["MCP_DURABLE_CONFIG"]
    (file := proxy.user_home / ".cursor" / "mcp.json").parent.mkdir()
    original = json.dumps({"mcpServers": {"bank": proxy.bank()}}, indent=2).replace("\n", "\r\n").encode()
    file.write_bytes(original)
    assert proxy.cli("install", "cursor")["wrapped"] == ["bank"]
    (proxy.home / "catalog.json").write_text(json.dumps({"durable": {"tools": {"bank/charge": {"approval": True}}}}))

    def editor():
        entry = json.loads(file.read_bytes())["mcpServers"]["bank"]
        return contextlib.closing(StdioClient([entry["command"], *entry["args"]], env=proxy.env, cwd=proxy.workspace))

    with editor() as client:
        held = call_id(client.call("charge", {"ref": "a", "amount": 5}, {"mcp-durable/background": True}))
    eventually(lambda: not proxy.processes())
    assert not proxy.ledger.effects("charge")
    assert "notes" not in proxy.cli("approve", held)
    proxy.ledger.wait_for("effect")

    assert proxy.cli("uninstall", "cursor")["restored"] == ["bank"]
    assert file.read_bytes() == original
    with editor() as client:
        assert "_meta" not in client.call("charge", {"ref": "b", "amount": 5})
    assert [each["arguments"]["ref"] for each in proxy.ledger.effects("charge")] == ["a", "b"]


def test_python_dash_m_is_the_command(proxy):
    proxy.configure()
    text = 'é "☕" & %PATH%'
    arguments = json.dumps({"result": {"content": [{"type": "text", "text": text}]}}, ensure_ascii=False)
    command = [sys.executable, "-m", "mcp_durable", "call", "bank__reply", arguments]
    done = subprocess.run(command, env=proxy.env, cwd=proxy.workspace, stdin=subprocess.PIPE, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == f"{text}\n".encode()
