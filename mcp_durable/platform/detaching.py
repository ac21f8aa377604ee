"""Forking a process that no kill by pid, by process group or by process tree reaches through its parent.

It knows how this system does that, and leaves whether to do it to the launcher. It imports only the standard library.
"""

import os
import socket
from contextlib import suppress


def obstacle() -> str | None:
    """Why a process that is detached here would not outlive its parent, if it would not."""
    if not hasattr(os, "fork"):
        return "this platform has no fork"
    if os.getpid() == 1:
        return "this is a container's first process, whose end is the container's"
    return None


def fork_detached(keep: socket.socket) -> bool:
    """Returns twice: true in the new process, which keeps only descriptors 0 to 2 and `keep`, and false in this one."""
    middle = os.fork()
    if middle:
        with suppress(ChildProcessError):
            os.waitpid(middle, 0)
        return False
    os.setsid()
    if os.fork():
        os._exit(0)
    # Whatever else the parent's own parent leaked to us, it may be waiting to see closed.
    os.closerange(3, keep.fileno())
    os.closerange(keep.fileno() + 1, 4096)
    return True
