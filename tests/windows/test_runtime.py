"""Launchers and workers on Windows: their pipes, the channel between them, job objects and the console's events."""

import asyncio
import contextlib
import json
import msvcrt
import os
import socket
import struct
import subprocess
import sys
import threading
from asyncio import windows_utils

import pytest
import win32file
import win32job
import win32pipe

from mcp_durable.platform import channels, pipes
from mcp_durable.platform.windows.channels import path_of
from tests.support.client import HttpClient, StdioClient
from tests.support.proxy import COMMAND, call_meta, eventually, http_status
from tests.support.waiting import TIMEOUT

PYTHON = sys._base_executable
AWKWARD = "été ☕ \r\n \x1a \n\r end"
EDITOR = """
import subprocess, sys, psutil, win32job
job = win32job.CreateJobObject(None, "")
limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
limits["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | int(sys.argv[1])
win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
server = subprocess.Popen(sys.argv[2:], stdin=0, stdout=1, stderr=2, creationflags=0x4)  # suspended
win32job.AssignProcessToJobObject(job, int(server._handle))
psutil.Process(server.pid).resume()
server.wait()
"""
PRESS = """
import ctypes, sys
kernel32 = ctypes.WinDLL("kernel32")
kernel32.FreeConsole()
assert kernel32.AttachConsole(int(sys.argv[1]))
kernel32.SetConsoleCtrlHandler(None, True)
assert kernel32.GenerateConsoleCtrlEvent(0, 0)
"""


def in_a_job(proxy, limits):
    """An editor whose job object ends when the launcher has exited, or when the editor is killed."""
    command = [sys.executable, "-c", EDITOR, limits, COMMAND, "serve"]
    proxy.clients.append(client := StdioClient(command, env=proxy.env, cwd=proxy.workspace))
    return client


def worker_pids(proxy):
    """Without `status`, which would recover a dead worker's calls before its successor could."""
    pids = set()
    for process in proxy.processes():
        with contextlib.suppress(Exception):
            if process.cmdline()[1:4] == ["-P", "-m", "mcp_durable.worker"]:
                pids.add(process.pid)
    return pids


def slow_charge(proxy, ref):
    gate = proxy.gate()
    return {"ref": ref, "amount": 5, "gate": gate.path}, gate


class RawEditor:
    """It gives overlapped named pipes, has a console of its own for its server, and reads only when it is told to."""

    def __init__(self, proxy):
        theirs_in, ours_in = windows_utils.pipe(overlapped=(True, False), duplex=True)
        ours_out, theirs_out = windows_utils.pipe(overlapped=(False, True))
        self._output = ours_out
        self.input, self.output, *theirs = (
            msvcrt.open_osfhandle(each, 0) for each in (ours_in, ours_out, theirs_in, theirs_out)
        )
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mcp_durable", "serve"],
            stdin=theirs[0],
            stdout=theirs[1],
            stderr=subprocess.DEVNULL,
            env=proxy.env,
            cwd=proxy.workspace,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        for each in theirs:
            os.close(each)
        self.send(0, "initialize", {"protocolVersion": "2025-11-25"})
        self.read()

    def send(self, number, method, params):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        os.write(self.input, json.dumps(request, ensure_ascii=False).encode() + b"\r\n")

    def wait_for_output(self):
        eventually(lambda: win32pipe.PeekNamedPipe(self._output, 0)[1])

    def read(self):
        line = b""
        while not line.endswith(b"\n"):
            self.wait_for_output()
            line += os.read(self.output, 2**20)
        return line

    def close(self):
        os.close(self.output)
        os.close(self.input)
        return self.process.wait(TIMEOUT)


def test_one_worker_serves_every_editor_and_outlives_them(proxy):
    proxy.configure()
    first = in_a_job(proxy, win32job.JOB_OBJECT_LIMIT_BREAKAWAY_OK)
    second = proxy.connect()
    (worker,) = worker_pids(proxy)

    # The editor that started it is killed, with its job and its whole tree.
    charge, gate = slow_charge(proxy, "orphan")
    first.start("bank__charge", charge)
    proxy.ledger.wait_for("effect")
    first.kill("tree")
    assert first.stdout_closed.wait(TIMEOUT)
    gate.open()
    assert call_meta(second.call("bank__charge", charge))["replayed"]

    # Bytes stay as they are, and an answer that was never read is not delivered.
    raw = RawEditor(proxy)
    text = AWKWARD * 40_000
    raw.send(1, "tools/call", {"name": "bank__echo", "arguments": {"text": text}})
    answer = raw.read()
    assert (json.loads(answer)["result"]["structuredContent"]["text"], b"\r" in answer) == (text, False)
    os.write(raw.input, b"\x1a\n")  # Ctrl-Z is no end of input
    assert json.loads(raw.read())["error"]["code"] == -32700
    raw.send(2, "tools/call", {"name": "bank__charge", "arguments": {"ref": "read"}})
    raw.read()
    raw.send(3, "tools/call", {"name": "bank__charge", "arguments": {"ref": "unread"}})
    raw.wait_for_output()
    assert raw.close() == 0
    eventually(lambda: len(proxy.workspaces()) == 1)
    replayed = [call_meta(second.call("bank__charge", {"ref": ref}))["replayed"] for ref in ("unread", "read")]
    assert replayed == [True, False]

    # Ctrl-C cancels a call, and ends its launcher as it would any program.
    raw = RawEditor(proxy)
    charge, _ = slow_charge(proxy, "interrupted")
    raw.send(1, "tools/call", {"name": "bank__charge", "arguments": charge})
    proxy.ledger.wait_for("effect", arguments={"ref": "interrupted"})
    subprocess.run([PYTHON, "-S", "-c", PRESS, str(raw.process.pid)], check=True)
    assert raw.process.wait(TIMEOUT) == 0xC000013A
    raw.close()
    proxy.ledger.wait_for("cancelled", arguments={"ref": "interrupted"})
    assert worker_pids(proxy) == {worker}

    # After `stop`, the connection goes on with another worker.
    proxy.cli("stop")
    assert second.call("bank__echo", {"text": AWKWARD})["structuredContent"]["text"] == AWKWARD
    assert not second.noise
    effects = [each["arguments"]["ref"] for each in proxy.ledger.effects("charge")]
    assert effects == ["orphan", "read", "unread", "read", "interrupted"]


