"""A socket that listens for TCP connections: making one, and closing it.

Closing must not reset a connection that the kernel has taken for it. Its client may have sent a request already, and
cannot tell that nobody read it. So a balancer would not try elsewhere.
"""

import socket
import struct
import sys
from array import array
from contextlib import suppress

from mcp_durable.platform import sockets

_MOST_UNSENT = 16 * 1024
_SO_ATTACH_FILTER = 26
_ALL_BUT_A_SYN = (  # classic BPF, over the TCP header
    (0x30, 0, 0, 13),  # load the flags
    (0x54, 0, 0, 0x12),  # keep SYN and ACK
    (0x15, 0, 1, 0x02),  # if it is SYN alone,
    (0x06, 0, 0, 0),  # drop it;
    (0x06, 0, 0, 0xFFFFFFFF),  # or else take it whole
)


def listen(host: str, port: int, backlog: int) -> socket.socket:
    """No other socket can have its address meanwhile. Raises `OSError`.

    Its connections hold little that is not yet sent. Otherwise the kernel takes megabytes for a client that is not
    reading, and an answer among them looks written.
    """
    family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
    # asyncio turns Nagle's algorithm off only on sockets that say they are TCP.
    if sys.platform == "win32":
        made = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        try:
            made.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * _MOST_UNSENT)  # it counts what is in flight too
            made.bind((host, port))
            made.listen(backlog)
        except OSError:
            made.close()
            raise
        return made
    made = socket.create_server((host, port), family=family, backlog=backlog)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT)
    return socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, made.detach())


def begin_no_handshake(listening: socket.socket) -> None:
    """Those under way go on. A client that begins one tries again a second later. Only Linux can do this."""
    if sys.platform == "linux":
        program = array("B", b"".join(struct.pack("HBBI", *step) for step in _ALL_BUT_A_SYN))
        where = struct.pack("HP", len(_ALL_BUT_A_SYN), program.buffer_info()[0])
        with suppress(OSError):
            listening.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)


def has_unaccepted(listening: socket.socket) -> bool:
    return sockets.wait([listening.fileno()], [], 0)
