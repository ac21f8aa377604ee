"""Servers built on the official SDKs."""

import sys
from pathlib import Path

import pytest

from mcp_durable.upstream.contract import ClientIdentity
from tests.support import tools
from tests.upstream.kit import LEGACY, MODERN, Ear, call, outcome, until

pytestmark = pytest.mark.anyio

SDK_SERVER = [sys.executable, Path(__file__).with_name("sdk_server.py")]


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
async def test_the_python_sdk(world, transport, tmp_path):
    if transport == "stdio":
        entry = world.entry(*SDK_SERVER)
    else:
        entry = world.entry(transport="http", url=world.proxy.start_upstream(SDK_SERVER, transport))
    for client in (LEGACY, MODERN):
        upstream, ear, meta = await world.ready(entry, client), Ear(), {"progressToken": "t"}
        assert upstream.peer.modern is (client.modern and transport != "sse")
        assert [tool["name"] for tool in (await upstream.list_all("tools"))["tools"]] == ["add", "hang"]
        answer = await outcome(call(upstream, "add", {"a": 1, "b": 2}, meta=meta, listener=ear))
        assert answer["result"]["structuredContent"] == {"result": 3}
        assert "error" in await upstream.ask("no/such/method", {})
        marker = tmp_path / client.revision
        hanging = call(upstream, "hang", {"marker": str(marker)}, meta=meta, listener=ear)
        await until(lambda heard=ear.heard: len(heard("progress")) == 2)
        hanging.cancel("enough")
        hanging.close()
        await until(marker.exists)


@pytest.mark.parametrize("sdk", ["python", "typescript"])
async def test_a_killed_server_is_known_to_have_stopped(world, sdk, tmp_path):
    if sdk == "python":
        command, tool, arguments = SDK_SERVER, "hang", {"marker": str(tmp_path / "marker")}
    else:
        command, tool = tools.node_server("everything"), "trigger-long-running-operation"
        arguments = {"duration": 600, "steps": 6000}
    upstream, ear = await world.ready(world.entry(*command)), Ear()
    working = call(upstream, tool, arguments, meta={"progressToken": "t"}, listener=ear)
    await until(lambda: ear.heard("progress"))
    world.proxy.kill_all()
    assert (await outcome(working)).stopped


async def test_the_typescript_reference_server(world):
    client = ClientIdentity(MODERN.revision, {"sampling": {}, "roots": {}})
    world.ear.reply = {"roots": []}
    upstream = await world.ready(world.entry(*tools.node_server("everything")), client)
    await until(lambda: world.ear.questions)
    assert "trigger-sampling-request" in {tool["name"] for tool in (await upstream.list_all("tools"))["tools"]}
    ear = Ear({"role": "assistant", "model": "m", "content": {"type": "text", "text": "forty-two"}})
    assert "forty-two" in str(await outcome(call(upstream, "trigger-sampling-request", {"prompt": "?"}, listener=ear)))
    uri = (await upstream.list_all("resources"))["resources"][0]["uri"]
    assert await upstream.subscribe(uri) == {"result": {}}
