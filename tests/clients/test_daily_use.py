"""The tutorial, with the real Claude Code and the reference filesystem server, and no configuration."""

import json
import subprocess
import sys
from pathlib import Path

from tests.clients import trial
from tests.clients.agents.claude_code import ClaudeCode
from tests.clients.kit import MARKS
from tests.support import tools
from tests.support.proxy import Proxy, eventually

pytestmark = MARKS

BEFORE = {"a.txt": "one\r\n", "b.txt": "\ufefftwo", "c.txt": "three\n"}


def _play(directory):
    world = Proxy(directory)
    del world.env["MCP_DURABLE_CONFIG"]

    def files():
        return {path.name: path.read_bytes().decode() for path in world.workspace.glob("*.txt")}

    for name, text in BEFORE.items():
        (world.workspace / name).write_bytes(text.encode())
    agent = ClaudeCode(world, proxied=False)
    agent.model.awaited_tool = "write_file"
    agent.configure([*tools.node_server("filesystem"), str(world.workspace)], None)
    world.cli("install", "claude-code")
    agent.launch()
    for name in BEFORE:
        agent.send("write_file", {"path": str(world.workspace / name), "content": "TODO"})
        agent.read()
    world.cli("rules", "ask", "destructive")
    agent.send("move_file", {"source": str(world.workspace / "a.txt"), "destination": str(world.workspace / "z.txt")})
    report = {"told": agent.read(), "overwritten": files()}
    agent.close()
    eventually(lambda: not world.workspaces())

    held, *_ = world.calls("--since", "10m")
    world.cli("approve", held["id"][:20])
    world.wait_for_state(held["id"], "completed")
    report["moved"] = files()
    world.cli("compensate", "--since", "10m", "--yes")
    Path(directory, "report.json").write_text(json.dumps(report | {"restored": files()}))


def test_a_move_is_approved_and_everything_is_undone_with_the_agent_closed(tmp_path):
    ClaudeCode.install()
    tools.node_modules()
    inside = trial.isolated(sys.executable, "-m", __name__, tmp_path)
    subprocess.run(inside, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL, timeout=trial.LONGEST, check=True)
    report = json.loads((tmp_path / "report.json").read_text())

    assert "mcp-durable approve" in report["told"]
    assert report["overwritten"] == dict.fromkeys(BEFORE, "TODO")
    assert sorted(report["moved"]) == ["b.txt", "c.txt", "z.txt"]
    assert report["restored"] == BEFORE


if __name__ == "__main__":
    _play(sys.argv[1])
