"""A launcher reads a plain command line by itself, and must understand it as the full command would."""

import os
import subprocess
import sys

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_durable.cli import cli
from mcp_durable.launcher import arguments, standing_in
from tests.sharing.kit import worker_processes
from tests.support.client import StdioClient
from tests.support.waiting import TIMEOUT

OPTIONS = [
    *(["--home", "h"], ["--home=~/x"], ["--home="], ["--config", "a"], ["--config=b"], ["--config", "--name"]),
    *(["--name", "serve"], ["--url", "http://u"], ["--header", "A: b=c"], ["--oauth=k=v"], ["--envelope", "t"]),
    *(["--client-timeout", "2m"], ["--client-timeout=0"], ["--client-timeout", "x"], ["--sse"], ["--sse=1"]),
    *(["--no-oauth"], ["--background"], ["--json"], ["--url"], ["npx"], ["--", "npx", "--home", "y", "--"], ["--"]),
]
WORDS = st.lists(st.sampled_from(OPTIONS), max_size=3).map(lambda options: [word for each in options for word in each])


def by_the_full_command(words):
    launches = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(standing_in, "stand_in", launches.append)
        try:
            cli.main(words, standalone_mode=False)
        except click.UsageError:
            return None
    return launches[0]


@settings(max_examples=500)
@given(st.sampled_from([[], [], ["--home", "g"], ["--config=c"], ["--sse"]]), WORDS)
def test_what_it_takes_it_reads_as_the_full_command_does(before, after):
    words = [*before, "serve", *after]
    if quick := arguments.read(words, os.environ):
        assert {**vars(quick), "started_at": 0} == {**vars(by_the_full_command(words)), "started_at": 0}


def test_it_takes_what_install_writes():
    local = ["serve", "--home", "/h", "--name", "git", "--client-timeout", "60s", "--", "uvx", "mcp-server-git"]
    remote = [
        "serve",
        "--home",
        "/h",
        "--name",
        "wiki",
        "--url",
        "https://w",
        "--sse",
        "--header",
        "A: b",
        "--no-oauth",
    ]
    assert arguments.read(local, {}).command == ["uvx", "mcp-server-git"]
    assert arguments.read(remote, {}).headers == ["A: b"]


def test_it_loads_no_library(proxy):
    command = [sys.executable, "-X", "importtime", "-m", "mcp_durable", "serve", "--", *proxy.bank_command()]
    proxy.configure({})
    done = subprocess.run(command, input="", capture_output=True, text=True, env=proxy.env, cwd=proxy.workspace)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "mcp_durable.launcher.standing_in" in imported) == (0, True)
    assert not imported & {"click", "asyncio", "typing", "pathlib", "hashlib", "logging", "subprocess"}


def test_a_worker_that_is_started_as_on_macos_is_as_well_detached(proxy):
    without_fork = """
import os
from mcp_durable.__main__ import main
from mcp_durable.platform.posix import detaching
del os.fork
detaching._start_by_fork = detaching._start_by_spawn
main()
"""
    proxy.configure()
    command, gate = [sys.executable, "-c", without_fork, "serve"], proxy.gate()
    proxy.clients.append(client := StdioClient(command, env=proxy.env, cwd=proxy.workspace))
    (worker,) = worker_processes(proxy)
    assert (worker.cwd(), os.getsid(worker.pid) == os.getsid(client.process.pid)) == ("/", False)
    client.start("bank__charge", {"ref": "a", "gate": gate.path, "effect_at": "end"})
    proxy.ledger.wait_for("received")
    client.kill("tree")
    assert client.stdout_closed.wait(TIMEOUT)
    gate.open()
    proxy.ledger.wait_for("effect")
