"""Windows' clocks, and which boot this is."""

import ctypes
import struct
import sys
import time
from ctypes.wintypes import LONG, LPVOID, ULONG

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_TIME_OF_DAY = 3
_BOOT = struct.Struct("<q24xq8x")  # when it was, and how far setting the clock has moved that since
_TICKS_FROM_1601_TO_1970 = 116_444_736_000_000_000

_query_system = api.declare(ctypes.WinDLL("ntdll"), "NtQuerySystemInformation", LONG, ULONG, LPVOID, ULONG, LPVOID)
_milliseconds_up = api.declare(api.kernel32, "GetTickCount64", ctypes.c_uint64)
# Called as Python's own functions are, without giving up the interpreter's lock.
_read_time = ctypes.PyDLL("kernel32")["GetSystemTimePreciseAsFileTime"]
_read_time.restype, _read_time.argtypes = None, (ctypes.POINTER(ctypes.c_int64),)


def since_boot() -> tuple[str, float]:
    """A boot is named for the time that the clock showed then."""
    found = ctypes.create_string_buffer(_BOOT.size)
    if _query_system(_TIME_OF_DAY, found, len(found), None):
        raise OSError("Windows does not say when it started")
    booted_at, moved = _BOOT.unpack(found.raw)
    return f"{booted_at - moved:x}", _milliseconds_up() / 1000


def _precise_time_ns() -> int:
    ticks = ctypes.c_int64()
    _read_time(ticks)
    return (ticks.value - _TICKS_FROM_1601_TO_1970) * 100


def sharpen() -> None:
    """These are the sources that Python itself uses from 3.13 on."""
    if sys.version_info < (3, 13):
        time.time_ns = _precise_time_ns
        time.time = lambda: _precise_time_ns() / 1e9
        time.monotonic, time.monotonic_ns = time.perf_counter, time.perf_counter_ns
