"""The integrations, with their real frameworks. What is shown of each is in `scenarios.py`."""

import pytest

from tests.clients import kit
from tests.integrations import stage
from tests.integrations.agents import FRAMEWORKS

pytestmark = kit.MARKS


@pytest.mark.parametrize("module", FRAMEWORKS)
def test_an_integration_passes_its_scenarios(module, tmp_path):
    report = stage.play(module, tmp_path)

    assert len(report) >= 20
    failures = [f"{name}: {outcome}" for name, outcome in report.items() if outcome != stage.PASSED]
    assert not failures, "\n".join(failures)
