"""Detaching on Windows: out of the editor's job object, and through a go-between that exits, which breaks the tree."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes.wintypes import UINT
from typing import Any

from mcp_durable.platform.windows import api, jobs_around

assert sys.platform == "win32"

GIVEN = 0
"""The descriptor at which the new process finds what it was given."""
NEEDED_VARIABLES = (
    *("ALLUSERSPROFILE", "APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT"),
    *("PROCESSOR_ARCHITECTURE", "PROGRAMDATA", "PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP"),
    *("USERDOMAIN", "USERNAME", "USERPROFILE", "WINDIR"),
)
"""Those that the system's own libraries read."""

# The new process has a console that is never shown. With none, each console program that it starts would open a window.
# The variable is how a redirector tells Python of its venv. A redirector itself would stay, and hold what was given.
_GO_BETWEEN = """
import os, subprocess, sys
if sys.argv[1] != sys.argv[2]:
    os.environ["__PYVENV_LAUNCHER__"] = sys.argv[1]
subprocess.Popen(sys.argv[2:], stdin=0, stdout=1, stderr=2, creationflags=subprocess.CREATE_NO_WINDOW)
"""
_console_code_page = api.declare(api.kernel32, "GetConsoleCP", UINT)


def obstacle() -> str | None:
    """None. Even a worker that is tied to a job outlives its launcher's exit, and can be replaced when it dies."""
    return None


def tie() -> str | None:
    """What a detached process would still end with, and be bound by, if anything."""
    return "this process is in a job object that no process may leave" if jobs_around.is_held() else None


def is_tied(pid: int) -> bool:
    """The same, of a process that has been detached."""
    with suppress(OSError):
        return jobs_around.is_in_a_job(pid)
    return False


def start_python(arguments: Sequence[str], environment: Mapping[str, str], given: int) -> None:
    """Of our handles it has only stderr and `given`."""
    python = jobs_around.PYTHON
    command = [python, "-I", "-S", "-c", _GO_BETWEEN, sys.executable, python, *arguments]
    jobs_around.start_outside(command, environment, stdin=given, stderr=2).wait()


def apart() -> dict[str, Any]:
    """Keywords for `Popen`, for a child that our terminal's Ctrl-C does not reach, and that opens no window."""
    has_console = bool(_console_code_page())
    return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | (0 if has_console else subprocess.CREATE_NO_WINDOW)}


def kill_as_an_editor_does(pid: int) -> None:
    """Of a child that was started `apart`. If it is a redirector, its job ends with it."""
    with suppress(OSError):
        os.kill(pid, signal.SIGTERM)
