"""Writing files so that a crash or a second writer loses nothing."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.core.errors import ConfigError


def private_directory(path: Path) -> None:
    """Make it, and any parent that is missing, for this user alone."""
    if not path.is_dir():
        private_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """A link stays a link, and a file keeps its mode and owner. A new file is private."""
    import tempfile

    target = Path(os.path.realpath(path))
    existing = target.stat() if target.exists() else None
    if existing and not os.access(target, os.W_OK):
        raise ConfigError(f"{path} is read-only, so it was not changed. Make it writable and try again.")
    private_directory(target.parent)
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name[:100]}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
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
    with contextlib.suppress(OSError):  # not every system can sync a directory
        directory = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


@contextlib.contextmanager
def editing(home: Path) -> Iterator[None]:
    """Held from reading a file to writing it back, so that two commands at once both take effect."""
    private_directory(home)
    descriptor = os.open(home / "edit.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
