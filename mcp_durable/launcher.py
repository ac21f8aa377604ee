"""The process that an editor starts, and kills. It only stands in for the worker.

Editors end their servers by pid, by process group and by process tree. So the worker is forked twice into a session
of its own, with the client's pipes, and learns of the launcher's end from a socket between them. This module runs
before any heavy import, which keeps the launcher small: it needs only the standard library.
"""

import os
import socket
from contextlib import suppress

from mcp_durable.platform import detaching, interrupts

NO_DETACH = "MCP_DURABLE_NO_DETACH"


def obstacle() -> str | None:
    """Why a worker here would not outlive its editor, if it would not."""
    if os.environ.get(NO_DETACH):
        return f"{NO_DETACH} is set"
    return detaching.obstacle()


def detach() -> socket.socket | None:
    """Returns in the worker, with its end of the tether; `None` where it must run in place.

    The launcher never returns. It exits when the tether closes, with the last byte sent on it as its status. At
    SIGINT it says on the tether who sent that, and dies of it.
    """
    if obstacle():
        return None
    ours, theirs = socket.socketpair()
    try:
        is_worker = detaching.fork_detached(keep=theirs)
    except OSError:
        return None
    if is_worker:
        ours.detach()  # its descriptor is closed already
        return theirs
    theirs.close()
    os.close(0)
    os.close(1)
    os._exit(_stand_in(ours))


def _stand_in(tether: socket.socket) -> int:
    """Returns the status to exit with."""
    status = 1  # a worker that dies says nothing

    def listen() -> None:
        nonlocal status
        with suppress(OSError):
            while said := tether.recv(16):
                status = said[-1]

    if sender := interrupts.wait_unless_done(listen):
        with suppress(OSError):
            tether.send(sender.encode())
        interrupts.die_of_interrupt()
    return status
