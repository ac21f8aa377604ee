"""A launcher's named pipes.

A channel is always a pair of ends that the launcher has made. A worker of its own is started with one. A shared worker
listens at a named pipe, where the launcher says only which of its handles is that end, and the worker takes it out of
the launcher's process. So whoever holds the name learns nothing, unless it could read the launcher's memory anyway.

Descriptors travel the same way: each is the number of a handle in the launcher, and the worker does the copying.
"""

import ctypes
import msvcrt
import os
import struct
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID

from mcp_durable.platform.windows import api, confinement, transfers

assert sys.platform == "win32"

HEADER = struct.Struct("<II")
"""Of a frame: how many handles follow, and then how many bytes."""
HANDLE_NUMBER = struct.Struct("<Q")

_DUPLEX, _FIRST_INSTANCE, _OVERLAPPED, _REJECT_REMOTE_CLIENTS = 0x3, 0x80000, 0x40000000, 0x8
_READ_AND_WRITE, _OPEN_EXISTING = 0xC0000000, 3
_NO_IMPERSONATION = 0x110000  # SECURITY_SQOS_PRESENT, SECURITY_IDENTIFICATION
_KERNEL_OBJECT, _OWNER = 6, 1
_NOT_FOUND, _DENIED, _BUSY = 2, 5, 231
_BUFFER = 64 * 1024
_PATIENCE = 20.0
"""For a worker that is still starting."""
_MOST_REFUSALS = 3

_create_pipe = api.checked(api.kernel32, "CreateNamedPipeW", HANDLE, LPCWSTR, *[DWORD] * 6, LPVOID)
_create_file = api.checked(api.kernel32, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_wait_for_pipe = api.declare(api.kernel32, "WaitNamedPipeW", BOOL, LPCWSTR, DWORD)
_security_of = api.declare(api.advapi32, "GetSecurityInfo", DWORD, HANDLE, ctypes.c_int, DWORD, *[LPVOID] * 5)


def frame(data: bytes, handles: Sequence[int]) -> bytes:
    return b"".join([HEADER.pack(len(handles), len(data)), *map(HANDLE_NUMBER.pack, handles), data])


def descriptor_of(handle: int) -> int:
    """It owns the handle, and changes no byte."""
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


class Channel:
    def __init__(self, handle: int) -> None:
        self._handle = handle

    def send(self, data: bytes, descriptors: Sequence[int] = ()) -> None:
        """The descriptors must stay open until the worker has answered."""
        transfers.write(self._handle, frame(data, [msvcrt.get_osfhandle(each) for each in descriptors]))

    def receive(self, most_descriptors: int) -> tuple[bytes, list[int]]:
        """Raises `OSError` once the worker has gone."""
        count, size = HEADER.unpack(self._read(HEADER.size))
        handles = HANDLE_NUMBER.iter_unpack(self._read(count * HANDLE_NUMBER.size))
        return self._read(size), [descriptor_of(handle) for (handle,) in handles]

    def _read(self, size: int) -> bytes:
        buffer, filled = memoryview(bytearray(size)), 0
        while filled < size:
            filled += transfers.read_into(self._handle, buffer[filled:])
        return bytes(buffer)

    def is_readable(self, timeout: float) -> bool:
        with suppress(OSError):
            transfers.wait_for_bytes(self._handle, timeout)
        return transfers.waiting_bytes(self._handle) != 0

    def peer_is_suspended(self) -> bool:
        """Windows has no Ctrl-Z."""
        return False

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            api.close_handle(handle)


def obstacle() -> str | None:
    """Why no channel can have a name here, if none can."""
    return None


def _listen(path: str, security: object) -> int:
    """It has one instance, so no other process can add one. Raises `OSError` if the name is taken."""
    mode = _DUPLEX | _FIRST_INSTANCE | _OVERLAPPED
    handle: int = _create_pipe(path, mode, _REJECT_REMOTE_CLIENTS, 1, _BUFFER, _BUFFER, 0, security)
    return handle


def _open(path: str) -> int:
    handle: int = _create_file(path, _READ_AND_WRITE, 0, None, _OPEN_EXISTING, _OVERLAPPED | _NO_IMPERSONATION, None)
    return handle


@contextmanager
def _new_pair() -> Iterator[tuple[Channel, int]]:
    """Our end, and a descriptor for the worker's, which is closed after the block."""
    path = rf"\\.\pipe\LOCAL\mcp-durable-{os.urandom(16).hex()}"  # an AppContainer may use no other names
    ours = Channel(_listen(path, None))
    try:
        theirs = descriptor_of(_open(path))  # this fails if anyone else was quicker
        try:
            yield ours, theirs
        finally:
            os.close(theirs)
    except BaseException:
        ours.close()
        raise


def pair(start: Callable[[int], None]) -> Channel:
    """To the worker that `start` starts with the other end."""
    with _new_pair() as (ours, theirs):
        start(theirs)
    return ours


def path_of(name: str) -> str:
    return rf"\\.\pipe\mcp-durable-{api.user_sid()}-{name}"


def connect(name: str, start: Callable[[int], None]) -> Channel:
    """To the worker that has this name. If none has, `start` is given the listening end, to start one with.

    Of any number of callers at once, one starts it. Raises `OSError`.
    """
    for _ in range(_MOST_REFUSALS):
        door = _open_door(path_of(name), start)
        with api.closing_handle(door), _new_pair() as (ours, theirs):
            _offer(door, theirs)
        if not ours.is_readable(0):  # or else it has ended, because nobody took the other end
            return ours
        ours.close()
    raise ConnectionRefusedError("the worker does not take this launcher")


def _offer(door: int, end: int) -> None:
    """Returns when the worker has hung up, whether or not it took the end."""
    try:
        transfers.write(door, HANDLE_NUMBER.pack(msvcrt.get_osfhandle(end)), _PATIENCE)
        transfers.wait_for_bytes(door, _PATIENCE)
    except TimeoutError:
        raise
    except OSError:
        return


def _open_door(path: str, start: Callable[[int], None]) -> int:
    give_up, has_started = time.monotonic() + _PATIENCE, False
    while time.monotonic() < give_up:
        try:
            return _own(_open(path))
        except OSError as error:
            if error.winerror == _BUSY:
                _wait_for_pipe(path, 100)
            elif error.winerror == _NOT_FOUND and not has_started:
                has_started = _start_listening(path, start)
            else:
                raise
    raise TimeoutError("the worker does not answer")


def _start_listening(path: str, start: Callable[[int], None]) -> bool:
    """False if the name is taken: another launcher was quicker, or a dead worker's caller still holds it."""
    user, level = api.user_sid(), confinement.integrity()
    # The label keeps out this user's own processes of a lower integrity level.
    security = api.attributes_from(f"O:{user}D:P(A;;FA;;;{user})S:(ML;;NWNR;;;{level})")
    try:
        listening = descriptor_of(_listen(path, byref(security)))
    except OSError as error:
        if error.winerror not in (_DENIED, _BUSY):
            raise
        time.sleep(0.01)
        return False
    try:
        start(listening)
    finally:
        os.close(listening)
    return True


def _own(door: int) -> int:
    """Raises `PermissionError`, and closes it, if another user has made the pipe."""
    owner, descriptor = LPVOID(), LPVOID()
    failed = _security_of(door, _KERNEL_OBJECT, _OWNER, byref(owner), None, None, None, byref(descriptor))
    is_ours = not failed and owner.value is not None and api.sid_text(owner.value) == api.user_sid()
    api.local_free(descriptor)
    if not is_ours:
        api.close_handle(door)
        raise PermissionError("another user has taken the worker's name")
    return door
