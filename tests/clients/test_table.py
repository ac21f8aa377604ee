"""Nothing that a client's row claims is left out of the tests, or out of the tables for users."""

from tests.clients import table
from tests.clients.scenarios import SCENARIOS


def test_the_scenarios_that_are_played_expected_and_described_are_the_same():
    expected = {scenario for client in table.CLIENTS for scenario in client.expected}

    assert set(SCENARIOS) == expected == set(table.SECTIONS)
