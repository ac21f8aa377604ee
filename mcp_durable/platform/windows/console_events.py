"""A console's control events, which Windows has for signals. Each is handled on a new thread of the system's."""

import atexit
import ctypes
import sys
import time
from collections.abc import Callable, Iterable
from ctypes.wintypes import BOOL, DWORD

from mcp_durable.platform.windows import api, session_end

assert sys.platform == "win32"

_CTRL_C, _CTRL_BREAK, _CLOSE, _LOGOFF, _SHUTDOWN = 0, 1, 2, 5, 6
INTERRUPTS = (_CTRL_C,)
TERMINATIONS = (_CTRL_BREAK, _CLOSE, _LOGOFF, _SHUTDOWN)
_LONGER_THAN_ALLOWED = 60.0

_Handler = ctypes.WINFUNCTYPE(BOOL, DWORD)
_set_handler = api.checked(api.kernel32, "SetConsoleCtrlHandler", BOOL, _Handler, BOOL)
_callbacks: dict[int, Callable[[], object]] = {}


def _handle(event: int) -> bool:
    """False leaves the event to Python, and then to the system, which ends the process."""
    try:
        _callbacks[event]()
    except (KeyError, RuntimeError):  # nobody asked for it, or their loop has closed
        return False
    if event in (_CLOSE, _LOGOFF, _SHUTDOWN):
        time.sleep(_LONGER_THAN_ALLOWED)  # Windows ends the process when this returns, or else some seconds later
    return True


_handler = _Handler(_handle)


def on(events: Iterable[int], callback: Callable[[], object]) -> None:
    is_first, heard_logoff = not _callbacks, _LOGOFF in _callbacks
    _callbacks.update(dict.fromkeys(events, callback))
    if is_first:
        _set_handler(_handler, True)
        atexit.register(_set_handler, _handler, False)
    if _LOGOFF in _callbacks and not heard_logoff:
        session_end.watch(lambda: _handle(_LOGOFF))
