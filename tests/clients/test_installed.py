"""After `install` the real agents accept their files, offer the same tools plus one for each server, and no other.

Each agent has these servers, restricted in its own ways. `bank` has a tool that is switched off, `shop` offers only
some of its tools, `vault` must not start, `wiki` is remote and has OAuth settings, and `notes` has no rule.
"""

import json
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clients import trial
from tests.clients.agents import DRIVERS
from tests.clients.kit import MARKS
from tests.support.bank_tools import define
from tests.support.proxy import Proxy

pytestmark = MARKS

ODD_NAMES = ("admin.wipe", "admin.list", "2fa")


def _run_once(agent):
    """The tools that its model is offered. The model then makes one charge."""
    agent.launch()
    offered = agent.model.tools()
    agent.send("charge", {"ref": f"run-{len(agent.world.ledger.effects('charge'))}", "amount": 1})
    agent.read()
    agent.close()
    return sorted(offered)


def _play(directory, driver):
    world = Proxy(directory)
    del world.env["MCP_DURABLE_CONFIG"]
    (odd := world.root / "tools.json").write_text(json.dumps([define(name, "Odd.") for name in ODD_NAMES]))
    # A page size tells their command lines apart.
    commands = {
        name: world.bank_command("--page-size", size) for size, name in enumerate(("shop", "vault", "notes"), 97)
    }
    agent = pkgutil.resolve_name(driver)(world, proxied=False)
    agent.configure(world.bank_command("--tools", odd), None)
    agent.restrict(commands, world.bank(transport="http")["url"])

    report = {"direct": _run_once(agent)}
    for route, options in (("wrapped", []), ("merged", ["--merge"])):
        report[f"{route} servers"] = world.cli("install", agent.install_name, *options)["wrapped"]
        report[route] = _run_once(agent)
        world.cli("uninstall", agent.install_name)
    report["charges"] = len(world.ledger.effects("charge"))
    report["journaled"] = len(world.calls())
    report["vault started"] = any(each["argv"][-1] == "98" for each in world.ledger.entries("started"))
    Path(directory, "report.json").write_text(json.dumps(report, indent=2))


def _by_server(names):
    """Each as (server, tool), without the marks that a catalog gives a name which it has to change."""
    found = (re.search(r"(bank|shop|vault|wiki|notes)_+(.*?)(?:_[0-9a-f]{8})?$", name) for name in names)
    return sorted((each[1], each[2].replace(".", "_")) for each in found if each)


@pytest.mark.parametrize("driver", DRIVERS, ids=lambda driver: driver.__name__)
def test_an_agent_offers_and_refuses_what_it_did(driver, tmp_path):
    driver.install()
    inside = trial.isolated(sys.executable, "-m", __name__, tmp_path, f"{driver.__module__}:{driver.__name__}")
    subprocess.run(inside, cwd=Path(__file__).parents[2], stdin=subprocess.DEVNULL, timeout=trial.LONGEST, check=True)
    report = json.loads((tmp_path / "report.json").read_text())
    direct, wrapped = set(report["direct"]), set(report["wrapped"])

    assert {("bank", "admin_list"), ("bank", "2fa"), ("shop", "charge"), ("wiki", "charge")} <= set(_by_server(direct))
    assert not {("bank", "admin_wipe"), ("shop", "refund"), ("vault", "charge")} & set(_by_server(direct))

    assert direct <= wrapped
    assert _by_server(wrapped - direct) == [(name, f"durable_{name}") for name in ("bank", "notes", "shop", "wiki")]

    assert {"notes", "wiki"} <= set(report["merged servers"])
    assert _by_server(report["merged"]) == _by_server(direct)

    assert (report["charges"], report["vault started"]) == (3, False)
    assert report["journaled"] == 1 + ("bank" in report["merged servers"])


if __name__ == "__main__":
    _play(*sys.argv[1:])
