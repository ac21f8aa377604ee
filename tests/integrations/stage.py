"""Plays one framework's scenarios, in namespaces where only loopback exists. They share a program and a proxy.

To watch: `python -m tests.integrations.stage strands [SCENARIO ...]`.
"""

import json
import subprocess
import sys
import tempfile
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.clients.trial import LONGEST, isolated
from tests.integrations.agents import FRAMEWORKS, ROOT, Agent
from tests.integrations.scenarios import SCENARIOS
from tests.support import tools
from tests.support.proxy import Proxy

PORT = 8765
"""The one in the manual."""
RULES = {
    "bank/charge": {
        "approval": {"when": {"path": "$.arguments.amount", "greater_than": 100}},
        "compensate": {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}},
    }
}
PASSED = "passed"


class Stage:
    """`proxy` is the shared one, in `world`. The bank is also at `bank_url`, with no proxy."""

    def __init__(self, framework, directory):
        self.framework, self._directory = framework, directory
        self.world = Proxy(directory)
        bank = self.world.bank(transport="http")
        self.bank_url = bank["url"]
        self.world.configure({"bank": bank}, tools=RULES, hand_off_after="1s")
        with ThreadPoolExecutor() as pool:
            starting = pool.submit(framework.start, self.world)
            self.proxy = self.world.serve_http(port=PORT)
            self._address = starting.result()

    def agent(self, turns, **orders):
        usual = {"server": {"url": self.proxy.url}, "checkpoint": self.framework.usual_checkpoint}
        return Agent(self._address, tempfile.mkdtemp(dir=self._directory), turns=turns, **usual | orders)

    def own_world(self):
        """For a proxy with the default settings, or one that is to be killed. It has its own ledger."""
        world = Proxy(self._directory)
        world.configure({}, tools=RULES)
        return world

    def account(self, world=None):
        return Account((world or self.world).ledger)


class Account:
    """One scenario's part of a ledger."""

    def __init__(self, ledger):
        self._ledger, self._prefix = ledger, f"{uuid.uuid4().hex[:8]}-"

    def charge(self, ref, amount=5, tool="bank__charge", **controls):
        return tool, {"ref": self._prefix + ref, "amount": amount, **controls}

    def refs(self, tool="charge", kind="effect"):
        refs = (entry["arguments"].get("ref", "") for entry in self._ledger.entries(kind, tool=tool))
        return [ref.removeprefix(self._prefix) for ref in refs if ref.startswith(self._prefix)]


def play(module, directory, names=()):
    """For each scenario of this framework, `PASSED` or what went wrong."""
    tools.python_env(FRAMEWORKS[module].pins)
    command = isolated(sys.executable, "-m", "tests.integrations.stage", "--inside", module, directory, *names)
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=LONGEST)
    assert done.returncode == 0, f"The stage exited with {done.returncode}: {done.stdout}{done.stderr}"
    return json.loads(done.stdout)


def _play_inside(module, directory, *names):
    stage = Stage(FRAMEWORKS[module], directory)
    chosen = [each for each in SCENARIOS if each.only in (None, module) and (not names or each.__name__ in names)]

    def play_one(scenario):
        try:
            scenario(stage)
        except Exception:
            return scenario.__name__, traceback.format_exc()
        return scenario.__name__, PASSED

    # Most of them mostly wait. Those with a short timeout go last, when the machine is quieter.
    report = {}
    for hurried in (False, True):
        with ThreadPoolExecutor(4) as pool:
            report.update(pool.map(play_one, [each for each in chosen if each.hurried is hurried]))
    print(json.dumps(report))


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        _play_inside(*sys.argv[2:])
    else:
        folder = Path(tempfile.mkdtemp(prefix="stage-"))
        for name, outcome in play(sys.argv[1], folder, sys.argv[2:]).items():
            print(f"{name}: {outcome}")
        print(f"Its files are in {folder}", file=sys.stderr)
