"""Reading and writing a pipe's handle, and waiting until that is done.

Whoever made a pipe chose whether it is overlapped, and these work either way. A handle that is not overlapped does one
thing at a time: while a thread waits in it, any other use of it waits too, but for `cancel`.
"""

import ctypes
import msvcrt
import sys
from collections.abc import Callable
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_WAIT_TIMEOUT = 0x102
_MORE_DATA, _IO_PENDING = 234, 997
_CANNOT_TELL = (1, 5, 50)  # not its function, denied, not supported
_FILE_TYPE_PIPE = 3

_read_file = api.declare(api.kernel32, "ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_write_file = api.declare(api.kernel32, "WriteFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID)
_result_of = api.declare(api.kernel32, "GetOverlappedResult", BOOL, HANDLE, LPVOID, LPVOID, BOOL)
_new_event = api.checked(api.kernel32, "CreateEventW", HANDLE, LPVOID, BOOL, BOOL, LPVOID)
_wait_for = api.declare(api.kernel32, "WaitForSingleObject", DWORD, HANDLE, DWORD)
_cancel = api.declare(api.kernel32, "CancelIoEx", BOOL, HANDLE, LPVOID)
_peek = api.checked(api.kernel32, "PeekNamedPipe", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID, LPVOID)
_flush = api.checked(api.kernel32, "FlushFileBuffers", BOOL, HANDLE)
_type_of = api.declare(api.kernel32, "GetFileType", DWORD, HANDLE)


def complete(handle: int, begin: Callable[[object], int], timeout: float | None = None) -> int:
    """Begin an operation, given its OVERLAPPED, and return how many bytes it moved. At the timeout it is cancelled."""
    with api.closing_handle(_new_event(None, True, False, None)) as event:
        # The lowest bit keeps the result from a completion port that another process may have tied the handle to.
        overlapped, moved = api.Overlapped(event=event | 1), DWORD()
        if not begin(byref(overlapped)) and ctypes.get_last_error() not in (_IO_PENDING, _MORE_DATA):
            raise api.last_error()
        is_late = timeout is not None and _wait_for(event, round(timeout * 1000)) == _WAIT_TIMEOUT
        if is_late:
            _cancel(handle, byref(overlapped))
        if not _result_of(handle, byref(overlapped), byref(moved), True) and ctypes.get_last_error() != _MORE_DATA:
            raise TimeoutError("the other end of the pipe does not answer") if is_late else api.last_error()
    return moved.value


def read_into(handle: int, buffer: memoryview, timeout: float | None = None) -> int:
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return complete(handle, lambda overlapped: _read_file(handle, address, len(buffer), None, overlapped), timeout)


def wait_for_bytes(handle: int, timeout: float | None = None) -> None:
    """A read of nothing, which ends when there is something to read."""
    nowhere = ctypes.c_char()
    complete(handle, lambda overlapped: _read_file(handle, byref(nowhere), 0, None, overlapped), timeout)


def write(handle: int, data: bytes, timeout: float | None = None) -> int:
    return complete(handle, lambda overlapped: _write_file(handle, data, len(data), None, overlapped), timeout)


def wait_until_read(handle: int) -> None:
    """Until the other end has read all that was written, if it can tell. Raises `OSError` if it is closed first."""
    try:
        _flush(handle)
    except OSError as error:
        if error.winerror not in _CANNOT_TELL:
            raise


def waiting_bytes(handle: int) -> int | None:
    """How many can be read at once. `None` when there are none, and the other end is closed."""
    count = DWORD()
    try:
        _peek(handle, None, 0, None, byref(count), None)
    except OSError:
        return None
    return count.value


def cancel(handle: int) -> None:
    """Whatever this process's threads are waiting for in it now."""
    _cancel(handle, None)


def pipe_handle(descriptor: int) -> int | None:
    """`None` for a file, a console or NUL."""
    handle = msvcrt.get_osfhandle(descriptor)
    return handle if _type_of(handle) == _FILE_TYPE_PIPE else None
