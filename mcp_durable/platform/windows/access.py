"""Who may open a file on Windows: reading and setting its access control list.

Windows lets a user pass through a folder that is closed to them, so the list of each file counts. A private folder
passes its list on to what it holds.
"""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import wintypes
from ctypes.wintypes import BOOL, DWORD, LPCWSTR, LPVOID
from pathlib import Path
from typing import NamedTuple

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_FILE_OBJECT = 1
_OWNER, _LIST = 0x1, 0x4
_PROTECT, _UNPROTECT = 0x80000000, 0x20000000
_IS_PROTECTED = 0x1000
_ALLOWS = (0, 9)  # the kinds of entry: plainly, and on a condition
_ENTRY = struct.Struct("<BxxxI")  # its kind and its rights, which its SID follows
_HARMLESS = 0x20 | 0x80 | 0x20000 | 0x100000  # to pass through, to read attributes or the list, and to wait
_EVERYONE = "S-1-1-0"
# The system and the administrators can open anything, as root can. The other two stand for a file's maker and owner.
_TRUSTED = ("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4")

_get = api.declare(api.advapi32, "GetNamedSecurityInfoW", DWORD, LPCWSTR, ctypes.c_int, DWORD, *[LPVOID] * 5)
_set = api.declare(api.advapi32, "SetNamedSecurityInfoW", DWORD, LPCWSTR, ctypes.c_int, DWORD, *[LPVOID] * 4)
_get_control = api.checked(api.advapi32, "GetSecurityDescriptorControl", BOOL, LPVOID, LPVOID, LPVOID)
_get_list = api.checked(api.advapi32, "GetSecurityDescriptorDacl", BOOL, LPVOID, LPVOID, LPVOID, LPVOID)
_get_entry = api.declare(api.advapi32, "GetAce", BOOL, LPVOID, DWORD, LPVOID)


class _Security(NamedTuple):
    """Addresses within a security descriptor. A file with no list is open to everyone."""

    owner: int | None
    entries: int | None
    is_protected: bool


@contextmanager
def _security_of(path: Path) -> Iterator[_Security]:
    owner, entries, descriptor, control = LPVOID(), LPVOID(), LPVOID(), wintypes.WORD()
    wanted = ctypes.byref(owner), None, ctypes.byref(entries), None, ctypes.byref(descriptor)
    if error := _get(str(path), _FILE_OBJECT, _OWNER | _LIST, *wanted):
        raise ctypes.WinError(error)
    try:
        _get_control(descriptor, ctypes.byref(control), ctypes.byref(DWORD()))
        yield _Security(owner.value, entries.value, bool(control.value & _IS_PROTECTED))
    finally:
        api.local_free(descriptor)


def _change(path: Path, what: int, owner: int | None = None, entries: int | None = None) -> None:
    if error := _set(str(path), _FILE_OBJECT, what, owner, None, entries, None):
        raise ctypes.WinError(error)


def _allowed(entries: int) -> Iterator[str]:
    entry, index = LPVOID(), 0
    while _get_entry(entries, index, ctypes.byref(entry)) and entry.value:
        kind, rights = _ENTRY.unpack(ctypes.string_at(entry, _ENTRY.size))
        if kind in _ALLOWS and rights & ~_HARMLESS:
            yield api.sid_text(entry.value + _ENTRY.size)
        index += 1


def strangers(path: Path) -> list[str]:
    """The SIDs of the other users and groups who may open it. Its owner can always change the list, so is one."""
    with _security_of(path) as security:
        found = list(_allowed(security.entries)) if security.entries else [_EVERYONE]
        if security.owner:
            found.append(api.sid_text(security.owner))
    return sorted(set(found) - {api.user_sid(), *_TRUSTED})


def make_private(folder: Path) -> None:
    """What it holds follows, unless that has a list of its own."""
    descriptor, entries = api.private_file_attributes(folder=True).descriptor, LPVOID()
    _get_list(descriptor, ctypes.byref(BOOL()), ctypes.byref(entries), ctypes.byref(BOOL()))
    _change(folder, _LIST | _PROTECT, entries=entries.value)


def copy(source: Path, target: Path) -> None:
    """Between two files of one folder, which therefore inherit the same."""
    with _security_of(source) as security:
        if security.entries:
            _change(target, _LIST | (_PROTECT if security.is_protected else _UNPROTECT), entries=security.entries)
        with suppress(OSError):  # giving a file away takes a privilege
            _change(target, _OWNER, owner=security.owner)
