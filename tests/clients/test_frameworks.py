"""The real frameworks, beside a direct connection. Each one's row of the table is in its driver."""

import json

from tests.clients import frameworks, kit, outcomes, trial
from tests.clients.frameworks.crewai import CrewAIWithALongWrite
from tests.clients.frameworks.framework import RAISED

pytestmark = kit.MARKS


@kit.each_trial(frameworks.DRIVERS)
def test_a_framework_comes_out_as_the_table_says(driver, route, tmp_path):
    kit.assert_row(driver, route, tmp_path)

    # The programs start a run again after an exception, which many applications do not.
    reports = json.loads((tmp_path / "report.json").read_text())
    answered = {name: report["shown"] for name, report in reports.items() if outcomes.ONCE in report["outcome"]}
    raised = {name: shown for name, shown in answered.items() if any(RAISED in text for text in shown[1:])}
    assert not raised, "A retry ended the run before it got its answer."


def test_crewais_own_retry_at_its_default_limit_joins_the_write(tmp_path):
    report = trial.run(CrewAIWithALongWrite, "proxied", tmp_path, ["slow_write"])["slow_write"]

    assert report["outcome"] == outcomes.SEES_THE_WRITE
    assert report["effects"] == 1
    assert '"charged"' in report["shown"][0]
