"""Which volume a path lies on."""

import ctypes
import os
import sys
from ctypes.wintypes import BOOL, DWORD, LPCWSTR, LPVOID, LPWSTR, UINT

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_REMOTE_DRIVE = 4
_LONGEST_PATH = 2**15

_root_of = api.checked(api.kernel32, "GetVolumePathNameW", BOOL, LPCWSTR, LPWSTR, DWORD)
_drive_type = api.declare(api.kernel32, "GetDriveTypeW", UINT, LPCWSTR)
_get_room = api.checked(api.kernel32, "GetDiskFreeSpaceExW", BOOL, LPCWSTR, LPVOID, LPVOID, LPVOID)
_describe = api.declare(
    api.kernel32, "GetVolumeInformationW", BOOL, LPCWSTR, LPWSTR, DWORD, *[LPVOID] * 3, LPWSTR, DWORD
)


def free_room(folder: str) -> int:
    """`shutil.disk_usage` overlooks a quota."""
    room = ctypes.c_uint64()
    _get_room(os.path.join(folder, ""), ctypes.byref(room), None, None)
    return room.value


def describe(path: str) -> tuple[str | None, bool]:
    """Its file system, and whether it is a network's. A share calls itself NTFS, so its address stands for that."""
    drive = os.path.splitdrive(path)[0]
    if drive.startswith("\\\\") and not drive.endswith((":", "}")):  # those are long ways to name a local volume
        return drive, True
    root, kind = ctypes.create_unicode_buffer(_LONGEST_PATH), ctypes.create_unicode_buffer(261)
    _root_of(path, root, len(root))
    if _drive_type(root) == _REMOTE_DRIVE:
        return f"the mapped drive {root.value}", True
    _describe(root, None, 0, None, None, None, kind, len(kind))
    return kind.value or None, False
