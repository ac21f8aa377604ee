"""SIGKILL at every crash point, and again during recovery. Then a client retries, and the journal is audited.

A scenario drives a process to its point, and says how things must stand once the retry is answered.
"""

import re
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import mcp_durable
from benchmarks.promises import PROBE
from mcp_durable.engine.crash_points import CrashPoint
from tests.crashes.kit import CRASH_AT, all_gone, audit, outlast_grace
from tests.support.proxy import call_id, call_meta

JOB = {
    "ref": "$.output.job_id",
    "every": "100ms",
    "poll": {"tool": "job_status", "arguments": {"job_id": "$.job"}},
    "done_if": {"path": "$.output.status", "equals": "done"},
    "cancel": {"tool": "cancel_job", "arguments": {"job_id": "$.job"}},
}
RECONCILE, RESEND, APPROVAL = {"reconcile": PROBE}, {"idempotency_arg": "request_id"}, {"approval": True}
DIES_AFTER, DIES_BEFORE = ({"fault": fault, "fault_times": 1} for fault in ("exit_after", "exit_before"))


class Run:
    def __init__(self, world, point, scenario):
        self.world, self.armed, self.scenario = world, {CRASH_AT: point}, scenario
        self.gate = world.gate()
        self.tool = "start_job" if "job" in scenario.rule else "charge"
        self.arguments = {"ref": "a", **scenario.arguments, **({"gate": self.gate.path} if scenario.gated else {})}
        world.configure(tools={f"bank/{self.tool}": scenario.rule})

    def start(self, env=None, meta=None):
        self.client = self.world.connect(env=env)
        self.client.tools()  # with its upstream up, a call is checkpointed as it is admitted
        return self.client.start(f"bank__{self.tool}", self.arguments, meta)

    def hold(self):
        """The id of a call that waits for approval, with no worker left."""
        held = call_id(self.start(meta={"mcp-durable/background": True}).result())
        self.client.close()
        all_gone(self.world)
        return held

    def worker_dies(self):
        """The launcher exits with 1 only when its worker ended without a word."""
        assert self.client.process.wait(60) == 1
        assert "Traceback" not in self.client.stderr

    def command_dies(self, *words, env=None):
        assert self.world.run(*words, env=env or self.armed).returncode == -signal.SIGKILL


def call(run):
    run.start(run.armed)
    run.worker_dies()


def cancel(run):
    pending = run.start(run.armed)
    if "job" in run.scenario.rule:
        run.world.ledger.wait_for("received", tool="job_status")
    run.world.ledger.wait_for("effect")
    pending.cancel("the user stopped it")
    run.worker_dies()


def approve_then_crash_the_worker(run):
    """The worker that `approve` starts inherits the crash point."""
    run.world.run("approve", run.hold(), env=run.armed)
    all_gone(run.world)
    assert run.world.ledger.entries("received") == []


def crash_approve(run):
    run.command_dies("approve", held := run.hold())
    decided = run.armed[CRASH_AT] is CrashPoint.AFTER_DECISION
    assert (run.world.show(held)["approval"] is not None) == decided
    if not decided:
        run.world.cli("approve", held)
        run.world.ledger.wait_for("effect")


def crash_resolve(run):
    lost = call_id(run.start().result())
    run.client.close()
    all_gone(run.world)
    run.command_dies("resolve", lost, "run_again", "--evidence", "the statement has no such charge")


def crash_recovery(run):
    run.start()
    run.world.ledger.wait_for("effect")
    run.world.kill_all()
    all_gone(run.world)
    run.client = run.world.connect(env=run.armed, handshake=False)
    run.worker_dies()


@dataclass
class Scenario:
    point: CrashPoint
    drive: object
    told: str
    """The state and effect that the retry is told of."""
    effects: tuple = (1,)
    calls: int = 1
    rule: dict = field(default_factory=dict)
    arguments: dict = field(default_factory=dict)
    gated: bool = False

    def __str__(self):
        return "-".join([self.point, self.drive.__name__, *self.rule, *map(str, self.arguments.values())])


