"""A process's confinement, from its access token.

Its job object is no part of this, since no other process can tell which that is. See `detaching.tie`.
"""

import ctypes
import sys
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPVOID

from mcp_durable.platform.windows import api, jobs_around

assert sys.platform == "win32"

# Classes of a token's information.
_GROUPS, _PRIVILEGES, _STATISTICS, _SESSION, _ELEVATION, _INTEGRITY, _IS_APP_CONTAINER = 2, 3, 10, 12, 20, 25, 29
_MEDIUM_INTEGRITY = 0x2000
_LOGON_SIDS = "S-1-5-5-"
_LONGEST_PACKAGE_NAME = 128

_read_token = api.checked(api.advapi32, "GetTokenInformation", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD, LPVOID)
_is_restricted = api.declare(api.advapi32, "IsTokenRestricted", BOOL, HANDLE)
_package_name = api.declare(api.kernel32, "GetPackageFamilyName", LONG, HANDLE, LPVOID, LPVOID)


class _Group(ctypes.Structure):
    _fields_ = (("sid", LPVOID), ("attributes", DWORD))


class _Privilege(ctypes.Structure):
    _fields_ = (("number", DWORD), ("number_high", DWORD), ("attributes", DWORD))


def of() -> str | None:
    return of_process(api.current_process())


def of_process(process: int) -> str | None:
    """`process` is a handle."""
    try:
        with api.token_of(process) as token:
            if (walls := _walls(process, token)) is None:
                return None
            # A logon has its own drive letters and network credentials, and a session its own desktop.
            logon, session = _information(token, _STATISTICS).raw[8:16], _number(token, _SESSION)
            return "\n".join([walls, logon.hex(), str(session)])
    except OSError:
        return None


def sandbox() -> str | None:
    if jobs_around.is_held():
        return None
    try:
        with api.token_of(api.current_process()) as token:
            return _walls(api.current_process(), token)
    except OSError:
        return None


def integrity() -> str:
    """This process's level, as a SID."""
    with api.token_of(api.current_process()) as token:
        return _integrity(token)


def _walls(process: int, token: int) -> str | None:
    """A sandbox's token is not compared with another's. What it can reach is written on the objects, not in it."""
    level = _integrity(token)
    is_low = int(level.rpartition("-")[2]) < _MEDIUM_INTEGRITY
    if is_low or _is_restricted(token) or _number(token, _IS_APP_CONTAINER):
        return None
    identity = [api.user_of(process), level, f"elevated={_number(token, _ELEVATION)}", _package(process)]
    return "\n".join([*identity, *_groups(token), *_privileges(token)])


def _information(token: int, kind: int) -> ctypes.Array[ctypes.c_char]:
    """A list may be large. Anything else must be asked for at exactly its size."""
    size = {_STATISTICS: 56, _SESSION: 4, _ELEVATION: 4, _IS_APP_CONTAINER: 4}.get(kind, 128 * 1024)
    found = ctypes.create_string_buffer(size)
    _read_token(token, kind, found, size, byref(DWORD()))
    return found


def _number(token: int, kind: int) -> int:
    return DWORD.from_buffer(_information(token, kind)).value


def _integrity(token: int) -> str:
    found = _information(token, _INTEGRITY)
    return api.sid_text(_Group.from_buffer(found).sid)


def _groups(token: int) -> list[str]:
    """With their attributes, which say whether one only denies."""
    found = _information(token, _GROUPS)
    groups = (_Group * DWORD.from_buffer(found).value).from_buffer(found, ctypes.alignment(_Group))
    named = (f"{api.sid_text(each.sid)}:{each.attributes}" for each in groups)
    return sorted(each for each in named if not each.startswith(_LOGON_SIDS))


def _privileges(token: int) -> list[str]:
    """Whether or not they are enabled, which a process decides for itself."""
    found = _information(token, _PRIVILEGES)
    privileges = (_Privilege * DWORD.from_buffer(found).value).from_buffer(found, ctypes.alignment(_Privilege))
    return sorted(f"{each.number_high}:{each.number}" for each in privileges)


def _package(process: int) -> str:
    """A packaged app has its own view of some folders, and of the registry. Empty for any other."""
    name = ctypes.create_unicode_buffer(_LONGEST_PACKAGE_NAME)
    _package_name(process, byref(DWORD(len(name))), name)
    return name.value
