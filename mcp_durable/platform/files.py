"""This user's files: private from the moment that they exist, and replaced whole or not at all.

It knows who may open a file and how it reaches the disk, and nothing of what it holds. Whatever several processes use
is opened, replaced and removed through here, because on Windows Python's own functions would keep each other out.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    from mcp_durable.platform.windows import files as _system
else:
    from mcp_durable.platform.posix import files as _system

PRIVACY_ADVICE = _system.PRIVACY_ADVICE
"""What to do about a home that has an `exposure`."""

user_name = _system.user_name
"""The OS user, by the system's own word: editors strip `$USER`."""
memory_file = _system.memory_file
"""The descriptor of a file that nobody else can open, and that is gone once nobody holds it."""
open_file = _system.open_file
"""As `os.open`, but always binary. A new file is private, and any may be renamed or removed while it is open."""
make_folder = _system.make_folder
"""One new folder, for this user alone."""
rename = _system.rename
replace = _system.replace
sync = _system.sync
"""Returns once all that was written to a descriptor would outlast a power cut."""
exposure = _system.exposure
"""How other users can enter a folder, in a few words. `None` if they cannot."""
is_for_everyone = _system.is_for_everyone
"""Whether a folder is one like /tmp, where all users keep things."""
is_allowed_name = _system.is_allowed_name
"""Whether the system takes this as the name of an ordinary file. Windows reads `nul.log` as a device."""
changed_at = _system.changed_at
"""When a file was last written, moved or replaced, whatever time its writer has given it."""
birth = _system.birth
"""Tells a file from every copy of it, and survives a rename."""


def private_directory(path: Path) -> None:
    """Make it, and any parent that is missing, for this user alone."""
    if path.is_dir():
        return
    if path.parent != path:  # a drive may be missing
        private_directory(path.parent)
    try:
        make_folder(path)
    except OSError:
        if not path.is_dir():
            raise


def close_to_others(folder: Path) -> None:
    """Unless it is for everyone, and so not ours to close."""
    if exposure(folder):
        _system.close_to_others(folder)


def open_private(path: Path, flags: int) -> int:
    """A descriptor for this file. If it or its directory is missing, that is made for this user alone."""
    private_directory(path.parent)
    return open_file(path, flags | os.O_CREAT)


def read(path: Path) -> bytes:
    """All of a file that another process may be replacing."""
    with open(path, "rb", opener=open_file) as file:
        return file.read()


def remove(path: str | Path) -> None:
    """If it is there."""
    with contextlib.suppress(FileNotFoundError):
        _system.unlink(path)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the file's place once it is whole and on disk.

    A link stays a link, and a file keeps its owner and its mode, or on Windows its access list. A new file is private.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}")
    descriptor = open_private(temporary, os.O_RDWR | os.O_EXCL)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            sync(descriptor)
        if target.exists():
            _system.copy_access(target, temporary)
        replace(temporary, target)
    except BaseException:
        remove(temporary)
        raise
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can sync a directory
        directory = _system.open_folder(path)
        try:
            sync(directory)
        finally:
            os.close(directory)


def write_at(descriptor: int, parts: list[bytes], at: int) -> int:
    """How many bytes were written. One process at a time may write."""
    if sys.platform == "linux":
        return os.pwritev(descriptor, parts, at)
    os.lseek(descriptor, at, os.SEEK_SET)
    return os.write(descriptor, b"".join(parts))
