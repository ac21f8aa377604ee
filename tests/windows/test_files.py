"""Files, locks and the journal on Windows, through real processes."""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from mcp_durable.doctor.journal import check_home
from mcp_durable.journal.journal import make_home
from mcp_durable.platform import files, homes, locks, uptime, volumes
from mcp_durable.platform.path_watch import PathWatch
from mcp_durable.platform.peers import Peer, peer_of
from mcp_durable.platform.windows import access, api, clocks, peers
from mcp_durable.upstream.logfile import log_path
from tests.journal.kit import Ear, Journals, count_up, facts
from tests.support.proxy import COMMAND, eventually

EVERYONE = "S-1-1-0"


@pytest.fixture
def start():
    """Runs a program until it prints a line. It is not the venv's launcher that is started, so a kill is its own."""
    started = []

    def start(program, *arguments):
        environ = {**os.environ, "PYTHONPATH": str(Path(files.__file__).parents[2])}
        command = [sys._base_executable, "-c", f"import sys\n{program}\nsys.stdin.read()", *map(str, arguments)]
        started.append(process := subprocess.Popen(command, env=environ, stdin=-1, stdout=-1))
        return process, process.stdout.readline().decode().strip()

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def journals(proxy):
    journals = Journals(proxy)
    yield journals
    await journals.close()


def let_everyone_read(path):
    descriptor = ctypes.c_void_p()
    text = f"D:P(A;OICI;FA;;;{api.user_sid()})(A;OICI;FRFX;;;WD)"
    assert api.advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW(text, 1, ctypes.byref(descriptor), None)
    assert api.advapi32.SetFileSecurityW(str(path), 4, descriptor)


def test_a_lock_ends_with_its_process_and_keeps_nobody_from_the_file(tmp_path, start):
    path = tmp_path / "a.lock"
    holder, _ = start(
        "import pathlib; from mcp_durable.platform import locks\n"
        "lock = locks.OpenLock(pathlib.Path(sys.argv[1])); lock.acquire(); print(flush=True)",
        path,
    )
    with closing(locks.OpenLock(path)) as lock:
        assert locks.is_held(path)
        with pytest.raises(BlockingIOError):
            lock.acquire(0.01)
        path.write_bytes(b"text")
        assert files.read(path) == b"text"
        holder.kill()
        eventually(lambda: not locks.is_held(path))
        with lock.held(0):
            assert locks.is_held(path)
        assert not locks.is_held(path)
        lock.acquire()
        files.rename(path, moved := tmp_path / "b.lock")
        assert (locks.is_held(path), locks.is_held(moved)) == (False, True)
        files.remove(moved)
    assert not os.listdir(tmp_path)
    with locks.editing(tmp_path), pytest.raises(TimeoutError), locks.locked(tmp_path / "edit.lock", 0.01):
        pass


def test_a_file_that_another_program_has_open_is_replaced_once_that_lets_go(tmp_path, start):
    path = tmp_path / "mcp.json"
    files.write_atomically(path, b"old")
    born = files.birth(path)
    start("import time\nwith open(sys.argv[1]): print(flush=True); time.sleep(0.2)", path)
    files.write_atomically(path, content := b"a\nb\r\n\x1a\xff")
    assert files.read(path) == path.read_bytes() == content
    assert files.birth(path) != born
    assert abs(files.changed_at(path) - time.time()) < 60
    assert os.listdir(tmp_path) == ["mcp.json"]


def test_a_file_that_stays_open_is_left_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_durable.platform.windows.files._patiently", lambda action, **_: action())
    (path := tmp_path / "mcp.json").write_bytes(b"old")
    with path.open("rb"), pytest.raises(PermissionError):
        files.write_atomically(path, b"new")
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["mcp.json"])


def test_two_that_append_do_not_write_over_each_other(tmp_path):
    first, second = (files.open_private(tmp_path / "log", os.O_WRONLY | os.O_APPEND) for _ in range(2))
    for descriptor, line in [(first, b"1\n"), (second, b"2\n"), (first, b"3\n")]:
        os.write(descriptor, line)
    os.close(first)
    os.close(second)
    assert files.read(tmp_path / "log") == b"1\n2\n3\n"


def test_what_is_ours_is_private_and_a_clients_file_keeps_its_list(tmp_path):
    (folder := tmp_path / "open").mkdir()
    (theirs := folder / "mcp.json").write_bytes(b"old")
    let_everyone_read(theirs)
    let_everyone_read(folder)
    make_home(folder / "home")
    files.write_atomically(folder / "key", b"secret")
    files.write_atomically(theirs, b"new")
    assert [access.strangers(folder / name) for name in ("home", "key", "mcp.json")] == [[], [], [EVERYONE]]

    [privacy] = check_home(folder, embedded=False)
    assert (privacy.status, EVERYONE in privacy.detail) == ("failed", True)
    make_home(folder)
    assert [check.status for check in check_home(folder, embedded=True)] == ["ok", "ok"]

    text = ctypes.c_wchar_p()
    descriptor = ctypes.c_void_p(api.private_file_attributes(folder=True).descriptor)
    assert api.advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(descriptor, 1, 4, ctypes.byref(text), None)
    assert text.value.startswith("D:P(A;OICI;FA;;;")
    assert text.value.count("(") == 3


