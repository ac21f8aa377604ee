"""Real frameworks, which retry nothing by themselves, while their replicas are restarted."""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.clients import kit, restart, trial
from tests.support import tools

pytestmark = kit.MARKS


def test_no_agent_fails_or_hangs_and_a_write_that_is_cut_short_is_told_by_its_id(tmp_path):
    tools.program("nginx")
    for each in restart.FRAMEWORKS:
        each.install()
    command = trial.isolated(sys.executable, "-m", restart.__name__, tmp_path)
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=trial.LONGEST)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)

    assert sorted(report["effects"]) == sorted(report["shown"])
    for ref, text in report["shown"].items():
        told = r"Call c_\w+ \(bank/charge\) was sent .* outcome is unknown" if " at " in ref else '"charged"'
        assert re.search(told, text), ref
        assert "The run raised" not in text, ref
