"""Which OS user is at the other end of a TCP connection on loopback.

Linux and Windows can tell. Other systems cannot, and then no peer passes for ours.
"""

import ipaddress
import socket
import sys
from enum import Enum, auto

if sys.platform == "win32":
    from mcp_durable.platform.windows import peers as _system
else:
    from mcp_durable.platform.posix import peers as _system


class Peer(Enum):
    OURS = auto()
    """This process's user, or on Linux root."""
    STRANGER = auto()
    """Another user, or a socket that nobody holds any more."""
    UNKNOWABLE = auto()
    """This system cannot tell. No peer can bring that about."""


def peer_of(accepted: socket.socket) -> Peer:
    try:
        ours, theirs = _end(accepted.getsockname()), _end(accepted.getpeername())
        for look_up in _system.LOOK_UPS:
            entry = look_up(theirs, ours)
            works = entry is not None or look_up(ours, theirs) is not None  # it finds our own end, at least
            accepted.getpeername()  # it raises after a reset, when a new socket may have taken the same ports
            if works:
                return Peer.OURS if entry and _system.is_ours(entry) else Peer.STRANGER
    except OSError:
        return Peer.STRANGER
    return Peer.UNKNOWABLE


def _end(name: tuple[str, int]) -> tuple[bytes, int]:
    address = ipaddress.ip_address(name[0])
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return address.packed, name[1]
