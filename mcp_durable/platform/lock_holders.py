"""Which process holds a file's lock, and whether it is stopped. Linux lists that; elsewhere nobody is found."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class LockHolder(NamedTuple):
    pid: int
    program: str
    stopped: bool
    """By a signal, such as Ctrl-Z sends."""


def holder_of(path: Path) -> LockHolder | None:
    """Another process that has an exclusive lock on the file, or on a part of it."""
    if sys.platform != "linux":
        return None
    with suppress(OSError):
        file = path.stat()
        for line in Path("/proc/locks").read_text().splitlines():
            match line.split():
                case [_, _, _, "WRITE", pid, place, *_] if place.endswith(f":{file.st_ino}"):
                    # The device that is listed is not always the one that `stat` gives.
                    if int(pid) != os.getpid() and _has_open(pid, file):
                        return _described(pid)
    return None


def _has_open(pid: str, file: os.stat_result) -> bool:
    with suppress(OSError):
        for descriptor in Path("/proc", pid, "fd").iterdir():
            with suppress(OSError):
                if os.path.samestat(descriptor.stat(), file):
                    return True
    return False


def _described(pid: str) -> LockHolder:
    before, _, after = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(")")
    return LockHolder(int(pid), before.partition("(")[2], stopped=after.split()[0] == "T")


def let_continue(holder: LockHolder) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.kill(holder.pid, signal.SIGCONT)
