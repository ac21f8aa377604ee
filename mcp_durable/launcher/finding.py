"""Finding a worker for a launcher: the shared one, which it starts if there is none, or else one of its own.

Launchers share a worker when they have the same home, the same installed code and the same confinement. The name of
its channel is made from those. The worker has the last word on whom it serves.
"""

import os
import sys
import zlib
from collections.abc import Iterator, Mapping
from functools import partial

import mcp_durable
from mcp_durable.launcher.protocol import Launch
from mcp_durable.platform import channels, confinement, detaching, environments
from mcp_durable.platform.channels import Channel

NO_DETACH = "MCP_DURABLE_NO_DETACH"
NO_SHARING = "MCP_DURABLE_NO_SHARING"
CRASH_AT, CRASH_WORKER_AT = "MCP_DURABLE_CRASH_AT", "MCP_DURABLE_CRASH_WORKER_AT"

_MOST_SHARED = 16
_TO_START_PYTHON = (
    *detaching.NEEDED_VARIABLES,
    *("PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONUSERBASE", "PYTHONUTF8"),
)
_PACKAGE = os.path.dirname(os.path.abspath(mcp_durable.__file__))


def obstacle_to_detaching() -> str | None:
    """Why a worker here would not outlive its editor, if it would not."""
    if os.environ.get(NO_DETACH):
        return f"{NO_DETACH} is set"
    return detaching.obstacle()


def obstacle_to_sharing() -> str | None:
    """Why each launcher here would need a worker of its own, if it would."""
    if os.environ.get(NO_SHARING):
        return f"{NO_SHARING} is set"
    if confinement.of() is None:
        return "this process may be in a sandbox whose rules cannot be compared with another's"
    return detaching.tie() or channels.obstacle()


def kind_of(launch: Launch) -> str:
    """Launchers of one kind may share a worker. An upgrade rewrites the package, and so begins another kind."""
    installed = os.stat(mcp_durable.__file__)
    code = sys.executable, _PACKAGE, installed.st_ino, installed.st_mtime_ns
    return ascii(
        [launch.home, code, sys.getfilesystemencoding(), _obeyed(environments.by_key(launch.environ)), confinement.of()]
    )


def shared_workers(launch: Launch) -> Iterator[Channel]:
    """A connection to each in turn. There is seldom more than one."""
    if obstacle_to_sharing():
        return
    name = f"{zlib.crc32(kind_of(launch).encode()):08x}"
    for number in range(_MOST_SHARED):
        try:
            channel = channels.connect(f"{name}-{number}", partial(_start_worker, launch))
        except OSError:
            return
        yield channel


def own_worker(launch: Launch) -> Channel:
    return channels.pair(partial(_start_worker, launch))


def _start_worker(launch: Launch, given: int) -> None:
    detaching.start_python(["-P", "-m", "mcp_durable.worker", launch.home], _environment(launch.environ), given)


def _environment(environ: Mapping[str, str]) -> dict[str, str]:
    """A worker outlives the launcher that starts it, and serves others. So it is given no secret to keep."""
    environ = environments.by_key(environ)
    obeyed = _obeyed(environ)
    if obeyed.keys() & {"LD_PRELOAD", "PYTHONPATH"}:  # code that is loaded into it may read any variable
        return {**environ, **obeyed}
    return {name: environ[name] for name in _TO_START_PYTHON if name in environ} | obeyed


def _obeyed(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that change what a worker's whole process does."""
    names = "HOME", "USERPROFILE", "LD_PRELOAD", CRASH_AT, CRASH_WORKER_AT
    obeyed = {name: environ[name] for name in names if name in environ}
    python_path = [os.path.abspath(each) for each in environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    ours = os.path.dirname(_PACKAGE)
    if ours == sys.path[0] and ours not in python_path:  # `python -m`, in a checkout
        python_path.insert(0, ours)
    customised_from = os.path.dirname(getattr(sys.modules.get("sitecustomize"), "__file__", None) or "")
    if ours in python_path or customised_from in python_path:  # any other is meant for a server
        obeyed["PYTHONPATH"] = os.pathsep.join(python_path)
    return obeyed
