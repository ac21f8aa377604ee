"""The worked rule files in config/, against the reference servers that they are written for."""

import json
import subprocess
from pathlib import Path

import pytest

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.core.errors import ConfigError
from tests.holds.kit import JOB, begin, collect, standing, stands, words
from tests.support import tools

CONFIG = Path(__file__).parents[2] / "config"


def use_rules(proxy, name, command, **env):
    proxy.configure({name: {"command": str(command[0]), "args": [*map(str, command[1:])], "env": env}})
    proxy.env["MCP_DURABLE_CONFIG"] += f":{CONFIG / f'rules.{name}.json'}"


def test_the_filesystem_rules(proxy):
    folder = proxy.workspace
    use_rules(proxy, "filesystem", [*tools.node_server("filesystem"), folder])
    client = proxy.connect()
    draft, hidden = folder / "draft.txt", folder / ".env"
    client.call("filesystem__write_file", {"path": str(draft), "content": "words"})
    assert "filesystem__read_file" not in [tool["name"] for tool in client.tools()]

    held = begin(client, "filesystem__write_file", path=str(hidden), content="A=1")
    assert (stands(client, held), hidden.exists()) == ("approval", False)
    proxy.cli("approve", held)
    assert (standing(collect(client, held)), hidden.read_text()) == ("completed", "A=1")


def test_the_git_rules(proxy):
    def git(*args):
        place = {"cwd": proxy.workspace, "env": proxy.env}
        return subprocess.run([tools.program("git"), *args], check=True, capture_output=True, text=True, **place).stdout

    git("init")
    git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Begin")
    (proxy.workspace / "a.txt").write_text("a")
    use_rules(proxy, "git", [tools.python_env("servers") / "mcp-server-git"])
    actions = iter(["decline", "accept"])
    person = {"elicitation/create": lambda params: {"action": next(actions)}}
    client, repository = (
        proxy.connect(capabilities={"elicitation": {}}, handlers=person),
        {"repo_path": str(proxy.workspace)},
    )

    client.call("git__git_add", {**repository, "files": ["a.txt"]}, timeout=60)
    assert "a.txt" in words(client.call("repo_status", repository))
    assert "error" in client.start("git__git_reset", repository).wait()
    for message in ("Declined", "Accepted"):
        client.call("git__git_commit", {**repository, "message": message})
    assert git("log", "--format=%s").split() == ["Accepted", "Begin"]


def test_the_memory_rules(proxy):
    graph = proxy.root / "graph.jsonl"
    use_rules(proxy, "memory", tools.node_server("memory"), MEMORY_FILE_PATH=str(graph))
    client = proxy.connect()
    client.call("memory__create_entities", {"entities": [{"name": "Ada", "entityType": "person", "observations": []}]})
    assert "Ada" in graph.read_text()
    assert stands(client, begin(client, "memory__delete_entities", entityNames=["Ada"])) == "approval"


@pytest.mark.parametrize(
    ("rule", "part"),
    [
        ({"approval": {"expires": "-1h"}}, "expires"),
        ({"approval": {"remind_every": 0}}, "remind_every"),
        ({"approval": {"when": {"path": "amount", "equals": 1}}}, "is not a path"),
        ({"approval": {"when": {"path": "$.arguments.amount"}}}, "needs a test"),
        ({"approval": {"when": {"path": "$.arguments.amount", "greater_than": "100"}}}, "greater_than"),
        ({"approval": {"when": {"path": "$.arguments.amount", "greater_than": "HUGE"}}}, "not a finite number"),
        ({"aproval": True}, "aproval"),
        ({"deadline": "HUGE"}, "not a finite number"),
        ({"cost": -1}, "cost"),
        ({"cost": "HUGE"}, "not a finite number"),
        ({"job": {**JOB, "every": -1}}, "every"),
        ({"job": {**JOB, "timeout": "inf"}}, "timeout"),
        ({"compensate": {"tool": "refund", "arguments": {"ref": "$.argument.ref"}}}, "is not a path"),
        ({"delegate": {"scope": ["*"], "max_calls": -1}}, "max_calls"),
    ],
)
def test_a_bad_rule_is_refused_at_load(tmp_path, rule, part):
    catalog = tmp_path / "catalog.json"
    catalog.write_text(json.dumps({"durable": {"tools": {"bank/charge": rule}}}).replace('"HUGE"', "1e999"))
    with pytest.raises(ConfigError, match=part):
        load_catalog([catalog], home=tmp_path, workspace=tmp_path)
