"""The check that every client's test makes: a trial comes out as its row of the table says."""

import json

import pytest

from tests.clients import trial
from tests.clients.scenarios import REPLAYS

MARKS = [pytest.mark.clients, pytest.mark.timeout(2 * trial.LONGEST)]
"""For `pytestmark`. The time limit leaves room for a first install."""


def each_trial(drivers):
    """Parametrizes a test by `driver` and `route`."""
    cases = [pytest.param(each, route, id=f"{each.__name__}-{route}") for each in drivers for route in trial.ROUTES]
    return pytest.mark.parametrize(("driver", "route"), cases)


def assert_row(driver, route, directory):
    reports = trial.run(driver, route, directory)
    print(json.dumps(reports, indent=2))

    column = trial.ROUTES.index(route)
    expected = {name: cells[column] for name, cells in driver.expected.items()}
    assert {name: report["outcome"] for name, report in reports.items()} == expected

    if route == "proxied":
        replays = {name: reports[name]["shown"][-1] for name in REPLAYS if reports.get(name, {}).get("effects") == 1}
        unmarked = {name: text for name, text in replays.items() if "identical call" not in text}
        assert not unmarked, "The model was not told that these answers are an earlier call's."
