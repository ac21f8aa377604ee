"""A trial: one client plays its scenarios on one route, direct or proxied, and the report is plain JSON.

The client, its scripted model, the proxy and the bank all run in namespaces of their own. Only loopback exists there,
so no client can reach its maker's services, and the kernel ends every process there when the trial ends.

To watch one: `python -m tests.clients.trial tests.clients.agents.codex:Codex proxied [SCENARIO ...]`.
"""

import json
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.clients.charge import Charge
from tests.clients.scenarios import RULES, SCENARIOS
from tests.support import tools
from tests.support.proxy import Proxy

ROUTES = ("direct", "proxied")
LONGEST = 600
"""The bound in seconds on a whole trial."""

_ROOT = Path(__file__).resolve().parents[2]
_NAMESPACES = ("--user", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")
# The shell stays as process 1, where it reaps the orphans that would otherwise look alive.
_INIT = '"$0" link set lo up && "$@"; exit $?'


def run(driver, route, directory, scenarios=()):
    """Play these scenarios, or all in the client's row. Returns a report for each, by its name."""
    driver.install()
    report = Path(directory) / "report.json"
    play = ["--inside", report, f"{driver.__module__}:{driver.__name__}", route, *(scenarios or driver.expected)]
    done = subprocess.run(
        isolated(sys.executable, "-m", "tests.clients.trial", *play),
        cwd=_ROOT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=LONGEST,
    )
    assert done.returncode == 0, f"The trial exited with {done.returncode}: {done.stdout}{done.stderr}"
    return json.loads(report.read_text())


def isolated(*command):
    """The command that runs this one in the namespaces. It needs no privilege."""
    return [
        str(word) for word in (tools.program("unshare"), *_NAMESPACES, "sh", "-c", _INIT, tools.program("ip"), *command)
    ]


def _play_all(report, driver, route, *names):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "A trial runs only where loopback alone exists."
    # A background job ignores SIGINT, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    world = _make_world(Path(report).parent)
    client = pkgutil.resolve_name(driver)(world, route == "proxied")
    reports = {name: _play(client, name, amount) for amount, name in enumerate(SCENARIOS, 101) if name in names}
    Path(report).write_text(json.dumps(reports, indent=2))


def _make_world(directory):
    """Its rules are where a user keeps them: in the home, which is all that an installed entry names."""
    world = Proxy(directory)
    world.home.mkdir(mode=0o700)
    world.catalog = world.home / "catalog.json"
    del world.env["MCP_DURABLE_CONFIG"]
    world.configure({}, tools=RULES)
    return world


def _play(client, name, amount):
    charge, started = Charge(client, name, amount), time.monotonic()
    try:
        outcome = SCENARIOS[name](client, charge)
    except Exception:
        # The client's state is not known now, so the next scenario starts it anew.
        outcome = traceback.format_exc()
        charge.let_end()
        client.release()
    return {"outcome": outcome, **charge.report(), "seconds": round(time.monotonic() - started, 1)}


def _watch(driver, route, *scenarios):
    directory = tempfile.mkdtemp(prefix="trial-")
    print(json.dumps(run(pkgutil.resolve_name(driver), route, directory, scenarios), indent=2))
    print(f"Its files are in {directory}", file=sys.stderr)


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        _play_all(*sys.argv[2:])
    else:
        _watch(*sys.argv[1:])
