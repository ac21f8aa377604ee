"""The real terminal agents come out as the table says: directly, and after `mcp-durable install`."""

from tests.clients.agents import DRIVERS
from tests.clients.kit import MARKS, assert_row, each_trial

pytestmark = MARKS


@each_trial(DRIVERS)
def test_an_agent_comes_out_as_its_row_says(driver, route, tmp_path):
    assert_row(driver, route, tmp_path)
