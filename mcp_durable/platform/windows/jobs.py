"""Job objects, and starting a process inside one.

`subprocess` can only add a process to a job after its start, and a worker that is killed in between would leave it
behind. So this calls `CreateProcess` itself, which since Windows 10 takes the job as an attribute.
"""

import _winapi
import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import wintypes
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from typing import NamedTuple

from mcp_durable.platform.windows import api, variables
from mcp_durable.platform.windows.programs import Invocation

assert sys.platform == "win32"

_ACCOUNTING, _PROCESS_IDS, _EXTENDED_LIMITS = 1, 3, 9
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_HANDLE_LIST, _JOB_LIST = 0x2_0002, 0x2_000D
_UNICODE_ENVIRONMENT, _EXTENDED_STARTUP_INFO = 0x400, 0x8_0000
_QUERY_INFORMATION = 0x400
_MOST_LISTED = 256
_SIZE = ctypes.c_size_t


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", _SIZE * 2),
        ("most_processes", DWORD),
        ("affinity", _SIZE),
        ("priorities", DWORD * 2),
    )


class _Limits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", _SIZE * 4))


class _Accounting(ctypes.Structure):
    _fields_ = (("times", ctypes.c_int64 * 4), ("faults", DWORD), ("total", DWORD), ("active", DWORD), ("ended", DWORD))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", DWORD), ("listed", DWORD), ("ids", _SIZE * _MOST_LISTED))


class _Startup(ctypes.Structure):
    """`STARTUPINFOEXW`."""

    _fields_ = (
        ("size", DWORD),
        ("names", wintypes.LPWSTR * 3),
        ("window", DWORD * 7),
        ("flags", DWORD),
        ("show", wintypes.WORD),
        ("reserved_size", wintypes.WORD),
        ("reserved", LPVOID),
        ("streams", HANDLE * 3),
        ("attributes", LPVOID),
    )


class _Started(ctypes.Structure):
    _fields_ = (("process", HANDLE), ("thread", HANDLE), ("pid", DWORD), ("thread_id", DWORD))


_create_job = api.checked(api.kernel32, "CreateJobObjectW", HANDLE, LPVOID, wintypes.LPCWSTR)
_set_job = api.checked(api.kernel32, "SetInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_query_job = api.declare(api.kernel32, "QueryInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD, LPVOID)
_terminate_job = api.declare(api.kernel32, "TerminateJobObject", BOOL, HANDLE, wintypes.UINT)
_is_in_job = api.declare(api.kernel32, "IsProcessInJob", BOOL, HANDLE, HANDLE, wintypes.PBOOL)
_begin_attributes = api.declare(api.kernel32, "InitializeProcThreadAttributeList", BOOL, LPVOID, DWORD, DWORD, LPVOID)
_set_attribute = api.checked(
    api.kernel32, "UpdateProcThreadAttribute", BOOL, LPVOID, DWORD, _SIZE, LPVOID, _SIZE, *[LPVOID] * 2
)
_end_attributes = api.declare(api.kernel32, "DeleteProcThreadAttributeList", None, LPVOID)
_create_process = api.checked(
    api.kernel32,
    "CreateProcessW",
    BOOL,
    *(wintypes.LPCWSTR, wintypes.LPWSTR, LPVOID, LPVOID, BOOL, DWORD, LPVOID, wintypes.LPCWSTR, LPVOID, LPVOID),
)


class Process(NamedTuple):
    pid: int
    handle: int
    """While it is open, no other process gets that id. It is for the caller to close."""


class Job:
    """Its processes cannot leave it. Windows kills them when its one handle closes, as when this process dies."""

    def __init__(self) -> None:
        """Raises `OSError`."""
        self._handle: int = _create_job(None, None)
        # A crash would otherwise wait in a dialog that nobody sees.
        limits = _Limits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION))
        try:
            _set_job(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        except OSError:
            self.close()
            raise

    def start(self, invocation: Invocation, folder: str, streams: Sequence[int]) -> Process:
        """In a console of its own, which has no window. Of our handles it gets only `streams`. Raises `OSError`."""
        line = ctypes.create_unicode_buffer(invocation.line)
        environment = ctypes.create_unicode_buffer(variables.block(invocation.variables))
        flags = _winapi.CREATE_NO_WINDOW | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUP_INFO
        startup, started = _Startup(ctypes.sizeof(_Startup), flags=_winapi.STARTF_USESTDHANDLES), _Started()
        with ExitStack() as stack:
            inherited = [stack.enter_context(api.closing_handle(_inheritable(each))) for each in streams]
            startup.streams[:] = inherited
            startup.attributes = stack.enter_context(_attributes({_JOB_LIST: [self._handle], _HANDLE_LIST: inherited}))
            given = (None, None, True, flags, environment, folder)
            _create_process(invocation.application, line, *given, ctypes.byref(startup), ctypes.byref(started))
        api.close_handle(started.thread)
        return Process(started.pid, started.process)

    def is_running(self) -> bool:
        """Whether any of its processes is. In doubt, one is."""
        counts = _Accounting()
        is_known = _query_job(self._handle, _ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None)
        return not is_known or counts.active > 0

    def members(self) -> Iterator[Process]:
        """Of a very large job, only some."""
        found = _ProcessIds()
        _query_job(self._handle, _PROCESS_IDS, ctypes.byref(found), ctypes.sizeof(found), None)
        for pid in found.ids[: found.listed]:
            try:
                handle = api.open_process(_QUERY_INFORMATION, False, pid)
            except OSError:
                continue
            if self._has(handle):  # its id may have passed to another since it was listed
                yield Process(pid, handle)
            else:
                api.close_handle(handle)

    def _has(self, process: int) -> bool:
        answer = BOOL()
        return bool(_is_in_job(process, self._handle, ctypes.byref(answer)) and answer)

    def kill(self) -> None:
        _terminate_job(self._handle, 1)

    def close(self) -> None:
        api.close_handle(self._handle)


def _inheritable(handle: int) -> int:
    ours = _winapi.GetCurrentProcess()
    return _winapi.DuplicateHandle(ours, handle, ours, 0, True, _winapi.DUPLICATE_SAME_ACCESS)


@contextmanager
def _attributes(handles: dict[int, list[int]]) -> Iterator[int]:
    """The address of a list of attributes, each of which is some handles."""
    size = _SIZE()
    _begin_attributes(None, len(handles), 0, ctypes.byref(size))  # it fails, and tells the size
    memory = ctypes.create_string_buffer(size.value)
    if not _begin_attributes(memory, len(handles), 0, ctypes.byref(size)):
        raise api.last_error()
    try:
        values = {attribute: (HANDLE * len(each))(*each) for attribute, each in handles.items()}
        for attribute, value in values.items():  # the list only points at them
            _set_attribute(memory, 0, attribute, value, ctypes.sizeof(value), None, None)
        yield ctypes.addressof(memory)
    finally:
        _end_attributes(memory)
