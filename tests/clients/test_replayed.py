"""The replayed clients, beside a direct connection. Each one's row of the table is in its driver."""

import pytest

from tests.clients import kit, replayed
from tests.clients.replayed import renamed

pytestmark = kit.MARKS


@kit.each_trial(replayed.DRIVERS)
def test_a_replayed_client_comes_out_as_the_table_says(driver, route, tmp_path):
    kit.assert_row(driver, route, tmp_path)


@pytest.mark.parametrize("driver", renamed.DRIVERS)
def test_the_general_rules_hold_under_a_name_that_no_profile_knows(driver, tmp_path):
    kit.assert_row(driver, "proxied", tmp_path)
