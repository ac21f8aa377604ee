"""Runs the commands that tests use most, each in a fork of one process that has imported them.

Tests run them thousands of times, and nine tenths of such a command is its imports. Every other command starts afresh,
and so do these through `Proxy.run`, or while another thread has the fork.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from importlib import import_module

COMMANDS = (
    *("calls", "envelopes", "replay", "show", "stats", "status", "receipts"),
    *("approve", "deny", "resolve", "cancel", "pause", "resume", "compensate"),
    *("delegate", "operator", "limit", "prune", "stop", "trust", "schedule", "servers", "install", "uninstall"),
)
_TIMEOUT = 60
_lock = threading.Lock()


@cache
def _server():
    """It ends with this process, when its input does."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-P", __file__], cwd="/", env={}, text=True, **pipes)


def run(words, env, cwd):
    """`None` while another thread has it, so that commands which are meant to race do."""
    if not _lock.acquire(blocking=False):
        return None
    try:
        print(json.dumps([words, env, str(cwd)]), file=_server().stdin, flush=True)
        return subprocess.CompletedProcess(words, *json.loads(_server().stdout.readline()))
    except BaseException:  # its answer must not be taken for the next one's
        _server().kill()
        _server.cache_clear()
        raise
    finally:
        _lock.release()


def _serve():
    from mcp_durable import cli

    for name in COMMANDS:
        import_module(f"mcp_durable.cli.{cli.COMMANDS[name]}")
    for name in ("catalog.install.restarting", "journal.sqlite.store", "journal.postgres.store"):
        import_module(f"mcp_durable.{name}")
    for line in sys.stdin:
        words, env, cwd = json.loads(line)
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            if not (child := os.fork()):
                _become(cli.main, words, env, cwd, output, errors)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            for file in (output, errors):
                file.seek(0)
            print(json.dumps([status, output.read(), errors.read()]), flush=True)


def _become(main, words, env, cwd, output, errors):
    status = 70
    try:
        signal.alarm(_TIMEOUT)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(errors.fileno(), 2)
        os.environ.clear()
        os.environ.update(env)
        os.chdir(cwd)
        sys.argv = ["mcp-durable", *words]
        main()
    except SystemExit as end:
        status = end.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


if __name__ == "__main__":
    _serve()
