"""Calling Windows: declaring its functions, raising its errors, and who this user is.

A function that only one module calls is declared there. A launcher loads this, so it imports little.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import wintypes
from functools import cache

assert sys.platform == "win32"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ctypes import _NamedFuncPointer as Function

# Our own instances, so that no library's declarations meet ours.
kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
advapi32 = ctypes.WinDLL("advapi32", use_last_error=True)

INVALID_HANDLE = wintypes.HANDLE(-1).value
PROCESS_QUERY_LIMITED_INFORMATION = 0x1000
_TOKEN_QUERY, _TOKEN_USER = 0x8, 1
_LARGEST_TOKEN_USER = 128  # a pointer, its flags, and a SID of at most 68 bytes


class Overlapped(ctypes.Structure):
    _fields_ = (
        ("status", ctypes.c_size_t),
        ("transferred", ctypes.c_size_t),
        ("offset", wintypes.DWORD),
        ("offset_high", wintypes.DWORD),
        ("event", wintypes.HANDLE),
    )


class SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("inherit", wintypes.BOOL))


def last_error() -> OSError:
    """Its `winerror` is Windows' own number, and its class goes by that, as `FileNotFoundError` does."""
    return ctypes.WinError(ctypes.get_last_error())


def declare(library: ctypes.WinDLL, name: str, result: type | None, *arguments: type) -> "Function":
    """A function whose result is for its caller to judge. Each declaration is separate from any other."""
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


def checked(library: ctypes.WinDLL, name: str, result: type, *arguments: type) -> "Function":
    """A function that fails with zero, null or `INVALID_HANDLE_VALUE`. This one raises `OSError` then."""
    function = declare(library, name, result, *arguments)
    function.errcheck = _raise_if_failed  # type: ignore[assignment]
    return function


def _raise_if_failed(result: int | None, *_: object) -> int:
    if not result or result == INVALID_HANDLE:
        raise last_error()
    return result


close_handle = declare(kernel32, "CloseHandle", wintypes.BOOL, wintypes.HANDLE)
local_free = declare(kernel32, "LocalFree", wintypes.LPVOID, wintypes.LPVOID)
current_process = declare(kernel32, "GetCurrentProcess", wintypes.HANDLE)
open_process = checked(kernel32, "OpenProcess", wintypes.HANDLE, wintypes.DWORD, wintypes.BOOL, wintypes.DWORD)
_open_token = checked(advapi32, "OpenProcessToken", wintypes.BOOL, wintypes.HANDLE, wintypes.DWORD, wintypes.PHANDLE)
_read_token = checked(
    advapi32,
    "GetTokenInformation",
    wintypes.BOOL,
    *(wintypes.HANDLE, ctypes.c_int, wintypes.LPVOID, wintypes.DWORD, wintypes.PDWORD),
)
_sid_to_text = checked(advapi32, "ConvertSidToStringSidW", wintypes.BOOL, wintypes.LPVOID, wintypes.LPVOID)
_parse_descriptor = checked(
    advapi32,
    "ConvertStringSecurityDescriptorToSecurityDescriptorW",
    wintypes.BOOL,
    *(wintypes.LPCWSTR, wintypes.DWORD, wintypes.LPVOID, wintypes.LPVOID),
)


@contextmanager
def closing_handle(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        close_handle(handle)


@contextmanager
def token_of(process: int) -> Iterator[int]:
    """`process` is a handle."""
    token = wintypes.HANDLE()
    _open_token(process, _TOKEN_QUERY, ctypes.byref(token))
    with closing_handle(token.value or 0) as handle:
        yield handle


def sid_text(address: int) -> str:
    """As in `S-1-5-18`."""
    text = wintypes.LPWSTR()
    _sid_to_text(address, ctypes.byref(text))
    try:
        return text.value or ""
    finally:
        local_free(text)


def user_of(process: int) -> str:
    """The SID of the user as whom a process runs. `process` is a handle."""
    found = ctypes.create_string_buffer(_LARGEST_TOKEN_USER)
    with token_of(process) as token:
        _read_token(token, _TOKEN_USER, found, len(found), ctypes.byref(wintypes.DWORD()))
    return sid_text(ctypes.c_size_t.from_buffer(found).value)


@cache
def user_sid() -> str:
    return user_of(current_process())


@cache
def attributes_from(text: str) -> SecurityAttributes:
    """`text` is a security descriptor in SDDL. A handle that is made with them is not inherited."""
    descriptor = wintypes.LPVOID()
    _parse_descriptor(text, 1, ctypes.byref(descriptor), None)  # it is kept for the life of the process
    return SecurityAttributes(ctypes.sizeof(SecurityAttributes), descriptor, False)


def private_file_attributes(*, folder: bool = False) -> SecurityAttributes:
    """The list is protected, so nothing is added to it from the folder above. A `folder` passes it on to what it holds.

    It also admits the file's owner, whoever that turns out to be: a file server may know this user by another account.
    """
    passed_on = "OICI" if folder else ""
    return attributes_from("D:P" + "".join(f"(A;{passed_on};FA;;;{who})" for who in (user_sid(), "SY", "OW")))