def test_names_and_places(tmp_path, monkeypatch):
    for server in ("nul", "COM1", "aux.tools", "a:b"):
        files.write_atomically(log_path(tmp_path, server), b"")
    assert len(os.listdir(tmp_path / "logs")) == 4
    assert volumes.volume_of(Path(r"\\nas\people\ann")) == (r"\\nas\people", True)
    assert volumes.free_room(tmp_path) > 0
    monkeypatch.delenv("USERPROFILE", raising=False)
    assert Path(homes.home(None, {})).parent.is_dir()


def test_processes_agree_on_the_boot_and_their_clocks_are_fine(start):
    _, said = start(
        "import json, time; from mcp_durable.platform import clocks, uptime; clocks.sharpen()\n"
        "print(json.dumps([*uptime.since_boot(), time.time(), len({time.monotonic() for _ in range(99)})]), flush=True)"
    )
    boot, up, now, ticks = json.loads(said)
    assert boot == uptime.since_boot()[0] == clocks.since_boot()[0]
    assert abs(uptime.since_boot()[1] - up - (time.time() - now)) < 0.25
    assert ticks > 20


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_socket_is_ours_while_our_process_holds_it(host, start, monkeypatch):
    with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
        program = "import socket; held = socket.create_connection(sys.argv[1:]); held.send(b'x'); print(flush=True)"
        client, _ = start(program, host, server.getsockname()[1])
        with server.accept()[0] as accepted:
            accepted.recv(1)
            port = accepted.getpeername()[1]
            [owner] = [
                entry.pid
                for near, _, entry in peers._connections()
                if near == (socket.inet_pton(server.family, host), port)
            ]
            if not owner and server.family == socket.AF_INET6:  # Wine lists the connection, but names no process
                assert peer_of(accepted) is Peer.UNKNOWABLE
                return
            assert (owner, peer_of(accepted)) == (client.pid, Peer.OURS)
            with monkeypatch.context() as patched:
                patched.setattr(api, "user_sid", lambda: "S-1-5-21-1-2-3-4")
                assert peer_of(accepted) is Peer.STRANGER
            client.kill()
            eventually(lambda: peer_of(accepted) is not Peer.OURS)


@pytest.mark.anyio
async def test_a_catalog_is_watched_and_its_neighbours_are_not(tmp_path):
    path = tmp_path / "project" / "mcp.json"
    with closing(PathWatch([str(path)], ear := Ear())):
        for change in (
            path.parent.mkdir,
            lambda: path.with_name("MCP.json").write_bytes(b"made"),
            lambda: path.write_bytes(b"written"),
            lambda: files.write_atomically(path, b"replaced"),
        ):
            change()
            assert await ear.hears()
        path.with_name("other.json").write_bytes(b"")
        assert not await ear.hears(0.7)
        path.unlink()
        assert await ear.hears()


@pytest.mark.anyio
async def test_a_worker_hears_of_what_concerns_it_and_of_nothing_else(journals):
    hearing, neighbour, command = [await journals.open() for _ in range(3)]
    hearing.enter("w_hearing")
    neighbour.enter("w_neighbour")
    with hearing.news.listen(ear := Ear()), hearing.news.follow(follower := Ear()):
        for _ in range(2):
            await neighbour.write(count_up)
            assert await follower.hears()
        assert not await ear.hears(0.3)
        assert not await follower.hears(0.3)
        for writer, work in [(neighbour, lambda tx: tx.workers.ping("w_hearing.2")), (command, count_up)]:
            await writer.write(work)
            assert await ear.hears()


DIE_BEFORE_RINGING = """
import _winapi
os.close = lambda _: _winapi.TerminateProcess(_winapi.GetCurrentProcess(), 9)
await journal.write(lambda tx: tx.set_fact("test/far", True))
"""


@pytest.mark.anyio
async def test_a_process_that_is_killed_is_heard_all_the_same(journals):
    hearing = await journals.open()
    hearing.enter("w_hearing")
    with hearing.news.listen(ear := Ear()):
        killed, log = journals.spawn(DIE_BEFORE_RINGING)
        assert await ear.hears()
        assert await facts(hearing) == {"far": True}
        assert await asyncio.to_thread(killed.wait) == 9, log.read_text()

        worker, log = journals.spawn("journal.enter('w_killed'); print(os.getpid(), flush=True); time.sleep(60)")
        pid = int(await asyncio.to_thread(eventually, log.read_text))
        await ear.settle(hearing)
        assert locks.is_held(lock := journals.proxy.home / "workers" / "w_killed")
        os.kill(pid, 9)
        assert await ear.hears()
        assert not locks.is_held(lock)
        worker.wait()


def test_a_home_is_backed_up_and_restored_and_its_name_survives_a_pipe(proxy, tmp_path):
    def run(*arguments):
        environ = {**proxy.env, "PYTHONIOENCODING": "cp1252"}
        done = subprocess.run([COMMAND, *map(str, arguments)], env=environ, stdin=-3, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    old, new, backup = tmp_path / "été 日本 #1", tmp_path / "новый %41", tmp_path / "日本 $HOME.zip"
    proxy.configure({})
    files.write_atomically(old / "tokens" / "a.json", b"a\nb")
    run("--home", old, "calls")
    printed = run("--home", old, "backup", backup, "--json")
    assert printed.isascii()
    assert str(backup) in json.loads(printed).values()
    assert access.strangers(backup) == []
    with zipfile.ZipFile(backup) as archive:
        assert "tokens/a.json" in archive.namelist()
    assert f"Journal: {new / 'journal.db'}\nThe journal was restored" in run("--home", new, "restore", backup).decode()
    assert files.read(new / "tokens" / "a.json") == b"a\nb"
