"""Detaching by a session of its own, through a go-between that exits."""

import fcntl
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

assert sys.platform != "win32"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GIVEN = 3
"""The descriptor at which the new process finds what it was given."""
NEEDED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PATH", "TMPDIR", "USER")
"""Those that the system's own libraries read."""

_GO_BETWEEN = f"""
import os, sys
os.setsid()
os.closerange({GIVEN + 1}, 4096)
os.chdir("/")
os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, setsigmask=())
"""


def obstacle() -> str | None:
    """Why a process that is detached here would not outlive its parent, if it would not."""
    if os.getpid() == 1:
        return "this is a container's first process, whose end is the container's"
    return None


def tie() -> str | None:
    """What a detached process would still end with, and be bound by, if anything that can be told."""
    return None


def is_tied(pid: int) -> bool:
    """The same, of a process that has been detached."""
    return False


def apart() -> "dict[str, Any]":
    """Keywords for `Popen`, for a child that our terminal's Ctrl-C does not reach."""
    return {"start_new_session": True}


def kill_as_an_editor_does(pid: int) -> None:
    """Of a child that was started `apart`."""
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies
        os.killpg(pid, signal.SIGKILL)


def start_python(arguments: Sequence[str], environment: Mapping[str, str], given: int) -> None:
    """It has a session of its own, `/` for its folder, and of our descriptors only stderr and `given`."""
    start = _start_by_fork if sys.platform == "linux" else _start_by_spawn
    start([sys.executable, *arguments], environment, given)


def _start_by_spawn(command: list[str], environment: Mapping[str, str], given: int) -> None:
    """It takes a second start of Python. But on macOS no code is safe to run between a fork and an exec."""
    elsewhere = fcntl.fcntl(given, fcntl.F_DUPFD_CLOEXEC, GIVEN + 1)  # a `dup2` onto itself would be closed by exec
    actions = [
        (os.POSIX_SPAWN_DUP2, elsewhere, GIVEN),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
        (os.POSIX_SPAWN_DUP2, 0, 1),
    ]
    try:
        words = [sys.executable, "-I", "-S", "-c", _GO_BETWEEN, *command]
        middle = os.posix_spawn(sys.executable, words, environment, file_actions=actions)
    finally:
        os.close(elsewhere)
    with suppress(ChildProcessError):
        os.waitpid(middle, 0)


def _start_by_fork(command: list[str], environment: Mapping[str, str], given: int) -> None:
    if middle := os.fork():
        with suppress(ChildProcessError):
            os.waitpid(middle, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            _become(command, environment, given)
    finally:
        os._exit(0)


def _become(command: list[str], environment: Mapping[str, str], given: int) -> None:
    os.dup2(given, GIVEN)
    os.set_inheritable(GIVEN, True)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    # Whatever else the parent's own parent leaked to us, it may be waiting to see closed.
    os.closerange(GIVEN + 1, 4096)
    os.chdir("/")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(command[0], command, environment)
