"""Process groups: signalling them, knowing that they are gone, and ending them when the worker is killed."""

import asyncio
import logging
import os
import signal
import subprocess
from contextlib import suppress

logger = logging.getLogger(__name__)

# Each line replaces the list of groups. The input ends when the worker does, however that comes about.
_SCRIPT = """trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done"""


class Guard:
    """A shell that outlives the worker just long enough to kill its upstreams' groups.

    It runs only while there is a group to watch, and holds none of the worker's descriptors.
    """

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._shell: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        """Start before the group does, so that no group runs unwatched while the shell starts."""
        if self._shell is not None and self._shell.poll() is not None:
            self._dismiss()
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

    def forget(self, group: int | None) -> None:
        self._groups.discard(group or 0)
        self._update()

    def _update(self) -> None:
        if not self._groups:
            self._dismiss()
            return
        try:
            self.prepare()
            assert self._shell is not None
            assert self._shell.stdin is not None
            self._shell.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")
        except OSError as error:
            logger.warning("Upstreams may outlive this worker if it is killed: %s", error)

    def _dismiss(self) -> None:
        if self._shell is not None:
            with self._shell as shell:
                shell.kill()
            self._shell = None


def signal_group(group: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _has_life(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    if not os.path.exists("/proc/self/stat"):
        return True
    # In a container nobody may reap orphans. They still take signals, but they can do nothing.
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.getpgid(int(pid)) == group:
                with open(f"/proc/{pid}/stat", "rb") as file:
                    if file.read().rpartition(b") ")[2][:1] not in (b"Z", b"X"):
                        return True
    return False


async def kill_group(group: int) -> bool:
    """Whether every process in the group is known to be dead."""
    for pause in (0, 0.002, 0.01, 0.03, 0.06, 0.1, 0.3):
        signal_group(group, signal.SIGKILL)
        await asyncio.sleep(pause)
        if not _has_life(group):
            return True
    return False
