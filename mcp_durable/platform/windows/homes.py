"""The default home on Windows.

It is not in AppData. A packaged app, as Claude Desktop and the Store's Python are, sees a private copy of that folder,
and so do its children. A command in a terminal would then find another journal than the editor's worker has.
"""

import ctypes
import os
import sys
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID, LPWSTR

from mcp_durable.platform.windows import api

assert sys.platform == "win32"


def default() -> str:
    return os.path.abspath(os.path.join(os.environ.get("USERPROFILE") or _profile(), ".mcp-durable"))


def _profile() -> str:
    """For a client that passes on no variables."""
    ask = api.checked(
        ctypes.WinDLL("userenv", use_last_error=True), "GetUserProfileDirectoryW", BOOL, HANDLE, LPWSTR, LPVOID
    )
    found = ctypes.create_unicode_buffer(2**15)
    with api.token_of(api.current_process()) as token:
        ask(token, found, ctypes.byref(DWORD(len(found))))
    return str(found.value)
