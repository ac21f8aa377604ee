"""A short chaos run, and proof that its audit can fail."""

from collections import Counter

import pytest

from benchmarks import chaos_replicas
from benchmarks.chaos import VICTIMS, chaos
from benchmarks.promises import broken_promises


@pytest.mark.timeout(300)
def test_twenty_five_random_kills_a_restore_and_a_moving_clock_break_no_promise(tmp_path):
    report = chaos(25, 3, tmp_path)
    assert not any(report["broken"].values()), report
    figures = report["figures"]
    assert all(figures[f"kills: {victim}"] for victim in VICTIMS)
    assert figures["connections whose worker was killed"] >= 2 * figures["kills: shared worker"]
    assert figures["requests"] > figures["writes"] >= 25
    assert min(figures[each] for each in ("moves of the clock", "calls made unknown by a restore", "restores")) > 0


@pytest.mark.timeout(300)
def test_eight_random_kills_and_a_freeze_on_postgres_break_no_promise(tmp_path, postgres):
    with chaos_replicas.rounds(postgres) as new_round:
        report = chaos(8, 6, tmp_path, new_round)
    assert not any(report["broken"].values()), report
    figures = report["figures"]
    assert all(figures[f"kills: {victim}"] for victim in chaos_replicas.VICTIMS)
    assert figures["freezes"] == 1
    assert figures["requests"] > figures["writes"] >= 16


def test_the_audit_sees_each_kind_of_fault():
    def record(ref, effect, state="completed", verified=True):
        return {"id": f"c_{ref}", "arguments": {"ref": ref}, "effect": effect, "state": state, "verified": verified}

    records = [record("twice", "applied"), record("hidden", "none", "failed"), record("made up", "applied")]
    records += [record("open", "unknown", "running"), record("edited", "none", "failed", verified=False)]
    told = {"hidden": {"id": "c_hidden", "effect": "applied"}, "lost": {"id": "c_lost", "effect": "unknown"}}
    assert broken_promises(Counter(twice=2, hidden=1), {**told, "stuck": None}, records) == {
        "effects that happened twice": ["twice"],
        "answered calls missing from the journal": ["c_hidden", "c_lost"],
        "effects neither applied nor unknown": ["hidden"],
        "applied calls with no effect": ["made up"],
        "writes that never got an outcome": ["stuck"],
        "calls left open": ["c_open"],
        "records that do not replay": ["c_edited"],
    }
