"""Having the kernel notice that the other end of a TCP connection has vanished."""

import socket
import sys

if sys.platform == "darwin":
    _IDLE = socket.TCP_KEEPALIVE
else:
    _IDLE = socket.TCP_KEEPIDLE


def enable(connection: socket.socket, *, idle: int, interval: int, probes: int) -> None:
    """In seconds. Raises `OSError`."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((_IDLE, idle), (socket.TCP_KEEPINTVL, interval), (socket.TCP_KEEPCNT, probes)):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
