"""Locks on Windows, as `flock` gives them elsewhere.

A lock there keeps others from reading and writing the bytes that it covers. So it covers one byte, far past the end of
any file. It belongs to the process that took it, and to no child. The system may take a moment to release the locks of
a process that was killed, which therefore seems to live a little longer, and never the reverse.
"""

import ctypes
import errno
import msvcrt
import sys
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_FAIL_AT_ONCE, _EXCLUSIVE = 0x1, 0x2
_LOCK_VIOLATION = 33
_FAR = 2**30  # the upper half of the byte's offset

_lock = api.declare(api.kernel32, "LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
_unlock = api.declare(api.kernel32, "UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)


def _take(descriptor: int, flags: int) -> None:
    if not _lock(msvcrt.get_osfhandle(descriptor), flags, 0, 1, 0, ctypes.byref(api.Overlapped(offset_high=_FAR))):
        if ctypes.get_last_error() == _LOCK_VIOLATION:
            raise BlockingIOError(errno.EAGAIN, "Another process has the lock")
        raise api.last_error()


def take(descriptor: int) -> None:
    _take(descriptor, _FAIL_AT_ONCE | _EXCLUSIVE)


def look(descriptor: int) -> None:
    _take(descriptor, _FAIL_AT_ONCE)
    release(descriptor)  # closing the file would too, but not surely at once


def release(descriptor: int) -> None:
    """Also if it was not taken."""
    _unlock(msvcrt.get_osfhandle(descriptor), 0, 1, 0, ctypes.byref(api.Overlapped(offset_high=_FAR)))


before_closing = release
