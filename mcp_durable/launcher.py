"""The process that an editor starts, and kills. It only stands in for the worker.

Editors end their servers by pid, by process group and by process tree. So the worker is forked twice into a session
of its own, with the client's pipes, and learns of the launcher's end from a socket between them. This module runs
before any heavy import, which keeps the launcher small.
"""

import os
import signal
import socket
from contextlib import suppress

NO_DETACH = "MCP_DURABLE_NO_DETACH"


def obstacle() -> str | None:
    """Why a worker here would not outlive its editor, if it would not."""
    if os.environ.get(NO_DETACH):
        return f"{NO_DETACH} is set"
    if not hasattr(os, "fork"):
        return "this platform has no fork"
    return "this is a container's first process, whose end is the container's" if os.getpid() == 1 else None


def detach() -> socket.socket | None:
    """Returns in the worker, with its end of the tether; `None` where it must run in place.

    The launcher never returns. It exits when the tether closes, with the last byte sent on it as its status.
    """
    if obstacle():
        return None
    ours, theirs = socket.socketpair()
    try:
        middle = os.fork()
    except OSError:
        return None
    if middle == 0:
        os.setsid()
        if os.fork():
            os._exit(0)
        ours.close()
        # Whatever else the editor leaked to us, it may be waiting to see closed.
        os.closerange(3, theirs.fileno())
        os.closerange(theirs.fileno() + 1, 4096)
        return theirs
    theirs.close()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.close(0)
    os.close(1)
    with suppress(ChildProcessError):
        os.waitpid(middle, 0)
    status = 1  # a worker that dies says nothing
    with suppress(OSError):
        while said := ours.recv(16):
            status = said[-1]
    os._exit(status)
