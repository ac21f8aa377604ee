"""Files on Windows. `platform.files` says what each function promises.

There a file that is open cannot be renamed, replaced or removed unless whoever opened it has allowed that, and Python's
`open` does not. Ours does. Virus scanners and editors hold files for a moment too, so what is refused is tried again.
"""

import ctypes
import msvcrt
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR
from pathlib import Path
from typing import TypeVar

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

T = TypeVar("T")

PRIVACY_ADVICE = "Use a --home of its own, in a new folder on an NTFS disk."

READ, WRITE = 0x80000000, 0x40000000
_APPEND, _DELETE, _READ_ATTRIBUTES = 0x4, 0x10000, 0x80
SHARE_ALL = 0x7
_CREATE_NEW, OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
MAY_BE_A_FOLDER, _NOT_THROUGH_A_LINK = 0x2000000, 0x200000
_TEMPORARY, _DELETE_ON_CLOSE = 0x100, 0x4000000
_BASIC_INFO, _RENAME_INFO_EX = 0, 22
_REPLACE_EVEN_IF_OPEN = 0x1 | 0x2
_SECONDS_FROM_1601_TO_1970 = 11_644_473_600

_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32
_PATIENCE = 2.0
_PATIENCE_IF_DENIED = 0.05
"""Opening a file is also denied while it is being removed. Mostly a denial is meant, though."""

_FORBIDDEN = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|[. ]\Z|\A(CON|PRN|AUX|NUL|CON(IN|OUT)\$|(COM|LPT)[0-9¹²³]) *(\.|\Z)', re.I
)

_create_file = api.declare(api.kernel32, "CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
_create_folder = api.declare(api.kernel32, "CreateDirectoryW", BOOL, LPCWSTR, LPVOID)
_get_info = api.checked(api.kernel32, "GetFileInformationByHandleEx", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_set_info = api.declare(api.kernel32, "SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
_get_user_name = api.checked(api.advapi32, "GetUserNameW", BOOL, LPWSTR, LPVOID)

sync = os.fsync


def _error_about(path: str | Path) -> OSError:
    error = api.last_error()
    error.filename = os.fspath(path)
    return error


def _patiently(action: Callable[[], T], *, if_denied: float = _PATIENCE) -> T:
    patience = {_SHARING_VIOLATION: _PATIENCE, _ACCESS_DENIED: if_denied}
    began, pause = time.monotonic(), 0.001
    while True:
        try:
            return action()
        except PermissionError as error:
            if time.monotonic() - began >= patience.get(error.winerror, 0):
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def open_handle(path: str | Path, access: int, how: int = OPEN_EXISTING, flags: int = 0, share: int = SHARE_ALL) -> int:
    """A file that this makes is private."""
    name = os.fspath(path)
    if "\0" in name:
        raise ValueError("embedded null character")
    handle: int = _create_file(name, access, share, ctypes.byref(api.private_file_attributes()), how, flags, None)
    if handle == api.INVALID_HANDLE:
        raise _error_about(name)
    return handle


def _descriptor_for(handle: int) -> int:
    try:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)  # it is binary unless text is asked for
    except BaseException:
        api.close_handle(handle)
        raise


def open_file(path: str | Path, flags: int) -> int:
    access = READ  # a lock needs that, or the right to write anywhere
    if flags & os.O_APPEND:
        access |= _APPEND  # with no other right to write, each write goes to the end in one step
    elif flags & (os.O_WRONLY | os.O_RDWR):
        access |= WRITE
    how = OPEN_EXISTING
    if flags & os.O_CREAT:
        how = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS
    descriptor = _descriptor_for(_patiently(lambda: open_handle(path, access, how), if_denied=_PATIENCE_IF_DENIED))
    try:
        if flags & os.O_TRUNC:
            os.ftruncate(descriptor, 0)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def passing_file(path: Path) -> int:
    """The descriptor of a new file that nobody else can open or remove. It goes when it is closed, even by a kill."""
    return _descriptor_for(open_handle(path, READ | WRITE, _CREATE_NEW, _TEMPORARY | _DELETE_ON_CLOSE, share=0))


def memory_file(name: str) -> int:
    import tempfile

    return passing_file(Path(tempfile.gettempdir(), f"{name}-{os.urandom(8).hex()}"))


def open_folder(path: Path) -> int:
    return _descriptor_for(open_handle(path, WRITE, flags=MAY_BE_A_FOLDER))


def make_folder(path: Path) -> None:
    if not _create_folder(str(path), ctypes.byref(api.private_file_attributes(folder=True))):
        raise _error_about(path)


def unlink(path: str | Path) -> None:
    _patiently(lambda: os.unlink(path), if_denied=_PATIENCE_IF_DENIED)


def replace(source: str | Path, target: str | Path) -> None:
    def attempt() -> None:
        try:
            os.replace(source, target)
        except PermissionError:
            if not _replace_open_file(source, target):
                raise

    _patiently(attempt)


rename = replace


def _replace_open_file(source: str | Path, target: str | Path) -> bool:
    """`MoveFileEx` never replaces a file that is open. This does, on NTFS since Windows 10, if its holders allow it."""
    name = os.path.abspath(target).encode("utf-16-le", "surrogatepass")
    request = struct.pack("IPI", _REPLACE_EVEN_IF_OPEN, 0, len(name)) + name + bytes(4)
    with api.closing_handle(open_handle(source, _DELETE, flags=_NOT_THROUGH_A_LINK)) as handle:
        return bool(_set_info(handle, _RENAME_INFO_EX, ctypes.create_string_buffer(request), len(request)))


def user_name() -> str:
    """In small letters, since Windows may spell it as it was typed at the latest sign-in."""
    name = ctypes.create_unicode_buffer(257)
    _get_user_name(name, ctypes.byref(DWORD(len(name))))
    return str(name.value).lower()


def exposure(folder: Path) -> str | None:
    from mcp_durable.platform.windows import access

    strangers = access.strangers(folder)
    return f"open to {', '.join(strangers)}" if strangers else None


def close_to_others(folder: Path) -> None:
    from mcp_durable.platform.windows import access

    if not is_for_everyone(folder):
        access.make_private(folder)


def is_for_everyone(folder: Path) -> bool:
    """Windows has no mark for that, so these are known by where they are."""
    real = Path(os.path.realpath(folder))
    shared = [Path(os.environ[name]) for name in ("PUBLIC", "ProgramData") if os.environ.get(name)]
    return real == real.parent or real in (*shared, Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "Temp"))


def copy_access(source: Path, target: Path) -> None:
    from mcp_durable.platform.windows import access

    try:
        access.copy(source, target)
    except OSError as error:
        if error.winerror not in (1, 50):  # its file system keeps no lists
            raise


def is_allowed_name(name: str) -> bool:
    return not _FORBIDDEN.search(name)


def changed_at(path: Path, *, follow_symlinks: bool = True) -> float:
    """`st_ctime` is when it was made."""
    flags = MAY_BE_A_FOLDER if follow_symlinks else MAY_BE_A_FOLDER | _NOT_THROUGH_A_LINK
    times = (ctypes.c_int64 * 5)()  # made, read, written and changed, and then its attributes
    with api.closing_handle(open_handle(path, _READ_ATTRIBUTES, flags=flags)) as handle:
        _get_info(handle, _BASIC_INFO, times, ctypes.sizeof(times))
    return float(max(times[0], times[3] or times[2]) / 10**7 - _SECONDS_FROM_1601_TO_1970)  # FAT knows only of writes


def birth(path: Path) -> str:
    """NTFS counts each reuse of a file's record into its number."""
    return str(path.stat().st_ino)
