"""The MCP conformance suite, through the proxy: no check may come out worse than in a direct run.

The suite exits 0 on warnings and on failures that it does not score, so its own verdicts are compared.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.protocol import MODERN
from tests.support.proxy import Proxy

pytestmark = pytest.mark.timeout(400)

LEGACY = "2025-11-25"
ERA = {LEGACY: "legacy", MODERN: "modern"}
REQUIRED_COUNT = {LEGACY: 30, MODERN: 37}
UPSTREAM = [sys.executable, str(Path(__file__).with_name("upstream.py"))]
SEVERITY = {"SUCCESS": 0, "INFO": 0, "SKIPPED": 1, "WARNING": 2, "FAILURE": 3}

# Scenarios that the suite runs without scoring them, and that we hold ourselves to as well.
UNSCORED = {
    LEGACY: {"server-session-lifecycle"},
    MODERN: {"http-header-validation", "http-custom-header-server-validation"},
}

# What a legacy upstream has no way to say.
BEYOND_LEGACY = {
    "input-required-result-basic-elicitation": "it cannot choose a question's key",
    "input-required-result-ignore-extra-params": "it cannot take a reply before it has asked",
    "input-required-result-multiple-input-requests": "it cannot put three questions as one",
}

# Where a 2026 client meets a wrapped legacy server. Directly, every scenario fails there.
BEYOND_THE_BRIDGE = {
    **dict.fromkeys(("server-stateless", "dns-rebinding-protection"), "the server's refusal of discover is passed on"),
    **dict.fromkeys(
        (
            f"input-required-result-{each}"
            for each in ("multi-round", "non-tool-request", "request-state", "tampered-state")
        ),
        "once the server has asked for roots, each request is asked for its own first",
    ),
}

# These scenarios give a server well under a second, which a loaded machine can miss. They get more tries.
TIMED = re.compile("server-stateless|tasks-.*")
TRIES = 3


def required(revision):
    listing = tools.node_modules() / "@modelcontextprotocol/conformance/requirements" / f"{revision}.yaml"
    section = re.search(r"^server:\n(.*?)^\S", listing.read_text(), re.DOTALL | re.MULTILINE)[1]
    names = set(re.findall(r"^ +- (\S+)", section, re.MULTILINE))
    assert len(names) == REQUIRED_COUNT[revision]
    return names


def run_suite(url, *selection):
    """The checks of each scenario, by the scenario's name."""
    with tempfile.TemporaryDirectory() as output:
        command = [*tools.node_server("conformance"), "server", "--url", url, "-o", output, *selection]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        found = {
            re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_bytes())
            for file in Path(output).glob("*/checks.json")
        }
    assert found, done.stdout + done.stderr
    return found


def run_again(url, revision, scenario):
    return run_suite(url, "--scenario", scenario, "--spec-version", revision, "--force")[scenario]


def regressions(checks, baseline):
    """The checks that are worse than in `baseline`, or are not there at all."""
    allowed = {check["id"]: SEVERITY[check["status"]] for check in baseline}
    worse = [
        f"{check['id']}: {check['status']}: {check.get('errorMessage')}"
        for check in checks
        if SEVERITY[check["status"]] > allowed.get(check["id"], 0)
    ]
    passed = {check["id"] for check in baseline if check["status"] == "SUCCESS"}
    return worse + [f"{name}: not reached" for name in sorted(passed - {check["id"] for check in checks})]


@pytest.fixture(scope="session")
def direct(tmp_path_factory):
    """A function from a revision to its direct run, which parallel test processes share."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def measure(revision):
        world = Proxy(shared)
        try:
            url = world.start_upstream([*UPSTREAM, "--era", ERA[revision]])
            found = run_suite(url, "--requirements", revision)
            for scenario in filter(TIMED.fullmatch, found):
                for _ in range(TRIES - 1):
                    if faults(found[scenario]):
                        found[scenario] = run_again(url, revision, scenario)
            return found
        finally:
            world.close()

    def remembered(revision):
        with open(shared / f"conformance-{revision}.json", "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (saved := file.read()):
                file.write(saved := json.dumps(measure(revision)))
            return json.loads(saved)

    return remembered


def faults(checks):
    return [check for check in checks if check["status"] in ("WARNING", "FAILURE")]


def tasks_scenarios(baseline):
    names = {name for name in baseline if name.startswith("tasks-")}
    assert len(names) == 10
    return names


def assert_no_worse(proxy, era, transport, revision, baseline, scenarios):
    command = [*UPSTREAM, "--era", era]
    wrapped = ["--url", proxy.start_upstream(command)] if transport == "http" else ["--", *command]
    server = proxy.serve_http(*wrapped)
    found = run_suite(server.url, "--requirements", revision)
    report = []
    for scenario in sorted(scenarios):
        worse = regressions(found.get(scenario, []), baseline[scenario])
        for _ in range(TRIES - 1):
            if worse and TIMED.fullmatch(scenario):
                worse = regressions(run_again(server.url, revision, scenario), baseline[scenario])
        report += [f"{scenario}: {line}" for line in worse]
    if report:
        pytest.fail("\n".join([*report, "", "The proxy's output:", server.stderr[-3000:]]), pytrace=False)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_the_upstream_passes_directly(direct, revision):
    found = direct(revision)
    scenarios = required(revision) | UNSCORED[revision] | (tasks_scenarios(found) if revision == MODERN else set())
    assert {scenario: faults(found[scenario]) for scenario in scenarios if faults(found[scenario])} == {}


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_required_scenarios_are_no_worse_through_the_proxy(proxy, direct, revision, era, transport):
    scenarios = (required(revision) | UNSCORED[revision]) - (BEYOND_LEGACY.keys() if era == "legacy" else set())
    if (revision, era) == (MODERN, "legacy"):
        scenarios -= BEYOND_THE_BRIDGE.keys()
    assert_no_worse(proxy, era, transport, revision, direct(revision), scenarios)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_tasks_scenarios_are_no_worse_through_the_proxy(proxy, direct, transport):
    baseline = direct(MODERN)
    assert_no_worse(proxy, "modern", transport, MODERN, baseline, tasks_scenarios(baseline))


def test_a_worse_or_missing_check_is_noticed():
    baseline = [{"id": name, "status": "SUCCESS"} for name in ("kept", "warned", "lost")]
    checks = [baseline[0], {"id": "warned", "status": "WARNING"}, {"id": "new", "status": "FAILURE"}]
    assert [line.partition(":")[0] for line in regressions(checks, baseline)] == ["warned", "new", "lost"]
