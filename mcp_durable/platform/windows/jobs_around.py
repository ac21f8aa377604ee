"""The job objects that this process is in, and starting a process outside them.

Most editors end their servers by closing a job. A venv's `python.exe` and a command's `.exe` are redirectors, which put
the real Python in a further job. A child leaves each job that allows it, from the innermost out, until one does not.
"""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from ctypes import byref
from ctypes.wintypes import BOOL, HANDLE, LPVOID
from functools import cache

from mcp_durable.platform.windows import api

assert sys.platform == "win32"

PYTHON: str = getattr(sys, "_base_executable", sys.executable)
"""The interpreter itself, and never a redirector."""
_CREATE_SUSPENDED, _QUERY_INFORMATION = 0x4, 0x400
_is_in_job = api.checked(api.kernel32, "IsProcessInJob", BOOL, HANDLE, HANDLE, LPVOID)


def is_in_a_job(pid: int) -> bool:
    found = BOOL()
    with api.closing_handle(api.open_process(_QUERY_INFORMATION, False, pid)) as process:
        _is_in_job(process, None, byref(found))
    return bool(found)


def start_outside(
    command: Sequence[str], environment: Mapping[str, str] | None, *, stdin: int, stderr: int, flags: int = 0
) -> subprocess.Popen[bytes]:
    """As far outside as is allowed, and with no console."""

    def start(flags: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            env=environment,
            cwd=os.environ.get("SYSTEMROOT"),  # Windows does not let a process's folder be removed or renamed
            creationflags=subprocess.DETACHED_PROCESS | flags,
        )

    try:
        return start(flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
    except PermissionError:  # the innermost job forbids it
        return start(flags)


@cache
def is_held() -> bool:
    """Whether this process is in a job that its children cannot leave.

    Windows describes only the innermost job. So this starts a process, which never runs, and sees where that is.
    """
    try:
        if not is_in_a_job(os.getpid()):
            return False
        nothing = subprocess.DEVNULL
        with start_outside([PYTHON, "-V"], None, stdin=nothing, stderr=nothing, flags=_CREATE_SUSPENDED) as trial:
            try:
                return is_in_a_job(trial.pid)
            finally:
                trial.kill()
    except OSError:
        return True
