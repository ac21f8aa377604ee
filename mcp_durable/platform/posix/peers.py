"""Whose a TCP socket is on Linux. On macOS nothing is found.

The kernel knows who made each socket. It is asked for the one socket by `sock_diag`, or where a sandbox lacks that, its
table in /proc is read. A peer that has closed its socket belongs to nobody: the kernel then reports uid 0, which must
not pass for root.
"""

import os
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

assert sys.platform != "win32"

End = tuple[bytes, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ANY = 0xFFFFFFFF  # as a mask of states, and as each half of a cookie

# From <linux/netlink.h> and <linux/inet_diag.h>. Ports and addresses are in network order, and the rest in the host's.
_HEADER = struct.Struct("=IHHII")
_REQUEST = struct.Struct("=BBxxI2s2s16s16sIII")
_REPLY = struct.Struct("=xB2x48x12xII")

_CONNECTED = (1, 4, 5)  # ESTABLISHED, and FIN_WAIT1 and 2 for a peer that has only shut its writing side
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_UID_MAP = Path("/proc/self/uid_map")
_OVERFLOW_UID = Path("/proc/sys/kernel/overflowuid")


class Entry(NamedTuple):
    state: int
    uid: int
    inode: int


def is_ours(entry: Entry) -> bool:
    is_held = entry.inode != 0 and entry.state in _CONNECTED
    return is_held and entry.uid in (0, os.geteuid()) and entry.uid != _uid_of_the_unmapped()


@cache
def _uid_of_the_unmapped() -> int | None:
    """In a user namespace, all the users outside it are reported under one uid, which may be ours too."""
    with suppress(OSError):
        if _UID_MAP.read_text().split() == ["0", "0", str(2**32 - 1)]:
            return None
    with suppress(OSError, ValueError):
        return int(_OVERFLOW_UID.read_text())
    return 65534


def _ask_kernel(local: End, remote: End) -> Entry | None:
    """One look in a hash table. An IPv6 socket with a mapped address is found under IPv4."""
    if sys.platform != "linux":
        return None
    (near, near_port), (far, far_port) = local, remote
    family = socket.AF_INET if len(near) == 4 else socket.AF_INET6
    ports = near_port.to_bytes(2), far_port.to_bytes(2)
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ANY, *ports, near, far, 0, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.sendto(header + request, (0, 0))
            reply, (sender, _) = kernel.recvfrom(1024, socket.MSG_DONTWAIT)
        if sender != 0 or _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
            return None
        return Entry(*_REPLY.unpack_from(reply, _HEADER.size))
    except (OSError, struct.error):
        return None


def _as_listed(end: End) -> list[str]:
    """The ways in which the tables may write it: in words of the host's order, and an IPv4 address as mapped too."""
    address, port = end
    addresses = [address]
    if len(address) == 4:
        addresses.append(bytes(10) + b"\xff\xff" + address)
    written = ["".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", each)) for each in addresses]
    return [f"{each}:{port:04X}" for each in written]


def _read_tables(local: End, remote: End) -> Entry | None:
    wanted = [f" {near} {far} " for near, far in zip(_as_listed(local), _as_listed(remote), strict=True)]
    for table in _TABLES:
        with suppress(OSError), table.open() as lines:
            for line in lines:
                if any(each in line for each in wanted):
                    fields = line.split()
                    return Entry(int(fields[3], 16), int(fields[7]), int(fields[9]))
    return None


LOOK_UPS = (_ask_kernel, _read_tables)
