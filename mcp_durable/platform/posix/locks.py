"""Locks on Linux and macOS, by `flock`. One belongs to an open file, and so to every process that inherits that."""

import fcntl
import sys

assert sys.platform != "win32"


def take(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def look(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)


def before_closing(descriptor: int) -> None:
    """Closing releases it at once."""
