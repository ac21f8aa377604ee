"""Hearing of a logoff or a shutdown.

Windows sends no console event for those to a process that has loaded `user32.dll`, as ctypes makes it do. It tells the
process's windows instead. So this keeps one, which is never shown.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref
from ctypes.wintypes import ATOM, BOOL, DWORD, HANDLE, HWND, INT, LPARAM, LPCWSTR, LPVOID, MSG, UINT, WPARAM

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

_NAME = "mcp-durable"
_END_SESSION = 0x16
_BEFORE_OTHER_PROGRAMS = 0x3FF

_Procedure = ctypes.WINFUNCTYPE(LPARAM, HWND, UINT, WPARAM, LPARAM)


class _WindowClass(ctypes.Structure):
    _fields_ = (
        ("style", UINT),
        ("procedure", _Procedure),
        ("extra_bytes", INT * 2),
        ("module", HANDLE),
        ("looks", HANDLE * 3),
        ("menu", LPCWSTR),
        ("name", LPCWSTR),
    )


def watch(on_end: Callable[[], object]) -> None:
    """`on_end` is called on another thread. Windows may end the process as soon as it returns."""
    threading.Thread(target=_keep_window, args=[on_end], name="session", daemon=True).start()


def _keep_window(on_end: Callable[[], object]) -> None:
    with suppress(OSError):  # with no desktop there is no window, and then the console's events do come
        user32 = ctypes.WinDLL("user32", use_last_error=True)
        by_default = api.declare(user32, "DefWindowProcW", LPARAM, HWND, UINT, WPARAM, LPARAM)
        register = api.checked(user32, "RegisterClassW", ATOM, LPVOID)
        create = api.checked(user32, "CreateWindowExW", HWND, DWORD, LPCWSTR, LPCWSTR, DWORD, *[INT] * 4, *[HANDLE] * 4)
        next_message = api.declare(user32, "GetMessageW", BOOL, LPVOID, HWND, UINT, UINT)
        dispatch = api.declare(user32, "DispatchMessageW", LPARAM, LPVOID)
        own_module = api.declare(api.kernel32, "GetModuleHandleW", HANDLE, LPCWSTR)
        set_order = api.declare(api.kernel32, "SetProcessShutdownParameters", BOOL, DWORD, DWORD)

        def handle(window: int, message: int, first: int, second: int) -> int:
            if message == _END_SESSION and first:
                on_end()
            return int(by_default(window, message, first, second))

        kind = _WindowClass(procedure=_Procedure(handle), module=own_module(None), name=_NAME)
        register(byref(kind))
        create(0, _NAME, _NAME, 0, 0, 0, 0, 0, None, None, kind.module, None)
        set_order(_BEFORE_OTHER_PROGRAMS, 0)  # so that its servers are still there to finish their calls
        message = MSG()
        while next_message(byref(message), None, 0, 0) > 0:
            dispatch(byref(message))