APPLIED, UNKNOWN, CANCELLED = "completed applied", "unknown unknown", "cancelled unknown"
P = CrashPoint
SCENARIOS = [
    Scenario(P.BEFORE_CHECKPOINT, call, APPLIED),
    Scenario(P.AFTER_CHECKPOINT, call, UNKNOWN, effects=(0,)),
    Scenario(P.AFTER_SEND, call, UNKNOWN, effects=(0, 1)),
    Scenario(P.BEFORE_OUTCOME, call, UNKNOWN),
    Scenario(P.AFTER_OUTCOME, call, APPLIED),
    Scenario(P.AFTER_RESPONSE, call, APPLIED),
    Scenario(P.BEFORE_DEPARTURE, cancel, UNKNOWN, gated=True),
    Scenario(P.AFTER_CANCEL, cancel, CANCELLED, gated=True),
    Scenario(P.AFTER_CANCEL_SENT, cancel, CANCELLED, gated=True),
    Scenario(P.BEFORE_DECISION, crash_approve, APPLIED, rule=APPROVAL),
    Scenario(P.AFTER_DECISION, crash_approve, APPLIED, rule=APPROVAL),
    Scenario(P.AFTER_DECISION, crash_resolve, APPLIED, calls=2, arguments=DIES_BEFORE),
    Scenario(P.AFTER_ADOPTION, approve_then_crash_the_worker, APPLIED, rule=APPROVAL),
    Scenario(P.AFTER_CAPTURE, call, APPLIED, calls=2, rule={"capture": {"tool": "balance"}}),
    Scenario(P.BEFORE_RELEASE, approve_then_crash_the_worker, APPLIED, rule=APPROVAL),
    Scenario(P.AFTER_RELEASE, approve_then_crash_the_worker, UNKNOWN, effects=(0,), rule=APPROVAL),
    Scenario(P.AFTER_POLL, call, APPLIED, rule={"job": JOB}),
    Scenario(P.AFTER_CANCEL, cancel, CANCELLED, rule={"job": JOB}, gated=True),
    Scenario(P.BEFORE_RESEND, call, APPLIED, rule=RESEND, arguments=DIES_AFTER),
    Scenario(P.AFTER_RESEND_CHECKPOINT, call, APPLIED, rule=RESEND, arguments=DIES_BEFORE),
    Scenario(P.AFTER_RESEND, call, APPLIED, rule=RESEND, arguments=DIES_AFTER),
    Scenario(P.AFTER_PROBE, call, APPLIED, calls=2, rule=RECONCILE, arguments=DIES_BEFORE),
    Scenario(P.AFTER_SETTLEMENT, call, APPLIED, rule=RECONCILE, arguments=DIES_AFTER),
    Scenario(P.DURING_RECOVERY, crash_recovery, UNKNOWN, gated=True),
    Scenario(P.AFTER_RECOVERY, crash_recovery, APPLIED, rule=RECONCILE, gated=True),
]


NOTHING_TO_RECOVER = {P.BEFORE_CHECKPOINT, P.BEFORE_DECISION, P.AFTER_DECISION, P.AFTER_RECOVERY}


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_a_crash(proxy, store, scenario):
    outlast_grace(proxy)
    run = Run(proxy, scenario.point, scenario)
    scenario.drive(run)
    all_gone(proxy)
    if scenario.point not in NOTHING_TO_RECOVER:
        run.command_dies("calls", env={CRASH_AT: P.DURING_RECOVERY})
    if "job" not in scenario.rule:
        run.gate.open()

    told = call_meta(run.start().result())
    assert f"{told['state']} {told['effect']}" == scenario.told
    run.client.close()
    all_gone(proxy)
    found = audit(proxy)
    assert len(found) == scenario.calls
    assert len(proxy.ledger.effects(run.tool)) in scenario.effects
    assert told["id"] == found[-1]["id"]
    if scenario.point is P.AFTER_RECOVERY:  # the audit replays every call without a process; the command agrees
        replayed = proxy.cli("replay", told["id"])
        assert (replayed["verified"], replayed["events"]) == (True, found[-1]["events"])
    if scenario.told == CANCELLED:
        assert found[0]["terminal_ack"] == ("confirmed" if "job" in scenario.rule else "unconfirmed")


def test_every_point_has_a_scenario_and_a_place_in_the_code():
    source = "".join(path.read_text() for path in Path(mcp_durable.__file__).parent.rglob("*.py"))
    assert {CrashPoint[name] for name in re.findall(r"reach\(CrashPoint\.(\w+)\)", source)} == set(CrashPoint)
    assert {each.point for each in SCENARIOS} == set(CrashPoint)
