"""Process groups: who is in one, signalling them, and ending them when this process is killed.

It knows nothing of what the processes do. A process that has left its group is out of reach here; finding one is
left to `processes`.
"""

import logging
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

PROC = Path("/proc")

# Each line replaces the two lists of groups. The input ends when the worker does, however that comes about.
_SCRIPT = """trap '' HUP INT TERM
while IFS=: read -r first second; do working=$first leaving=$second; done
for group in $working; do kill -s KILL -- "-$group"; done
for group in $leaving; do kill -s TERM -- "-$group"; done
[ -n "$leaving" ] && sleep 2
for group in $leaving; do kill -s KILL -- "-$group"; done"""


class Watchdog:
    """A shell that outlives this process just long enough to kill the groups that it watches.

    It runs only while there is a group to watch, and holds none of our descriptors.
    """

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._leaving: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        """Start before the group does, so that no group runs unwatched while the shell starts."""
        if self._shell is not None and self._shell.poll() is not None:
            self._end_shell()
        if self._shell is None:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "mcp-durable-guard"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )

    def watch(self, group: int) -> None:
        self._groups.add(group)
        self._update()

    def spare(self, group: int) -> None:
        """It has no work and may be saving, so it gets SIGTERM and two seconds first."""
        self._leaving.add(group)
        self._update()

    def forget(self, group: int | None) -> None:
        """`None` stands for a group that was prepared for, and never started."""
        self._groups -= {group}
        self._leaving -= {group}
        self._update()

    def _update(self) -> None:
        if not self._groups:
            self._end_shell()
            return
        try:
            self.prepare()
            assert self._shell is not None
            assert self._shell.stdin is not None
            lists = (" ".join(map(str, groups)) for groups in (self._groups - self._leaving, self._leaving))
            self._shell.stdin.write(":".join(lists).encode() + b"\n")
        except OSError as error:
            logger.warning("Upstreams may outlive this worker if it is killed: %s", error)

    def _end_shell(self) -> None:
        if self._shell is not None:
            with self._shell as shell:
                shell.kill()
            self._shell = None


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def all_pids() -> list[int]:
    """Empty on a system with no /proc."""
    if not PROC.is_dir():
        return []
    return [int(name) for name in os.listdir(PROC) if name.isdecimal()]


def is_running(pid: int) -> bool:
    """A zombie is not. In a container nobody may reap orphans, and they still take signals."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    try:
        return _status(pid)[0] not in (b"Z", b"X")
    except OSError:
        return True


def parent_of(pid: int) -> int:
    """Raises `OSError` for a process that is gone."""
    return int(_status(pid)[1])


def _status(pid: int) -> list[bytes]:
    """The fields that follow its name, which may itself hold spaces."""
    return (PROC / str(pid) / "stat").read_bytes().rpartition(b") ")[2].split(b" ")


def members(group: int) -> list[int]:
    found = []
    for pid in all_pids():
        with suppress(OSError):
            if os.getpgid(pid) == group:
                found.append(pid)
    return found


def group_is_running(group: int) -> bool:
    """In doubt, it is."""
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return not PROC.is_dir() or any(map(is_running, members(group)))
