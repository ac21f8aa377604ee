"""Fixtures and settings for every test. The kit behind them is in tests/support."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.proxy import Proxy

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture
def proxy(tmp_path):
    """A `Proxy` with a home, a workspace and a ledger of its own. No process of it outlives the test."""
    world = Proxy(tmp_path)
    yield world
    world.close()


def _forbid_skip(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI is set. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
