"""The replayed clients, beside a direct connection. Each one's row of the table is in its driver."""

import json

import pytest

from tests.clients import kit, replayed, trial
from tests.clients.replayed.renamed import RenamedClaudeDesktop, RenamedCline, RenamedCursor, RenamedVSCode, RenamedZed

pytestmark = kit.MARKS


@kit.each_trial(replayed.DRIVERS)
def test_a_replayed_client_comes_out_as_the_table_says(driver, route, tmp_path):
    kit.assert_row(driver, route, tmp_path)


@pytest.mark.parametrize("driver", [RenamedCursor, RenamedZed, RenamedClaudeDesktop, RenamedCline])
def test_the_general_rules_hold_under_a_name_that_no_profile_knows(driver, tmp_path):
    kit.assert_row(driver, "proxied", tmp_path)


def test_they_hold_for_a_fork_of_vscode_though_its_model_sees_no_note(tmp_path):
    """It shows `structuredContent` alone. For an unknown client that stays untouched, since a program may read it."""
    reports = trial.run(RenamedVSCode, "proxied", tmp_path)

    expected = {name: proxied for name, (_, proxied) in RenamedVSCode.expected.items()}
    assert {name: report["outcome"] for name, report in reports.items()} == expected
    assert json.loads(reports["kill"]["shown"][-1]).keys() == {"ref", "charged"}
