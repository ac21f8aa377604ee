"""Watches on Windows, which tells only of what happens inside a folder.

So a file's watch is one of its folder, for that name. A watched folder can be renamed or removed, but none above it.
One thread waits for all the watches of a process, and hands what it hears to their loops.
"""

import asyncio
import ctypes
import os
import re
import struct
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from functools import cache
from pathlib import Path

from mcp_durable.platform.changes import Change
from mcp_durable.platform.windows import api, files

assert sys.platform == "win32"

NAMES = 0x1 | 0x2
_CONTENT = 0x4 | 0x8 | 0x10 | 0x100  # attributes, size, the time of writing, and who may open it
REMOVED = 2
UNKNOWN = 0, ""
"""The event that stands for those which were lost, and for the end of the folder."""

_LIST_FOLDER, _OVERLAPPED = 0x1, 0x40000000
_TOO_MANY_CHANGES = 1022
_FOREVER = 0xFFFFFFFF
_EVENT = struct.Struct("<III")  # how far on the next one is, what happened, and the size of the name
_SHORT_NAME = re.compile(r"[^.]{1,6}~\d+(\.[^.]{1,3})?")

_join_port = api.checked(api.kernel32, "CreateIoCompletionPort", HANDLE, HANDLE, HANDLE, ctypes.c_size_t, DWORD)
_next_completion = api.declare(api.kernel32, "GetQueuedCompletionStatus", BOOL, HANDLE, LPVOID, LPVOID, LPVOID, DWORD)
_read_changes = api.checked(
    api.kernel32, "ReadDirectoryChangesW", BOOL, HANDLE, LPVOID, DWORD, BOOL, DWORD, LPVOID, LPVOID, LPVOID
)

_reading: dict[int, "FolderWatch"] = {}
"""By their keys. The kernel has their buffers until it reports on them, even if they were closed."""


@cache
def _port() -> int:
    port: int = _join_port(api.INVALID_HANDLE, None, 0, 1)
    threading.Thread(target=_hand_over, args=(port,), name="watches", daemon=True).start()
    return port


def _hand_over(port: int) -> None:
    size, key, read = DWORD(), ctypes.c_size_t(), LPVOID()
    while True:
        worked = _next_completion(port, ctypes.byref(size), ctypes.byref(key), ctypes.byref(read), _FOREVER)
        goes_on = bool(worked) or ctypes.get_last_error() == _TOO_MANY_CHANGES
        if read.value and (watch := _reading.pop(key.value, None)):
            with suppress(RuntimeError):  # its loop has closed
                watch.loop.call_soon_threadsafe(watch.completed, size.value if worked else 0, goes_on)


def _events(found: bytes) -> Iterator[tuple[int, str]]:
    while found:
        onward, action, size = _EVENT.unpack_from(found)
        yield action, found[_EVENT.size : _EVENT.size + size].decode("utf-16-le", "surrogatepass")
        found = found[onward:] if onward else b""


class FolderWatch:
    def __init__(self, folder: Path, kinds: int, on_event: Callable[[int, str], None]) -> None:
        """`on_event` gets what happened, and to which name. Raises `OSError`."""
        self.loop = asyncio.get_running_loop()
        self._kinds = kinds
        self._on_event = on_event
        self._buffer = (DWORD * 1024)()
        self._overlapped = api.Overlapped()
        self._handle: int | None = files.open_handle(folder, _LIST_FOLDER, flags=files.MAY_BE_A_FOLDER | _OVERLAPPED)
        try:
            _join_port(self._handle, _port(), id(self), 0)
            self._read()
        except OSError:
            self.close()
            raise

    def _read(self) -> None:
        """Between two reads, the kernel keeps the changes."""
        _reading[id(self)] = self
        try:
            room = self._buffer, ctypes.sizeof(self._buffer)
            _read_changes(self._handle, *room, False, self._kinds, None, ctypes.byref(self._overlapped), None)
        except OSError:
            _reading.pop(id(self), None)
            raise

    def completed(self, size: int, goes_on: bool) -> None:
        if self._handle is None:
            return
        events = dict.fromkeys(_events(bytes(self._buffer)[:size])) or [UNKNOWN]
        if goes_on:
            try:
                self._read()
            except OSError:
                goes_on = False
        if not goes_on:
            self.close()  # a folder that is being removed may be waiting for that
            self._on_event(*UNKNOWN)
            return
        for event in events:
            if self._handle is not None:
                self._on_event(*event)

    def close(self) -> None:
        if self._handle is not None:
            api.close_handle(self._handle)
            self._handle = None


class Watch:
    """Of whatever has this path. A write is told of when its writer closes the file, at the latest."""

    def __init__(self, path: str | os.PathLike[str], changes: Change, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the name of a file in the folder, or "" for the folder itself and when events were lost.

        Raises `OSError`.
        """
        self._path = Path(path)
        self._on_change = on_change
        with ExitStack() as watches:
            if changes & Change.NAMES:
                watches.callback(FolderWatch(self._path, NAMES, self._inside).close)
            if changes & ~Change.NAMES and self._path.name:
                kinds = NAMES | _CONTENT if changes & (Change.WRITTEN | Change.TOUCHED) else NAMES
                watches.callback(FolderWatch(self._path.parent, kinds, self._beside).close)
            self._path.lstat()  # it may have gone before the watch began
            self.close = watches.pop_all().close

    def _inside(self, _: int, name: str) -> None:
        self._on_change("" if _SHORT_NAME.fullmatch(name) else name)

    def _beside(self, _: int, name: str) -> None:
        """Either name may be the short one that Windows makes for old programs."""
        ours = self._path.name
        if name.casefold() in (ours.casefold(), "") or _SHORT_NAME.fullmatch(name) or _SHORT_NAME.fullmatch(ours):
            self._on_change("")
