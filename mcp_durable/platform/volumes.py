"""What a path lies on: which file system, how full, and whether other machines have a hand in it."""

import os
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|9p|afs|ceph|lustre|davfs|vboxsf|drvfs|fuse\.(sshfs|rclone|s3fs|gcsfuse|glusterfs)"
)
# As Linux's `statfs` names them: NFS, SMB, CIFS, SMB2, 9P, FUSE, Ceph, AFS and VirtualBox's shared folders.
_REMOTE = (0x6969, 0x517B, 0xFF534D42, 0xFE534D42, 0x01021997, 0x65735546, 0x00C36400, 0x6B414653, 0x786F4256)
_MACOS_STATFS = struct.Struct("=64xI4x16s2080x")  # its flags, and the name of its type
_MNT_LOCAL = 0x1000

_SYNCED = re.compile(
    r"Dropbox( \(.*\))?|OneDrive( - .*)?|Google Drive|My Drive|Mobile Documents|CloudStorage|iCloud ?Drive|Nextcloud"
)
_SYNC_MARKS = (".dropbox.cache", ".stfolder")
_ICLOUD = "Library/Mobile Documents/com~apple~CloudDocs"


class Volume(NamedTuple):
    kind: str | None = None
    is_network: bool = False


def volume_of(path: Path) -> Volume:
    """`path` is a real one. What cannot be found out is left empty."""
    with suppress(OSError):
        return _volume_of(str(path))
    return Volume()


def _volume_of(path: str) -> Volume:
    if sys.platform == "win32":
        from mcp_durable.platform.windows import volumes

        return Volume(*volumes.describe(path))
    if sys.platform == "darwin":
        return from_statfs(_statfs(path))
    return from_mounts(Path(path), Path("/proc/mounts").read_text(errors="replace"))


def from_mounts(path: Path, mounts: str) -> Volume:
    """The innermost mount above `path`, from the text of Linux's /proc/mounts."""
    found, depth = Volume(), -1
    for _, point, kind, *_ in (fields for line in mounts.splitlines() if len(fields := line.split()) > 2):
        top = Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point))
        if path.is_relative_to(top) and len(top.parts) >= depth:
            found, depth = Volume(kind, bool(_NETWORK.fullmatch(kind))), len(top.parts)
    return found


def from_statfs(found: bytes) -> Volume:
    """From a `struct statfs` of macOS."""
    flags, kind = _MACOS_STATFS.unpack_from(found)
    return Volume(kind.partition(b"\0")[0].decode(errors="replace"), not flags & _MNT_LOCAL)


def _statfs(path: str) -> bytes:
    import ctypes

    system, found = ctypes.CDLL(None), ctypes.create_string_buffer(4096)
    statfs = getattr(system, "statfs$INODE64", None) or system.statfs  # on Intel Macs the plain one has an older layout
    if statfs(os.fsencode(path), found):
        raise OSError(f"The file system of {path} is not known.")
    return found.raw


def is_remote(path: str) -> bool:
    """Whether another machine may change it, which no watch is told of. Raises `OSError`."""
    if sys.platform == "linux":
        return struct.unpack_from("l", _statfs(path))[0] & 0xFFFFFFFF in _REMOTE
    return _volume_of(path).is_network


def free_room(folder: Path) -> int:
    """In bytes, that this user may fill. Raises `OSError`."""
    if sys.platform == "win32":
        from mcp_durable.platform.windows import volumes

        return volumes.free_room(str(folder))
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize


def synced_folder(path: Path) -> Path | None:
    """The folder around a real path that some program copies to other machines, if there is a sign of one."""
    for folder in (path, *path.parents):
        with suppress(OSError):
            if _SYNCED.fullmatch(folder.name) or any((folder / mark).exists() for mark in _SYNC_MARKS):
                return folder
            # iCloud syncs these two where they are, and links to them from its own folder.
            if folder.name in ("Desktop", "Documents") and os.path.islink(folder.parent / _ICLOUD / folder.name):
                return folder
    return None
