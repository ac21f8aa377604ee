"""The side of `processes` for systems with process groups. It gives evidence only where there is a /proc.

A dead process group is not enough, since a process can leave its group. So each server is given three things that
its descendants inherit: a marker in its environment, a locked file, and its pipes. It has stopped only when its group
is dead, no process has any of the three, and it was no forwarder. In any doubt it has not.

The file also holds what another process needs to reach the same verdict after the worker is killed. Each worker has
a folder of them, `<home>/servers/<worker id>`. Starting and killing servers is left to the caller.
"""

import hashlib
import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mcp_durable.platform import files, locks
from mcp_durable.platform.posix import forwarders, process_groups

assert sys.platform != "win32"

logger = logging.getLogger(__name__)

MARKER = "MCP_DURABLE_PROCESS"
_TIME_TO_DIE = 0.3
"""The watchdog kills a worker's servers a moment after the worker's own death is seen."""


@dataclass(frozen=True)
class _Footprint:
    """What the processes of one server can be known by."""

    marker: str
    group: int
    pipes: list[int]
    """The inode numbers of its standard input, output and error."""
    forwards: bool

    def is_gone(self, lock: Path) -> bool:
        if self.forwards or process_groups.group_is_running(self.group) or locks.is_held(lock):
            return False
        return not any(self._is_on(pid) for pid in process_groups.all_pids())

    def _is_on(self, pid: int) -> bool:
        with suppress(OSError):
            if f"{MARKER}={self.marker}".encode() in (process_groups.PROC / f"{pid}/environ").read_bytes():
                return True
        pipes = [f"pipe:[{inode}]" for inode in self.pipes]
        for descriptor in range(3):
            with suppress(OSError):
                if pid != os.getpid() and os.readlink(f"{process_groups.PROC}/{pid}/fd/{descriptor}") in pipes:
                    return True
        return False


class ServerRecords:
    """The folder of one worker. Once a server is missing from it, it is removed for good, and so proves nothing."""

    def __init__(self, home: Path, worker_id: str) -> None:
        self.folder = _folder(home, worker_id)
        self._made = False

    def create(self, name: str) -> int:
        """A descriptor that holds the lock of a new file."""
        if not self._made:
            self._made = True
            files.private_directory(self.folder)
        descriptor = os.open(self.folder / name, os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            locks.take(descriptor)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def give_up(self, error: OSError) -> None:
        logger.info("This worker's servers will not be taken for stopped: %s", error)
        _remove(self.folder)


class ServerRecord:
    """One start of one server. A file that cannot be written never keeps the server from running."""

    def __init__(self, records: ServerRecords, server: str) -> None:
        self._records = records
        self._server = server
        self._marker = os.urandom(12).hex()
        self._path = records.folder / self._marker
        self._footprint: _Footprint | None = None
        self.environment = {MARKER: self._marker}
        self.descriptors: list[int] = []
        """To be passed to the server, and then closed here."""
        try:
            self.descriptors.append(records.create(self._marker))
        except OSError as error:
            records.give_up(error)

    def activate(self, command: Sequence[str], group: int, pipes: Sequence[int]) -> None:
        """The server has answered its handshake, and may be sent calls from now on. `pipes` are our ends."""
        inodes = [os.fstat(each).st_ino for each in pipes]
        footprint = _Footprint(self._marker, group, inodes, forwarders.forwards(command, group))
        try:
            # Written in place and renamed, since the lock would stay behind with a file that was replaced.
            self._path.write_text(json.dumps(asdict(footprint)))
            self._path = self._path.rename(self._path.with_name(f"{self._marker}.{_suffix(self._server)}"))
        except OSError as error:
            self._records.give_up(error)
        else:
            self._footprint = footprint

    @property
    def can_prove_stop(self) -> bool:
        return self._footprint is not None and not self._footprint.forwards

    def has_stopped(self) -> bool:
        return self._footprint is not None and self._footprint.is_gone(self._path) and self._path.exists()

    def remove(self) -> None:
        """Once nothing can be working on a request that it took."""
        with suppress(OSError):
            self._path.unlink()


def servers_stopped(home: Path, worker_id: str, server: str | None = None) -> bool:
    """Whether the stdio servers of a dead worker have all stopped; with `server`, those of that name.

    It blocks for at most a third of a second, and only while a process of theirs is still there.
    """
    folder = _folder(home, worker_id)
    try:
        paths = [path for path in folder.iterdir() if path.suffix]  # the rest were never sent a call
        if server is not None:
            paths = [path for path in paths if path.suffix == f".{_suffix(server)}"]
        footprints = {path: _Footprint(**json.loads(path.read_bytes())) for path in paths}
    except (OSError, ValueError, TypeError):
        return False
    give_up = time.monotonic() + _TIME_TO_DIE
    for path, footprint in footprints.items():
        while not footprint.is_gone(path):
            if footprint.forwards or time.monotonic() >= give_up:
                return False
            time.sleep(0.01)
    return folder.is_dir()  # the locks of a folder that was forgotten meanwhile only looked free


def forget_servers(home: Path, worker_id: str) -> None:
    """For a worker that has no call left. From now on `servers_stopped` is false for it."""
    _remove(_folder(home, worker_id))


def _remove(folder: Path) -> None:
    with suppress(OSError):
        # Renamed first, so that nobody takes a half-emptied folder for evidence.
        folder = folder.rename(folder.with_name(f"{folder.name}.removed"))
    shutil.rmtree(folder, ignore_errors=True)


def _folder(home: Path, worker_id: str) -> Path:
    return home / "servers" / worker_id


def _suffix(server: str) -> str:
    return hashlib.sha256(server.encode(errors="replace")).hexdigest()[:16]
