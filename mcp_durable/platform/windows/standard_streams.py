"""Descriptors 0 to 2. A pipe or a file can be given to a worker. A console cannot, so a pipe is put in its place."""

import msvcrt
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import byref
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID

from mcp_durable.platform.windows import api, transfers

assert sys.platform == "win32"

_LAST_OUTPUT_WAIT = 1.0
_console_mode = api.declare(api.kernel32, "GetConsoleMode", BOOL, HANDLE, LPVOID)


def _is_console(descriptor: int) -> bool:
    """`isatty` says so of NUL too."""
    return os.isatty(descriptor) and bool(_console_mode(msvcrt.get_osfhandle(descriptor), byref(DWORD())))


def _copy(source: int, target: int) -> threading.Thread:
    """It closes both. Python's file objects read and write a console as UTF-8, whatever its code page."""

    def copy() -> None:
        with suppress(OSError), open(source, "rb", buffering=0) as reading, open(target, "wb") as writing:
            while data := reading.read(8192):
                writing.write(data)
                writing.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


def _put_in_place(descriptor: int, number: int) -> None:
    os.dup2(descriptor, number)
    os.close(descriptor)


def prepare() -> None:
    """Make them fit for `pipes`."""
    _fill_gaps()
    if _is_console(0):
        reading, writing = os.pipe()
        _copy(os.dup(0), writing)
        _put_in_place(reading, 0)


@contextmanager
def _through_a_pipe(number: int) -> Iterator[None]:
    console, (reading, writing) = os.dup(number), os.pipe()
    copying = _copy(reading, os.dup(number))
    _put_in_place(writing, number)
    try:
        yield
    finally:
        _put_in_place(console, number)
        copying.join(_LAST_OUTPUT_WAIT)


@contextmanager
def lent() -> Iterator[Callable[[], None]]:
    """While workers use them. It gives a function to call after each, which here has nothing to do."""
    prepare()
    with ExitStack() as stack:
        for number in filter(_is_console, (1, 2)):
            stack.enter_context(_through_a_pipe(number))
        yield lambda: None


def _fill_gaps() -> None:
    """A program with no console may start us with no stderr at all."""
    for number, stream in enumerate((sys.__stdin__, sys.__stdout__, sys.__stderr__)):
        if stream is None and (nowhere := os.open(os.devnull, os.O_RDWR)) != number:
            _put_in_place(nowhere, number)


def wait_for_input() -> bool:
    """Blocks until there is something to read, and reads none of it. False if the input has ended instead."""
    if (pipe := transfers.pipe_handle(0)) is None:
        return os.lseek(0, 0, os.SEEK_CUR) < os.fstat(0).st_size
    with suppress(OSError):
        while transfers.waiting_bytes(pipe) == 0:
            transfers.wait_for_bytes(pipe)
    return bool(transfers.waiting_bytes(pipe))
