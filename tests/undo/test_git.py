"""The git pack, against the reference server, with no configuration."""

import subprocess

import pytest

from mcp_durable.catalog import packs
from tests.support import tools
from tests.support.proxy import call_id, call_meta, eventually
from tests.undo.kit import entry, outcomes, rows


class Repository:
    def __init__(self, proxy):
        self.proxy, self.path = proxy, proxy.workspace
        self.git("init", "-b", "main")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.write("a b.txt", "1\n")
        self.git("add", ".")
        self.git("commit", "-m", "Save")
        proxy.configure({"vcs": entry([tools.python_env("servers") / "mcp-server-git"])})

    def git(self, *args):
        command, place = [tools.program("git"), *args], {"cwd": self.path, "env": self.proxy.env}
        return subprocess.run(command, check=True, capture_output=True, text=True, **place).stdout

    def write(self, name, text):
        (self.path / name).write_text(text)

    def start(self, client, tool, **arguments):
        return client.start(f"vcs__git_{tool}", {"repo_path": str(self.path), **arguments})


def test_what_can_be_undone_is_and_a_lost_commit_is_found(proxy):
    repo = Repository(proxy)
    client = proxy.connect()

    def call(tool, **arguments):
        result = repo.start(client, tool, **arguments).result(60)
        assert not result.get("isError"), result
        return call_id(result)

    def undo(status=0):
        return proxy.cli("compensate", envelope, status=status)

    repo.write("a b.txt", "2\n")
    repo.write("new.txt", "new\n")
    branch, checkout = call("create_branch", branch_name="topic"), call("checkout", branch_name="topic")
    add, reset, add_new = call("add", files=["a b.txt"]), call("reset"), call("add", files=["new.txt"])
    envelope = proxy.show(branch)["envelope_id"]
    report = undo()
    assert outcomes(report, [add_new, reset, add, checkout, branch]) == ["undone"] * 4 + ["no_undo"]
    assert repo.git("status", "--short", "--branch") == '## main\n M "a b.txt"\n?? new.txt\n'

    first, second, reset = call("add", files=["new.txt"]), call("add", files=["a b.txt"]), call("reset")
    call("add", files=["."])
    commit = call("commit", message="Save")
    report = undo(status=1)
    assert outcomes(report, [commit, reset, second, first]) == ["no_undo"] * 3 + ["changed"]
    for id, words in ((commit, "git revert"), (reset, "a file was new"), (second, "already staged")):
        assert words in rows(report)[id]["detail"]

    repo.write("a b.txt", "3\n")
    repo.git("add", ".")
    proxy.kill_all()
    repo.start(proxy.connect(env={"MCP_DURABLE_CRASH_AT": "before_outcome"}), "commit", message="Save")
    eventually(lambda: not proxy.processes(), 60)
    retried = call_meta(repo.start(proxy.connect(), "commit", message="Save").result(60))
    assert (retried["effect"], retried["replayed"]) == ("applied", True)
    assert repo.git("log", "--format=%s").split() == ["Save"] * 3


@pytest.mark.parametrize(
    ("newer", "applied"), [(["Save"], True), (["Other", "Save"], True), (["Other"], None), (["Save it"], None)]
)
def test_an_earlier_commit_with_the_same_message_does_not_pass_for_a_lost_one(newer, applied):
    def state(*messages):
        commits = [f"Commit: {n:040x}\nAuthor: A\nDate: D\nMessage: {each}\n" for n, each in enumerate(messages)]
        return {"branch": "main", "log": "Commit history:\n" + "\n".join(reversed(commits))}

    found = packs.recipe("git", "git_commit").applied({"message": "Save"}, state("Save"), state("Save", *newer))
    assert found is applied