def test_a_worker_that_cannot_leave_its_job_is_replaced_and_gets_time_to_finish(proxy):
    proxy.configure()
    proxy.env["MCP_DURABLE_CRASH_WORKER_AT"] = "after_outcome"
    editor = in_a_job(proxy, 0)
    assert editor.call("bank__charge", {"ref": "a", "amount": 5})["structuredContent"]["charged"] == 5
    del proxy.env["MCP_DURABLE_CRASH_WORKER_AT"]

    charge, gate = slow_charge(proxy, "b")
    editor.start("bank__charge", charge)
    proxy.ledger.wait_for("effect", count=2)
    checks = {each["name"]: each for each in proxy.cli("doctor")["checks"] if each["area"] == "system"}
    assert [checks[name]["status"] for name in ("job", "detaching", "sharing")] == ["warning", "ok", "ok"]
    editor.close()
    gate.open()
    assert editor.process.wait(TIMEOUT) == 0
    assert [each["state"] for each in proxy.calls()] == ["completed", "completed"]
    assert len(proxy.ledger.effects("charge")) == 2


def test_whoever_holds_a_workers_name_is_told_nothing_and_passed_over():
    name, heard = f"test-{os.urandom(4).hex()}", []
    pipe = win32pipe.CreateNamedPipe(path_of(name), win32pipe.PIPE_ACCESS_DUPLEX, 0, 1, 512, 512, 0, None)

    def listen():
        with contextlib.suppress(Exception):
            while True:
                win32pipe.ConnectNamedPipe(pipe)
                heard.append(win32file.ReadFile(pipe, 512)[1])
                win32pipe.DisconnectNamedPipe(pipe)

    threading.Thread(target=listen, daemon=True).start()
    with pytest.raises((ConnectionRefusedError, PermissionError)):  # the second if its owner is a group
        channels.connect(name, lambda given: pytest.fail("the name is taken"))
    assert all(len(each) == 8 for each in heard)  # the number of a handle


def test_a_pipes_ends_lose_nothing_and_a_file_will_do(tmp_path):
    data = bytes(range(256)) * 4096
    (file := tmp_path / "input").write_bytes(data)

    async def read_all(end):
        parts, ended = [], asyncio.Event()

        def read():
            with contextlib.suppress(BlockingIOError):
                parts.append(end.read(2**16))
                if not parts[-1]:
                    end.close()
                    ended.set()

        end.watch(read)
        await asyncio.wait_for(ended.wait(), TIMEOUT)
        return b"".join(parts)

    async def main():
        reading, writing = os.pipe()
        source, sink, rest = pipes.ReadEnd(reading), pipes.WriteEnd(writing), memoryview(data)
        assert (source.is_ready(), source.has_writer()) == (False, True)

        def write():
            nonlocal rest
            if not (rest := rest[sink.write(rest) :]):
                sink.close()  # with bytes still on their way

        sink.watch(write)
        assert await read_all(source) == data
        assert await read_all(pipes.ReadEnd(os.open(file, os.O_RDONLY))) == data

    asyncio.run(main())


def test_http_keeps_its_port_survives_resets_and_drains_at_ctrl_c(proxy):
    proxy.configure()
    command = [COMMAND, "serve", "--http", "127.0.0.1:0"]
    place = {"env": proxy.env, "cwd": proxy.workspace, "creationflags": subprocess.CREATE_NO_WINDOW}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, **place) as server:
        try:
            url = server.stderr.readline().decode().split()[-1]
            address = "127.0.0.1", int(url.removesuffix("/mcp").rpartition(":")[2])
            with socket.socket() as rival:
                rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                with pytest.raises(OSError, match=r"10013|10048"):
                    rival.bind(address)
            for _ in range(20):
                with socket.create_connection(address) as hasty:
                    hasty.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", 1, 0))

            proxy.clients.append(client := HttpClient(url))
            charge, gate = slow_charge(proxy, "a")
            pending = client.start("bank__charge", charge)
            proxy.ledger.wait_for("effect")
            subprocess.run([PYTHON, "-S", "-c", PRESS, str(server.pid)], check=True)
            eventually(lambda: http_status(url, "/readyz") == 503)
            gate.open()
            assert pending.result()["structuredContent"]["charged"] == 5
            assert (server.wait(TIMEOUT), server.stderr.read().strip()) == (0, b"The bank is open.")
        finally:
            server.kill()
