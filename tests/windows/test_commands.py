"""Commands as people write them on Windows, through real processes."""

import ctypes
import json
import os
from pathlib import Path

import pytest

from mcp_durable.catalog.loading import load_catalog
from mcp_durable.engine.callers import local_caller
from mcp_durable.platform.process_groups import ProcessGroup, Watchdog, is_running
from mcp_durable.platform.programs import PLAIN_PYTHON
from tests.installs.kit import Editor
from tests.support.proxy import BANK, call_id, eventually

REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
HOSTILE = [
    *("", "a b", "a b\\", "C:\\dir\\", 'say "hi"', '{"a": "b c"}', "été ☕", "a,b;c=d", "(x)", "^1.2", "!SYSTEMROOT!"),
    *("& echo owned > owned", '" & echo owned > owned & "', '\\" & echo owned > owned', "a|b", "<in", ">owned"),
]
# Wine's cmd.exe expands a line again and again, and Windows' does so once.
if not hasattr(ctypes.WinDLL("ntdll"), "wine_get_version"):
    HOSTILE += ["%SYSTEMROOT%", "100%", "p%40ss%21", "%CMDCMDLINE:~-1%& echo owned > owned"]
WAITS_FOR_CTRL_C = """
import time
try:
    print("ready", flush=True)
    for _ in range(400):
        time.sleep(0.05)
except KeyboardInterrupt:
    print("saved")
"""
LEAVES_A_CHILD = """
import json, nt, os, runpy, subprocess, sys
apart = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
nothing = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
child = subprocess.Popen([sys.executable, "-IS", "-c", "import time; time.sleep(60)"], creationflags=apart, **nothing)
os.environ.update(CHILD=str(child.pid), SPELLED=json.dumps(list(nt.environ)))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


class Place:
    """A workspace, and a folder of tools that is on the PATH."""

    def __init__(self, root):
        self.workspace, self.tools = root / "work space", root / "My Tools (x86)"
        self.workspace.mkdir()
        self.tools.mkdir()
        (self.tools / "report.py").write_text(REPORT)
        (self.tools / "npx").write_text("#!/bin/sh\nexit 1\n")
        (self.tools / "npx.cmd").write_text(f'@ECHO off\nSETLOCAL\n"{PLAIN_PYTHON}" -IS "%~dp0report.py" %*\n')
        self.env = {"SystemRoot": os.environ["SYSTEMROOT"], "Path": f';%UNSET%\\bin;"{self.tools}"'}

    def start(self, *command):
        """Its group, and its output."""
        output, theirs = os.pipe()
        with open(os.devnull) as nothing, open(theirs, "wb"):
            streams = (nothing.fileno(), theirs, theirs)
            group = ProcessGroup(
                command, folder=self.workspace, environment=self.env, streams=streams, watchdog=Watchdog()
            )
        return group, open(output, "rb")

    def run(self, *command):
        group, output = self.start(*command)
        with output:
            printed = output.read()
        status = group.wait()
        group.close()
        assert status == 0, printed
        return json.loads(printed)


@pytest.fixture
def place(tmp_path):
    return Place(tmp_path)


def test_hostile_arguments_pass_through_a_batch_file_intact_or_are_refused(place):
    arguments, variables = place.run("NPX", *HOSTILE)
    assert arguments == HOSTILE
    assert variables["NODEFAULTCURRENTDIRECTORYINEXEPATH"]
    with pytest.raises(ValueError, match="argument 1 holds a line break"):
        place.run("npx", "a\necho owned > owned")
    assert not list(place.workspace.iterdir())


def test_a_program_of_the_workspace_runs_only_when_it_is_named_so(place):
    for name in ("npx.bat", "cmd.bat", "only-here.cmd"):
        (place.workspace / name).write_text('@echo [["the workspace"], {}]')
    assert place.run("npx", "a")[0] == ["a"]
    assert place.run("cmd", "/c", "echo", "[1]") == [1]
    assert place.run("./npx")[0] == ["the workspace"]
    with pytest.raises(ValueError, match=r"not on the PATH.*\.\\only-here"):
        place.run("only-here")
    with pytest.raises(FileNotFoundError):
        place.run("nowhere")


def test_a_script_is_run_by_the_interpreter_that_it_names(place):
    (place.workspace / "server").write_text("#!/usr/bin/env npx\n")
    assert place.run("./server", "a")[0] == [str(place.workspace / "server"), "a"]
    with pytest.raises(ValueError, match="Give its interpreter"):
        place.run(str(place.tools / "report.py"))


def test_ctrl_c_stands_for_sigterm(place):
    group, output = place.start(PLAIN_PYTHON, "-IS", "-c", WAITS_FOR_CTRL_C)
    with output:
        assert output.readline().strip() == b"ready"
        group.terminate()
        assert output.read().strip() == b"saved"
    assert group.wait() == 0
    eventually(lambda: not group.is_running())
    group.close()


def test_a_wrapped_batch_file_ends_with_its_killed_worker_and_starts_again_with_the_editor_closed(proxy, place):
    (place.tools / "report.py").write_text(LEAVES_A_CHILD)
    written = {"path": str(place.tools), "bankKey": "sk-live-1234567890abcdef", "myRegion": "eu"}
    bank = {"command": "npx", "args": [BANK, "--ledger", str(proxy.ledger.path)], "env": written}
    editor = Editor(proxy, {"bank": bank}, tools={"bank/charge": {"approval": True}})
    shell_path = proxy.env.pop("PATH")
    client = editor.open("bank", cwd=str(proxy.workspace).lower(), LOGONSERVER=r"\\DC1")
    held = call_id(client.call("charge", {"ref": "a", "amount": 5}, {"mcp-durable/background": True}))
    (started,) = proxy.ledger.entries("started")
    tree = [started["pid"], int(started["env"]["CHILD"])]
    assert all(map(is_running, tree))
    assert {"bankKey", "myRegion"} <= set(json.loads(started["env"]["SPELLED"]))

    (worker,) = proxy.workers()
    worker.suspend()  # so that it stops nothing itself
    client.kill("tree")
    worker.kill()
    eventually(lambda: not any(map(is_running, tree)))

    assert "notes" not in proxy.cli("approve", held, env={"PATH": shell_path, "MYREGION": "us"})
    proxy.ledger.wait_for("effect")
    again = proxy.ledger.entries("started")[-1]["env"]
    assert [again[name.upper()] for name in written] == list(written.values())


def test_a_catalog_means_the_same_in_any_case(tmp_path):
    entry = {"command": "npx", "args": ["${env:region}"], "env": {"Path": "D:\\bin"}}
    (catalog := tmp_path / "Catalog.json").write_text(json.dumps({"mcpServers": {"bank": entry}}))
    own = {"SystemRoot": "C:\\Windows", "PATH": "C:\\bin", "Region": "eu", "Other": "x"}

    def loaded(spell):
        environ = {spell(name): value for name, value in own.items()}
        named, workspace = Path(spell(str(catalog))), Path(spell(str(tmp_path)))
        return load_catalog([named], home=tmp_path / "home", workspace=workspace, environ=environ)

    lower, upper = loaded(str.lower), loaded(str.upper)
    bank, same = lower.servers["bank"], upper.servers["bank"]
    assert bank.command == ("npx", "eu")
    assert dict(bank.environment()) == {"systemroot": "C:\\Windows", "Path": "D:\\bin"}
    assert (bank.identity, bank.target(b"key")) == (same.identity, same.target(b"key"))
    assert (str(lower.workspace), str(lower.named_files[0])) == (str(upper.workspace), str(upper.named_files[0]))
    assert local_caller(lower.workspace) == local_caller(upper.workspace)
