"""Telling whether two paths are one. Windows and macOS find a file by its name in any case, and Linux does not."""

import os
import sys
from contextlib import suppress
from pathlib import Path

AnyPath = str | os.PathLike[str]

SYSTEM_ROOT = os.environ.get("SYSTEMDRIVE", "C:") + os.sep if sys.platform == "win32" else os.sep
"""On Windows, a path that starts with a bare separator is on whichever drive is the current one."""

_CASE_SENSITIVE = 11
"""macOS's `_PC_CASE_SENSITIVE`, for which Python has no name."""
_LONGEST_ON_MACOS = 1024


def key(path: AnyPath) -> str:
    """Equal for two spellings of one absolute path. It follows no link, and is not for showing or opening."""
    path = os.path.abspath(path)
    if sys.platform == "darwin" and _ignores_case(path):
        return _caseless(path)
    return os.path.normcase(path)


def real(path: AnyPath) -> str:
    """With its links followed, and spelled as it is on disk, as far as it exists."""
    path = os.path.realpath(path)
    if sys.platform == "darwin":  # on Windows, that has already asked the disk
        return _as_on_disk(path)
    return path


def absolute(path: AnyPath) -> str:
    """It follows no link. Up to the first one, it is spelled as on disk: editors say `c:` where shells say `C:`."""
    path = os.path.abspath(path)
    if sys.platform == "linux":
        return path
    if key(on_disk := real(path)) == key(path):
        return on_disk
    parent, name = os.path.split(path)
    return os.path.join(absolute(parent), name) if name else path.upper()


def sqlite_address(path: Path) -> str:
    """A `file:` URI. SQLite takes the server of a Windows share only as a part of the path."""
    address = path.as_uri()
    return address if address.startswith("file:///") else address.replace("file://", "file:////", 1)


def _caseless(path: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFD", path).lower()


if sys.platform == "darwin":

    def _ignores_case(path: str) -> bool:
        """Each volume has its own rule. A path that does not exist has that of the nearest folder that does."""
        try:
            return os.pathconf(path, _CASE_SENSITIVE) == 0
        except (OSError, ValueError):
            parent = os.path.dirname(path)
            return parent != path and _ignores_case(parent)

    def _as_on_disk(path: str) -> str:
        import fcntl

        if os.path.isdir(path):
            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    found = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_LONGEST_ON_MACOS))
                finally:
                    os.close(descriptor)
                spelled = os.fsdecode(found.partition(b"\0")[0])
                return spelled if _caseless(spelled) == _caseless(path) else path
        # A file is not opened, since closing it would drop the locks that SQLite holds on it.
        parent, name = os.path.split(path)
        return os.path.join(_as_on_disk(parent), name) if name else path
