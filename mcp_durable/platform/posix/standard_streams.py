"""Descriptors 0 to 2, which any process can use that is sent them."""

import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager

assert sys.platform != "win32"


@contextmanager
def lent() -> Iterator[Callable[[], None]]:
    """While workers use them. It gives a function to call after each, since a shell may share them."""
    was_blocking = {number: os.get_blocking(number) for number in (0, 1)}

    def reset() -> None:
        for number, blocking in was_blocking.items():
            os.set_blocking(number, blocking)

    yield reset


def prepare() -> None:
    """Make them fit for `pipes`, which here they are."""


def wait_for_input() -> bool:
    """Blocks until there is something to read, and reads none of it. False if the input has ended instead."""
    select.select([0], [], [])
    try:
        return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
