"""Unmodified clients, through the proxy, to unmodified servers."""

import asyncio
import json
import os
import subprocess

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

from tests.support import tools
from tests.support.proxy import COMMAND

pytestmark = pytest.mark.timeout(400)


def git(proxy, *arguments):
    command = ["git", "-c", "user.name=Tests", "-c", "user.email=tests@example.invalid", *arguments]
    return subprocess.run(command, cwd=proxy.workspace, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def reference(proxy):
    """The reference git, filesystem and everything servers in one catalog, over a new repository."""
    git(proxy, "init")
    git(proxy, "commit", "--allow-empty", "-m", "Begin")
    commands = {
        "git": [tools.python_env("servers") / "mcp-server-git"],
        "files": [*tools.node_server("filesystem"), proxy.workspace],
        "everything": tools.node_server("everything"),
    }
    proxy.configure(
        {name: {"command": str(first), "args": [*map(str, rest)]} for name, (first, *rest) in commands.items()}
    )
    here = {"repo_path": str(proxy.workspace)}
    return [
        ("files__write_file", {"path": str(proxy.workspace / "note.txt"), "content": "Hello"}),
        ("git__git_add", {**here, "files": ["note.txt"]}),
        ("git__git_commit", {**here, "message": "Add a note"}),
    ]


def assert_committed(proxy):
    assert git(proxy, "log", "--format=%s").splitlines() == ["Add a note", "Begin"]
    (commit,) = proxy.calls("--search", "git_commit")
    assert (commit["server"], commit["state"], commit["effect"]) == ("git", "completed", "applied")


@pytest.mark.parametrize("way", ["stdio", "stdio-legacy", "http", "sse"])
def test_the_python_client_makes_a_real_commit(proxy, reference, way):
    if way.startswith("stdio"):
        server = StdioServerParameters(command=COMMAND, args=["serve"], env=proxy.env, cwd=proxy.workspace)
    else:
        http = proxy.serve_http()
        server = http.url if way == "http" else sse_client(f"{http.base}/sse")

    async def decline(context, params):
        return ElicitResult(action="decline")

    async def work():
        mode = "auto" if way in ("stdio", "http") else "legacy"
        async with Client(server, mode=mode, elicitation_callback=decline) as client:
            for name, arguments in reference:
                assert not (await client.call_tool(name, arguments)).is_error
            assert "declined" in str(await client.call_tool("everything__trigger-elicitation-request", {}))
            assert {tool.name.partition("_")[0] for tool in (await client.list_tools()).tools} >= {
                "git",
                "files",
                "everything",
            }
            assert (await client.read_resource((await client.list_resources()).resources[0].uri)).contents
            assert (await client.get_prompt("everything__simple-prompt")).messages

    asyncio.run(work())
    assert_committed(proxy)


def test_the_inspector_makes_a_real_commit(proxy, reference):
    (proxy.workspace / "note.txt").write_text("Hello")
    git(proxy, "add", "note.txt")
    entry = {"command": COMMAND, "args": ["serve"], "env": proxy.env, "cwd": str(proxy.workspace)}
    (config := proxy.root / "inspector.json").write_text(json.dumps({"mcpServers": {"durable": entry}}))
    name, arguments = reference[-1]
    command = [*tools.node_server("inspector"), "--cli", "--config", config, "--server", "durable"]
    command += [
        "--method",
        "tools/call",
        "--tool-name",
        name,
        "--tool-arg",
        *(f"{key}={each}" for key, each in arguments.items()),
    ]
    env = {
        **proxy.env,
        "PATH": f"{tools.node().parent}{os.pathsep}{proxy.env['PATH']}",
        "MCP_INSPECTOR_SECRET_STORE": "memory",
    }
    done = subprocess.run(command, env=env, cwd=proxy.workspace, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["_meta"]["mcp-durable/call"]["effect"] == "applied"
    assert_committed(proxy)
