"""Files on Linux and macOS: modes, owners and syncing. `platform.files` says what each function promises."""

import errno
import fcntl
import os
import pwd
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path

assert sys.platform != "win32"

PRIVACY_ADVICE = "Use a --home of its own, with mode 700."
_NO_FULL_SYNC = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)

rename = os.rename
replace = os.replace
unlink = os.unlink


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's user often has no name
        return os.environ.get("USER") or str(os.getuid())


def memory_file(name: str) -> int:
    if sys.platform == "linux":
        return os.memfd_create(name)
    import tempfile

    with tempfile.TemporaryFile(prefix=name) as file:
        return os.dup(file.fileno())


def open_file(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def make_folder(path: Path) -> None:
    os.mkdir(path, 0o700)


def exposure(folder: Path) -> str | None:
    mode = stat.S_IMODE(folder.stat().st_mode)
    return f"mode {mode:o}" if mode & 0o077 else None


def close_to_others(folder: Path) -> None:
    if not is_for_everyone(folder):
        folder.chmod(folder.stat().st_mode & 0o700)


def is_for_everyone(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_ISVTX)


def copy_access(source: Path, target: Path) -> None:
    existing = source.stat()
    with suppress(PermissionError):
        os.chown(target, existing.st_uid, existing.st_gid)
    os.chmod(target, stat.S_IMODE(existing.st_mode))


def is_allowed_name(name: str) -> bool:
    return True


def changed_at(path: Path, *, follow_symlinks: bool = True) -> float:
    return path.stat(follow_symlinks=follow_symlinks).st_ctime


def birth(path: Path) -> str:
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


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # there `fsync` leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _NO_FULL_SYNC:  # as on a network's file system
                raise
        else:
            return
    os.fsync(descriptor)


def open_folder(path: Path) -> int:
    return os.open(path, os.O_RDONLY)
