"""Process groups: starting one, who is in it, signalling them, and ending them when this process is killed.

It knows nothing of what the processes do. A process that has left its group is out of reach here; finding one is
left to `processes`.
"""

import errno
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

assert sys.platform != "win32"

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


class ProcessGroup:
    """It never outlives `close`, or this process."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        folder: Path,
        environment: Mapping[str, str],
        streams: Sequence[int],
        watchdog: Watchdog,
        passed_on: Sequence[int] = (),
    ) -> None:
        """Starts its first process, with `streams` as input, output and error. Raises `OSError` and `ValueError`."""
        stdin, stdout, stderr = streams

        def start(words: Sequence[str]) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                words,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=environment,
                pass_fds=passed_on,
                start_new_session=True,
            )

        try:
            watchdog.prepare()
            self._first = _as_node_would(start, command)
        except BaseException:
            watchdog.forget(None)
            raise
        self.pid = self._first.pid
        self._watchdog = watchdog
        self._is_dead = False
        watchdog.watch(self.pid)

    def wait(self) -> int:
        """Blocks until its first process exits, and gives that one's status. To be called once, by any thread."""
        return self._first.wait()

    def is_running(self) -> bool:
        """Whether any of its processes is. In doubt, one is."""
        return group_is_running(self.pid)

    def spare(self) -> None:
        """It has no work and may be saving. Should this process die now, it gets a little time."""
        self._watchdog.spare(self.pid)

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> bool:
        """Whether they are all dead by now."""
        self._signal(signal.SIGKILL)
        self._is_dead = not self.is_running()
        return self._is_dead

    def close(self) -> None:
        self._signal(signal.SIGKILL)
        self._watchdog.forget(self.pid)

    def _signal(self, number: signal.Signals) -> None:
        if not self._is_dead:  # or else its number may be another's by now
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)


def _as_node_would(
    start: Callable[[Sequence[str]], subprocess.Popen[bytes]], command: Sequence[str]
) -> subprocess.Popen[bytes]:
    """A script with no #! line is run by the shell."""
    try:
        return start(command)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return start(["/bin/sh", "-c", 'exec "$@"', "sh", *command])


def exit_words(status: int) -> str:
    """What a status from `wait` says, such as "exited with status 1"."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def kill(pid: int) -> None:
    """That one process, if it is still there."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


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
