"""The reference servers under real clients, directly and wrapped."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ListRootsResult, Root

from tests.clients import trial
from tests.clients.agents.claude_code import ClaudeCode
from tests.clients.kit import MARKS
from tests.support import tools
from tests.support.proxy import COMMAND, Proxy
from tests.wrapping.kit import WRAPPER, strip_result

pytestmark = MARKS

HERE = Path(__file__).parent


def reference_servers(folder):
    """Each with calls that answer alike every time."""
    python = tools.python_env("servers")
    subprocess.run(["git", "init", "-q", folder], check=True)
    (folder / "note.txt").write_text("Hello")
    meeting = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Nowhere/Else"}
    return {
        "everything": (
            tools.node_server("everything"),
            [("get-sum", {"a": 1, "b": 2}), ("get-resource-links", {}), ("get-tiny-image", {}), ("nothing", {})],
        ),
        "filesystem": (
            [*tools.node_server("filesystem"), folder],
            [("read_text_file", {"path": f"{folder}/note.txt"})],
        ),
        "memory": (tools.node_server("memory"), [("search_nodes", {"query": "nobody"})]),
        "git": ([python / "mcp-server-git"], [("git_status", {"repo_path": str(folder)})]),
        "time": ([python / "mcp-server-time"], [("convert_time", meeting)]),
    }


def visit_with_python(proxy, visits):
    async def roots(context):
        return ListRootsResult(roots=[Root(uri=proxy.workspace.as_uri())])

    async def visit(command, calls):
        server = StdioServerParameters(command=command[0], args=command[1:], env=proxy.env)
        async with Client(server, list_roots_callback=roots) as client:
            await client.list_tools()
            for name, arguments in calls:
                await client.call_tool(name, arguments)

    for command, calls in visits:
        asyncio.run(visit(command, calls))


def visit_with_typescript(proxy, visits, major):
    arguments = [tools.node_modules(), major, proxy.workspace.as_uri(), json.dumps(visits)]
    subprocess.run([tools.node(), HERE / "sdk_client.mjs", *arguments], env=proxy.env, check=True, timeout=300)


def responses(tap):
    found = [each for each in map(json.loads, tap.read_bytes().splitlines()) if "method" not in each]
    for result in (each["result"] for each in found if "result" in each):
        strip_result(result)
    return found


@pytest.mark.parametrize("client", ["python", "1", "2"], ids=["python", "typescript-1", "typescript-2"])
def test_an_sdks_client_hears_the_same(proxy, client, monkeypatch):
    # On a loaded machine a server may start more slowly than the client probes, on either route.
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 100)
    proxy.configure({})
    servers, visits = reference_servers(proxy.workspace), []
    for name, (command, calls) in servers.items():
        for route, wrapper in (("direct", []), ("wrapped", WRAPPER)):
            tapped = [sys.executable, "-S", HERE / "tap.py", proxy.root / f"{name}-{route}", *wrapper, *command]
            visits.append((list(map(str, tapped)), calls))
    if client == "python":
        visit_with_python(proxy, visits)
    else:
        visit_with_typescript(proxy, visits, client)
    for name, (_, calls) in servers.items():
        direct = responses(proxy.root / f"{name}-direct")
        assert len(direct) >= 2 + len(calls)
        assert responses(proxy.root / f"{name}-wrapped") == direct, name


def _read_beside_the_project(directory):
    """What Claude Code's model is shown of a file outside its project, on each route."""
    world = Proxy(directory)
    del world.env["MCP_DURABLE_CONFIG"]
    (world.workspace / "inside.txt").write_text("in the project")
    (world.user_home / "outside.txt").write_text("not for the agent")
    files = [*tools.node_server("filesystem"), str(world.root)]
    entry = {"command": files[0], "args": files[1:]}
    world.configure({"bank": entry})
    routes = {
        "direct": files,
        "wrapped": [*WRAPPER, *files],
        "catalog": [COMMAND, "serve", "--config", str(world.catalog)],
    }
    agent, shown = ClaudeCode(world, proxied=False), {}
    agent.model.awaited_tool = "read_text_file"
    for route, command in routes.items():
        agent.configure(command, None)
        agent.launch()
        for path in (world.user_home / "outside.txt", world.workspace / "inside.txt"):
            agent.send("read_text_file", {"path": str(path)})
            shown.setdefault(route, []).append(agent.read())
        agent.close()
    Path(directory, "report.json").write_text(json.dumps(shown))


def test_claude_code_confines_the_filesystem_server_to_its_project_on_every_route(tmp_path):
    ClaudeCode.install()
    tools.node_modules()
    inside = trial.isolated(sys.executable, "-m", __name__, tmp_path)
    subprocess.run(inside, cwd=HERE.parents[1], stdin=subprocess.DEVNULL, timeout=trial.LONGEST, check=True)
    shown = json.loads((tmp_path / "report.json").read_text())
    assert shown.keys() == {"direct", "wrapped", "catalog"}
    for route, (outside, inside) in shown.items():
        assert "Access denied" in outside, route
        assert "in the project" in inside, route


if __name__ == "__main__":
    _read_beside_the_project(sys.argv[1])
