"""Finding programs: the one that a command names, and our own. Nothing here starts one."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

__all__ = [
    "PLAIN_PYTHON",
    "find",
    "find_elsewhere",
    "is_bare",
    "is_found_from_desktop",
    "our_script",
    "running_script",
    "within_reach",
]

_OF_THE_USER = (".local/bin", ".cargo/bin", ".bun/bin", ".deno/bin", ".volta/bin", "go/bin")
_SHORT_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")
"""What a program gets that is started from the desktop. On macOS it lacks even the first."""
_LENGTHENS_SHORT_PATH = sys.platform == "darwin"

if sys.platform == "win32":
    from mcp_durable.platform.windows import jobs_around
    from mcp_durable.platform.windows.programs import find, is_bare

    PLAIN_PYTHON = jobs_around.PYTHON
    _OUR_SCRIPT = "mcp-durable.exe"
    _IN_THE_HOME = (*_OF_THE_USER, "AppData/Roaming/npm", "AppData/Local/Microsoft/WinGet/Links", "scoop/shims")
    _OF_THE_MACHINE = (os.path.join(os.environ.get("PROGRAMFILES", r"C:\Program Files"), "nodejs"),)

    def is_found_from_desktop(program: str) -> bool:
        """The desktop has the `PATH` that a new terminal has."""
        return True

else:
    PLAIN_PYTHON = sys.executable
    """For a script that needs only the standard library. It runs in the very process that is started."""
    _OUR_SCRIPT = "mcp-durable"
    _IN_THE_HOME = (*_OF_THE_USER, ".nvm/versions/node/*/bin")
    _OF_THE_MACHINE = ("/opt/homebrew/bin", *_SHORT_PATH)

    def is_bare(program: str) -> bool:
        """A name that is looked for on the `PATH`."""
        return os.sep not in program

    def find(program: str, variables: Mapping[str, str], folder: str) -> str | None:
        """The file that would be run for a process with these variables, in this folder."""
        places = os.get_exec_path(variables) if is_bare(program) else [""]
        return next(filter(None, (shutil.which(os.path.join(folder, each, program)) for each in places)), None)

    def is_found_from_desktop(program: str) -> bool:
        variables = within_reach(program, {"PATH": os.pathsep.join(_SHORT_PATH)}, os.sep)
        return find(program, variables, os.sep) is not None


def _usual_places() -> list[str]:
    """Where installers put programs. Of several versions, the newest comes first."""

    def version(place: Path) -> list[int]:
        return [int(each) for each in re.findall(r"\d+", place.parent.name)]

    in_the_home = (sorted(Path.home().glob(pattern), key=version, reverse=True) for pattern in _IN_THE_HOME)
    return [*(str(place) for places in in_the_home for place in places), *_OF_THE_MACHINE]


def find_elsewhere(program: str) -> str | None:
    """In the usual places, whether or not those are on any `PATH`."""
    return find(program, {"PATH": os.pathsep.join(_usual_places())}, os.sep)


def within_reach(program: str, variables: Mapping[str, str], folder: str) -> Mapping[str, str]:
    """On macOS, a desktop's short `PATH` that lacks this program gains the usual places. Any other was meant.

    All of them, since `npx` needs `node` too.
    """
    if not _LENGTHENS_SHORT_PATH or not is_bare(program):
        return variables
    path = os.get_exec_path(variables)
    if not set(path) <= set(_SHORT_PATH) or find(program, variables, folder):
        return variables
    return {**variables, "PATH": os.pathsep.join(dict.fromkeys((*path, *_usual_places())))}


def our_script() -> Path | None:
    """The `mcp-durable` command of this installation, where it has one."""
    import sysconfig

    script = Path(sysconfig.get_path("scripts"), _OUR_SCRIPT)
    return script if script.is_file() else None


def running_script() -> Path | None:
    """The one by which this process was started. On Windows, it tells its name without the `.exe`."""
    named = Path(os.path.abspath(sys.argv[0]))
    script = named.with_name(_OUR_SCRIPT)
    return script if named.stem.lower() == "mcp-durable" and script.is_file() else None
