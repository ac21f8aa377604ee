"""Windows' side of `process_groups`: a job for each group, and Ctrl-C in place of the signals that it lacks."""

import _winapi
import msvcrt
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_durable.platform.windows import api, ctrl_c, jobs, jobs_around, programs

assert sys.platform == "win32"

_PROCESS_TERMINATE = 0x1
_FIRST_CRASH_CODE = 0xC000_0000


class Watchdog:
    """There is nothing for one to do: Windows itself ends the jobs of a process that dies."""


class ProcessGroup:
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
        assert not passed_on, "a program on Windows hands no descriptors down to its children"
        invocation = programs.invocation(command, environment, str(folder))
        self._job = jobs.Job()
        try:
            self.pid, self._first = self._job.start(invocation, str(folder), list(map(msvcrt.get_osfhandle, streams)))
        except BaseException:
            self._job.close()
            raise
        self._held: list[jobs.Process] = []
        self._is_closed = False

    def wait(self) -> int:
        with api.closing_handle(self._first) as process:
            _winapi.WaitForSingleObject(process, _winapi.INFINITE)
            return _winapi.GetExitCodeProcess(process)

    def is_running(self) -> bool:
        return not self._is_closed and self._job.is_running()

    def spare(self) -> None:
        """A job ends at once when this process dies, so there is no time to give."""

    def interrupt(self) -> None:
        """Node, Python, Go and Java all take Ctrl-C as they take SIGINT."""
        with suppress(OSError), open(os.devnull, "r+b") as nothing:
            members = [] if self._is_closed else list(self._job.members())
            self._held += members
            if members:
                command = [jobs_around.PYTHON, "-I", "-S", ctrl_c.__file__, *(str(each.pid) for each in members)]
                folder, streams = programs.system_program(), [msvcrt.get_osfhandle(nothing.fileno())] * 3
                self._held.append(self._job.start(programs.invocation(command, os.environ, folder), folder, streams))

    terminate = interrupt

    def kill(self) -> bool:
        if not self._is_closed:
            self._job.kill()
        return not self.is_running()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._job.close()
            for each in self._held:
                api.close_handle(each.handle)


def exit_words(status: int) -> str:
    """Windows' own codes, such as that for a missing DLL, are looked up in hexadecimal."""
    return f"exited with status {f'0x{status:08X}' if status >= _FIRST_CRASH_CODE else status}"


def is_running(pid: int) -> bool:
    try:
        with api.closing_handle(api.open_process(_winapi.SYNCHRONIZE, False, pid)) as process:
            return _winapi.WaitForSingleObject(process, 0) == _winapi.WAIT_TIMEOUT
    except OSError as error:
        return isinstance(error, PermissionError)


def kill(pid: int) -> None:
    with suppress(OSError), api.closing_handle(api.open_process(_PROCESS_TERMINATE, False, pid)) as process:
        _winapi.TerminateProcess(process, 1)
