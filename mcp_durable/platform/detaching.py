"""Starting a process that no kill by pid, by process group or by process tree reaches through its parent.

It knows how this system does that, and leaves whether to do it to the launcher. It imports only the standard library.
"""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress

GIVEN = 3
"""The descriptor at which the new process finds what it was given."""


def obstacle() -> str | None:
    """Why a process that is detached here would not outlive its parent, if it would not."""
    if not hasattr(os, "fork"):
        return "this platform has no fork"
    if os.getpid() == 1:
        return "this is a container's first process, whose end is the container's"
    return None


def start_detached(command: list[str], environment: Mapping[str, str], given: int) -> None:
    """It has a session of its own, `/` for its folder, and of our descriptors only stderr and `given`."""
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
