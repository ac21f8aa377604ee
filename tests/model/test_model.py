"""Spin checks the model in model/, the check fails without each guard, and the model's table is the code's."""

import re
import subprocess
from pathlib import Path

import pytest

from mcp_durable.core.states import TRANSITIONS, Kind, Phase
from tests.support import tools

MODEL = Path(__file__).resolve().parents[2] / "model"

SCENARIOS = {
    "retries": "LEASES TIMEOUTS=2 FAULTS=2",
    "cancels": "LEASES CANCEL",
    "a silent client": "SILENT TIMEOUTS=2",
    "a silent client with a known limit": "SILENT LIMIT TIMEOUTS=2",
    "a blind client": "BLIND CANCEL FAULTS=0",
    "a blind client, and verdicts": "BLIND VERDICTS CANCEL PROBE REQUESTS=2 FAULTS=0 ORDERS=2",
    "repeats": "REPEATS FAULTS=0",
    "repeats and faults": "REPEATS LEASES REQUESTS=2",
    "keys": "KEYED NO_GAP LEASES CANCEL REFUSALS REQUESTS=2",
    "verdicts": "VERDICTS CANCEL LEASES REFUSALS REQUESTS=1 ORDERS=3",
    "approvals": "APPROVAL VERDICTS DAMAGE ENVELOPE REQUESTS=2 TIMEOUTS=0 ORDERS=2",
    "probes": "PROBE STDIO LEASES FAULTS=2 TIMEOUTS=0",
    "re-sends": "RESEND PROBE LEASES ENVELOPE DAMAGE REQUESTS=2 FAULTS=2",
    "re-sends and verdicts": "RESEND VERDICTS LEASES REQUESTS=2 TIMEOUTS=0 FAULTS=2",
    "jobs": "JOB PROBE LEASES CANCEL REFUSALS REQUESTS=1 FAULTS=2",
    "safe to repeat": "IDEMPOTENT LEASES REFUSALS REQUESTS=1 FAULTS=3",
    "a job that is safe to repeat": "IDEMPOTENT JOB REQUESTS=1 FAULTS=2",
    "the epoch with no cascade": "ENVELOPE APPROVAL NO_CASCADE REQUESTS=2",
}

# What is taken out, the scenario that passes with it in, and the property that must then fail.
GUARDS = [
    ("NO_SYNC", "retries", "nothing_vanishes"),
    ("NO_UNKNOWN", "retries", "at_most_once"),
    ("NO_BLOCK", "retries", "at_most_once"),
    ("NO_JOIN", "retries", "at_most_once"),
    ("NO_REPLAY", "retries", "at_most_once"),
    ("NO_ORDER", "retries", "at_most_once"),
    ("NO_PING", "retries", "at_most_once"),
    ("NO_OVERTAKING", "retries", "at_most_once"),
    ("NO_TAKING_BACK", "retries", "at_most_once"),
    ("NO_GAP", "retries", "at_most_once"),
    ("NO_SILENCE", "a silent client", "at_most_once"),
    ("NO_GIVING_UP", "a silent client", "at_most_once"),
    ("NO_LATENESS", "a silent client with a known limit", "at_most_once"),
    ("NO_CANCEL_BLOCK", "a blind client", "at_most_once"),
    ("NO_STICKINESS", "a blind client", "at_most_once"),
    ("NO_KEY", "keys", "at_most_once"),
    ("NO_CERTAINTY", "probes", "at_most_once"),
    ("NO_DELIVERY", "repeats", "answer_used_once"),
    ("NO_CLAIM", "repeats", "answer_used_once"),
    ("NO_ONE_ANSWER", "re-sends", "not_entered_again"),
    ("NO_FENCE", "safe to repeat", "nothing_vanishes"),
    ("NO_FIRST_VERDICT", "verdicts", "first_verdict_stands"),
    ("NO_APPROVAL_GATE", "approvals", "checkpoint_valid"),
    ("NO_FRESH_APPROVAL", "approvals", "approval_used_once"),
    ("NO_SEAL", "approvals", "checkpoint_valid"),
    ("NO_EPOCH", "approvals", "nothing_checkpointed_after_cancel"),
    ("NO_CASCADE", "re-sends", "nothing_checkpointed_after_cancel"),
    ("NO_PURE_RECOVERY", "retries", "equal_journals_recover_equally"),
    ("NO_RECOVERY", "retries", "every_call_ends"),
]

# The same for model/locks.pml.
LOCK_GUARDS = {
    "NO_TREE_LOCK": {"budget_exact", "one_call_a_key", "nothing_sent_after_cancel"},
    "NO_LATE_READ": {"budget_exact"},
    "NO_REACH": {"nothing_sent_after_cancel"},
    "NO_WHOLE": {"no_call_without_a_worker"},
    "NO_LIMIT_LOCK": {"shared_limit_exact"},
    "NO_RESTART": {"no_deadlock"},
    "NO_HORIZON": {"no_event_missed"},
    "NO_TREES": {"others_go_on"},
}

