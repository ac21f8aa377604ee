"""Closing a listening socket without resetting a connection that the kernel has taken for it.

Its client may have sent a request already, and cannot tell that nobody read it. So a balancer would not try elsewhere.
"""

import select
import socket
import struct
import sys
from array import array
from contextlib import suppress

_SO_ATTACH_FILTER = 26
_ALL_BUT_A_SYN = (  # classic BPF, over the TCP header
    (0x30, 0, 0, 13),  # load the flags
    (0x54, 0, 0, 0x12),  # keep SYN and ACK
    (0x15, 0, 1, 0x02),  # if it is SYN alone,
    (0x06, 0, 0, 0),  # drop it;
    (0x06, 0, 0, 0xFFFFFFFF),  # or else take it whole
)


def begin_no_handshake(listening: socket.socket) -> None:
    """Those under way go on. A client that begins one tries again a second later. Only Linux can do this."""
    if sys.platform == "linux":
        program = array("B", b"".join(struct.pack("HBBI", *step) for step in _ALL_BUT_A_SYN))
        where = struct.pack("HP", len(_ALL_BUT_A_SYN), program.buffer_info()[0])
        with suppress(OSError):
            listening.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)


def has_unaccepted(listening: socket.socket) -> bool:
    poller = select.poll()
    poller.register(listening, select.POLLIN)
    return bool(poller.poll(0))
