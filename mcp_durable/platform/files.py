"""This user's files: private from the moment that they exist, and replaced whole or not at all.

It knows modes, owners and syncing, and nothing of what a file holds.
"""

import contextlib
import getpass
import os
import stat
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def memory_file(name: str) -> int:
    """The descriptor of a file that has no path, and is gone once nobody holds it."""
    if sys.platform == "linux":
        return os.memfd_create(name)
    import tempfile

    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


def user_name() -> str:
    """The OS user. `$USER` is only the last resort, because editors strip it."""
    try:
        import pwd

        return pwd.getpwuid(os.getuid()).pw_name
    except ImportError:  # Windows
        return os.environ.get("USER") or getpass.getuser()
    except KeyError:  # a container's user often has no name
        return os.environ.get("USER") or str(os.getuid())


def private_directory(path: Path) -> None:
    """Make it, and any parent that is missing, for this user alone."""
    if not path.is_dir():
        private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def open_private(path: Path, flags: int) -> int:
    """A descriptor for this file. If it or its directory is missing, that is made for this user alone."""
    private_directory(path.parent)
    return os.open(path, flags | os.O_CREAT, 0o600)


def birth(path: Path) -> str:
    """Tells a file from every copy of it, and survives a rename."""
    number = path.stat().st_ino
    if sys.platform == "linux":  # there a new file is often given the number of one that was just removed
        return _created_at(path) or str(number)
    return str(number)


def _created_at(path: Path) -> str | None:
    """By `statx`, which Python does not wrap. Not every C library has it, and not every file system knows."""
    import ctypes

    current_folder, birth_time = -100, 0x800
    found, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
    if statx is None or statx(current_folder, os.fsencode(path), 0, birth_time, found):
        return None
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", found)
    return f"{seconds}.{nanoseconds:09}" if known & birth_time else None


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place once it is whole and on disk.

    A link stays a link, and a file keeps its mode and owner. A new file is private.
    """
    import tempfile

    target = Path(os.path.realpath(path))
    existing = target.stat() if target.exists() else None
    private_directory(target.parent)
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name[:100]}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        if existing:
            if sys.platform != "win32":
                with contextlib.suppress(PermissionError):
                    os.chown(temporary, existing.st_uid, existing.st_gid)
            os.chmod(temporary, stat.S_IMODE(existing.st_mode))
        os.replace(temporary, target)
    except BaseException:
        os.unlink(temporary)
        raise
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can sync a directory
        directory = os.open(path, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