ABSTRACTED = {
    (Phase.QUEUED, Kind.RESUMED),
    (Phase.QUEUED, Kind.LOST),
    (Phase.PARKED, Kind.HELD),
    (Phase.PARKED, Kind.RESUMED),
    (Phase.PARKED, Kind.REPLIED),
    (Phase.PARKED, Kind.UNPARKED),
    *((phase, Kind.DOUBTED) for phase in (Phase.QUEUED, Phase.RUNNING, Phase.PARKED, Phase.UNKNOWN)),
    (Phase.COMPLETED, Kind.COMPENSATED),
    (Phase.CANCELLED, Kind.COMPENSATED),
}
"""The rows that the model has and never takes. docs/verification.md says why."""

ROWS = {(phase, kind, to) for phase, row in TRANSITIONS.items() for kind, to in row.items()}


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def search(switches, folder, model="protocol.pml", *options):
    """Pan's report of an exhaustive search, or of its first error."""
    folder.mkdir()
    run(tools.program("spin"), *(f"-D{each}" for each in switches.split()), "-a", MODEL / model, cwd=folder)
    run(tools.program("gcc"), "-w", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c", cwd=folder)
    # -E: the model has its own test of the states in which nothing more can happen.
    return run(folder / "pan", "-n", "-E", "-w22", *options, cwd=folder)


def numbering():
    """The model's numbers for phases and kinds. Spin counts an mtype's names from the last."""
    text = (MODEL / "table.pml").read_text()
    phases = {int(n): Phase[name] for name, n in re.findall(r"#define (\w+) (\d+)", text) if name in Phase.__members__}
    kinds = re.findall(r"\w+", re.search(r"mtype = \{(.*?)\}", text, re.DOTALL)[1])
    return phases, {number: Kind(name) for number, name in enumerate(reversed(kinds), start=1)}


def rows_in(report):
    phases, kinds = numbering()
    found = re.findall(r"^\s*row (\d+) (\d+) (\d+)$", report, re.MULTILINE)
    return {(phases[int(phase)], kinds[int(kind)], phases[int(to)]) for phase, kind, to in found}


def test_the_models_table_is_the_codes(tmp_path):
    """Spin itself fills the table and prints it."""
    (tmp_path / "print.pml").write_text(
        f'#include "{MODEL / "table.pml"}"\n'
        "init { int n; fill_table(); for (n : 0 .. PHASES * KINDS - 1) {\n"
        'if :: table[n] -> printf("row %d %d %d\\n", n / KINDS, n % KINDS, table[n]) :: else fi } }\n'
    )
    assert rows_in(run(tools.program("spin"), "print.pml", cwd=tmp_path)) == ROWS


@pytest.mark.timeout(600)
def test_every_property_holds_and_the_search_takes_every_row_that_it_claims(tmp_path):
    taken = set()
    for number, (name, switches) in enumerate(SCENARIOS.items()):
        report = search(switches, tmp_path / str(number))
        assert "errors: 0" in report, f"{name}: {report}"
        assert not re.search("Search not completed|search depth too small|out of memory", report), f"{name}: {report}"
        print(f"{name}: {re.search(r'([0-9.e+]+) states, stored', report)[1]} states")
        taken |= rows_in(report)
    assert taken == {row for row in ROWS if row[:2] not in ABSTRACTED}


@pytest.mark.parametrize(("guard", "scenario", "broken"), GUARDS, ids=[each[0] for each in GUARDS])
def test_the_check_fails_without_a_guard(guard, scenario, broken, tmp_path):
    report = search(f"{guard} {SCENARIOS[scenario]}", tmp_path / "search")
    assert f"assertion violated {broken} " in report, report


def test_every_guard_is_taken_out_and_every_property_is_seen_to_fail():
    source = "".join(path.read_text() for path in MODEL.glob("*.pml") if path.name != "locks.pml")
    assert set(re.findall(r"\bNO_[A-Z_]+", source)) == {guard for guard, _, _ in GUARDS}
    properties = set(re.findall(r"CHECK\((\w+),", source)) - {"property", "legal_transition"}
    assert properties == {broken for _, _, broken in GUARDS}


def test_the_locks_keep_every_count_exact_while_transactions_overlap(tmp_path):
    for switches in ("", "FOLLOW"):
        report = search(switches, tmp_path / f"search{switches}", "locks.pml")
        assert "errors: 0" in report, report
        assert not re.search("Search not completed|search depth too small|out of memory", report), report
        print(f"locks {switches}: {re.search(r'([0-9.e+]+) states, stored', report)[1]} states")
    source = (MODEL / "locks.pml").read_text()
    assert set(re.findall(r"\bNO_[A-Z_]+", source)) == set(LOCK_GUARDS)
    assert set(re.findall(r"CHECK\((\w+),", source)) - {"property"} == set().union(*LOCK_GUARDS.values())


@pytest.mark.parametrize("guard", LOCK_GUARDS)
def test_the_locks_fail_without_a_guard(guard, tmp_path):
    switches = f"{guard} WRITES=2 FOLLOW={int(guard == 'NO_HORIZON')}"
    report = search(switches, tmp_path / "search", "locks.pml", "-c0")  # it goes on after each error
    assert LOCK_GUARDS[guard] <= set(re.findall(r"assertion violated (\w+) ", report)), report[-2000:]
