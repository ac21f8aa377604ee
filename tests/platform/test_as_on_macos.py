"""What macOS does, by taking its paths on Linux: it has no /proc, and its desktop gives programs a short PATH."""

import os
import subprocess
import sys

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.platform import programs
from mcp_durable.platform.posix import process_groups, processes


def test_with_no_proc_a_server_never_counts_as_stopped(tmp_path, monkeypatch):
    def has_stopped(worker):
        record = processes.ServerRecord(processes.ServerRecords(tmp_path, worker), "bank")
        command = [sys.executable, "-IS", "-c", "print(flush=True); input()"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as server:
            server.stdout.readline()
            record.activate(command, server.pid, [server.stdin.fileno()])
            server.kill()
        os.close(*record.descriptors)
        return record.has_stopped(), processes.servers_stopped(tmp_path, worker)

    assert has_stopped("linux") == (True, True)
    monkeypatch.setattr(process_groups, "PROC", tmp_path / "no-proc")
    assert has_stopped("macos") == (False, False)


def test_a_desktops_short_path_reaches_the_usual_places_and_any_other_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_LENGTHENS_SHORT_PATH", True)
    monkeypatch.setenv("HOME", str(tmp_path))
    scripts = {".local/bin/bank-mcp": "#!/usr/bin/env bank-node"}
    scripts |= {f".nvm/versions/node/{each}/bin/bank-node": f"#!/bin/sh\necho {each}" for each in ("v9.1.0", "v22.1.0")}
    for name, text in scripts.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text + "\n")
        (tmp_path / name).chmod(0o700)

    def variables(program, path):
        return ServerEntry("bank", "", "stdio", (program,), environ={"PATH": path}).start_environment()

    desktop = "/usr/bin:/bin:/usr/sbin:/sbin"
    assert subprocess.check_output(["bank-mcp"], env=variables("bank-mcp", desktop)) == b"v22.1.0\n"
    assert programs.is_found_from_desktop("bank-mcp")
    assert not programs.is_found_from_desktop("nowhere")
    assert variables("sh", desktop) == {"PATH": desktop}
    assert variables("bank-mcp", "/srv/venv/bin:/bin") == {"PATH": "/srv/venv/bin:/bin"}
