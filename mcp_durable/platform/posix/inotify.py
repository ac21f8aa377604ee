"""Watches by inotify, which only Linux has.

A user may have only so many inotify instances, so all the watches of a loop share one.
"""

import asyncio
import errno
import os
import struct
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from mcp_durable.platform.changes import Change

assert sys.platform != "win32"

_UNMOUNTED, _OVERFLOWED, _ENDED = 0x2000, 0x4000, 0x8000
_NOT_THROUGH_A_LINK, _ADDING = 0x2000000, 0x20000000
_EVENT = struct.Struct("iIII")


@cache
def _libc() -> Any:
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "this system has no inotify")
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    import ctypes

    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


class Watch:
    """Of the file or folder that has this path now, whatever it is called later. A link is not followed."""

    def __init__(self, path: str | os.PathLike[str], changes: Change, on_change: Callable[[str], None]) -> None:
        """`on_change` gets the name of a file in the folder, or "" for the folder itself and when events were lost.

        Raises `OSError`.
        """
        self.changes = changes
        self.on_change = on_change
        self.closed = False
        loop = asyncio.get_running_loop()
        self._inotify = _instances.get(loop) or _Inotify(loop)
        self._number = self._inotify.add(path, self)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._inotify.remove(self._number, self)


class _Inotify:
    """It is open for as long as it has a watch."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._descriptor = _checked(_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._watches: dict[int, set[Watch]] = {}
        """By the kernel's number for their file."""
        loop.add_reader(self._descriptor, self._read)
        _instances[loop] = self

    def add(self, path: str | os.PathLike[str], watch: Watch) -> int:
        mask = int(watch.changes) | _NOT_THROUGH_A_LINK | _ADDING
        try:
            number = _checked(_libc().inotify_add_watch(self._descriptor, os.fsencode(path), mask))
            self._watches.setdefault(number, set()).add(watch)
            return number
        finally:
            self._close_if_unused()

    def remove(self, number: int, watch: Watch) -> None:
        self._watches[number].remove(watch)
        if not self._watches[number]:
            del self._watches[number]
            _libc().inotify_rm_watch(self._descriptor, number)  # it fails if the file has gone, which ended it too
            self._close_if_unused()

    def _close_if_unused(self) -> None:
        if not self._watches:
            del _instances[self._loop]
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)

    def _read(self) -> None:
        try:
            events = os.read(self._descriptor, 2**16)
        except BlockingIOError:
            return
        for watch, name in dict.fromkeys(self._addressed(events)):
            if not watch.closed:
                watch.on_change(name)

    def _addressed(self, events: bytes) -> Iterator[tuple[Watch, str]]:
        end = 0
        while end < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, end)
            end += _EVENT.size + length
            name = os.fsdecode(events[end - length : end].rstrip(b"\0"))
            if mask & _OVERFLOWED:
                yield from ((watch, "") for watches in self._watches.values() for watch in watches)
            for watch in self._watches.get(number, ()):
                if mask & (int(watch.changes) | _UNMOUNTED | _ENDED):
                    yield watch, name


_instances: dict[asyncio.AbstractEventLoop, _Inotify] = {}
