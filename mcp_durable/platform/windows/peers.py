"""Whose a TCP socket is on Windows. Its table names the process that made each, and that process has a user."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID, ULONG
from typing import NamedTuple

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

End = tuple[bytes, int]

_IPV4, _IPV6 = 2, 23
_CONNECTIONS_WITH_OWNERS = 7  # TCP_TABLE_OWNER_MODULE_CONNECTIONS
_TOO_SMALL = 122
_CONNECTED = (5, 6, 7)  # ESTABLISHED, and FIN_WAIT1 and 2 for a peer that has only shut its writing side
_MAPPED = bytes(10) + b"\xff\xff"
# From <tcpmib.h>. Ports and addresses are in network order, and the rest in the host's.
_HEADER = struct.Struct("<I4x")
_ROW = struct.Struct("<I4s2s2x4s2s2xIq128x")
_ROW6 = struct.Struct("<16s4x2s2x16s4x2s2xIIq128x")

_iphlpapi = ctypes.WinDLL("iphlpapi")
_get_table = api.declare(_iphlpapi, "GetExtendedTcpTable", DWORD, LPVOID, LPVOID, BOOL, ULONG, ctypes.c_int, ULONG)
_get_times = api.checked(api.kernel32, "GetProcessTimes", BOOL, HANDLE, *[LPVOID] * 4)


class Entry(NamedTuple):
    state: int
    pid: int
    made_at: int


def _rows(family: int, row: struct.Struct) -> bytes:
    size = DWORD(2**16)
    while True:
        table = ctypes.create_string_buffer(2 * size.value)  # it may grow meanwhile
        size.value = len(table)
        error = _get_table(table, ctypes.byref(size), False, family, _CONNECTIONS_WITH_OWNERS, 0)
        if error != _TOO_SMALL:
            break
    count = 0 if error else _HEADER.unpack_from(table)[0]  # a machine may lack IPv6
    return table.raw[_HEADER.size : _HEADER.size + count * row.size]


def _end(address: bytes, port: bytes) -> End:
    return address.removeprefix(_MAPPED), int.from_bytes(port)


def _connections() -> Iterator[tuple[End, End, Entry]]:
    for state, near, near_port, far, far_port, pid, made_at in _ROW.iter_unpack(_rows(_IPV4, _ROW)):
        yield _end(near, near_port), _end(far, far_port), Entry(state, pid, made_at)
    for near, near_port, far, far_port, state, pid, made_at in _ROW6.iter_unpack(_rows(_IPV6, _ROW6)):
        yield _end(near, near_port), _end(far, far_port), Entry(state, pid, made_at)


def _look_up(local: End, remote: End) -> Entry | None:
    """What is left of a closed connection is listed under process 0."""
    return next((entry for near, far, entry in _connections() if entry.pid and (near, far) == (local, remote)), None)


def is_ours(entry: Entry) -> bool:
    """Raises `OSError` for a process that has gone or is closed to us.

    A socket can outlive its maker, whose number is then given to another process. That one is younger than the socket.
    """
    if entry.state not in _CONNECTED:
        return False
    started_at, unused = ctypes.c_int64(), ctypes.byref(ctypes.c_int64())
    with api.closing_handle(api.open_process(api.PROCESS_QUERY_LIMITED_INFORMATION, False, entry.pid)) as process:
        _get_times(process, ctypes.byref(started_at), unused, unused, unused)
        return not 0 < entry.made_at < started_at.value and api.user_of(process) == api.user_sid()


LOOK_UPS = (_look_up,)
