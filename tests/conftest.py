"""Fixtures and settings for every test. The kit behind them is in tests/support."""

import ctypes
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.proxy import Proxy

_TESTS = Path(__file__).parent
_PORTABLE = ("core", "receipts", "everywhere")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A background job or `nohup` ignores these signals, and children would inherit that. They do not inherit a handler.
for _number in () if sys.platform == "win32" else (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)

# Wine starts its desktop for the first process that needs one. If that were a worker, it would seem to be ours.
if sys.platform == "win32":
    ctypes.windll.user32.GetDesktopWindow()


def pytest_ignore_collect(collection_path):
    """Most tests need Linux: its namespaces, its signals or /proc. Other systems run those that they can."""
    if not collection_path.is_relative_to(_TESTS) or collection_path == _TESTS:
        return None
    folder = collection_path.relative_to(_TESTS).parts[0]
    if folder == "windows":
        return sys.platform != "win32" or None
    return (sys.platform != "linux" and folder not in _PORTABLE) or None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Tests that take minutes open the shares of two workers. Left to the end, they would run on beside idle cores."""
    long, rest = [], []
    for item in items:
        is_long = item.get_closest_marker("clients") or item.path.name == "test_under_wine.py"
        (long if is_long else rest).append(item)
    share = len(items) // getattr(config, "workerinput", {}).get("workercount", 1)
    items[:] = long[::2] + rest
    items[share:share] = long[1::2]


@pytest.fixture
def proxy(tmp_path):
    """A `Proxy` with a home, a workspace and a ledger of its own. No process of it outlives the test."""
    world = Proxy(tmp_path)
    yield world
    world.close()


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server, one for each test process, so a test may stop it."""
    from tests.support.postgres import Postgres

    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def database(postgres):
    """The URL of an empty PostgreSQL database."""
    url = postgres.new_database()
    yield url
    postgres.start()
    postgres.drop_database(url)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, proxy):
    """Runs a test on each store. It sets `proxy.store`, and is the store's name."""
    if request.param == "postgres":
        proxy.store = request.getfixturevalue("database")
    return request.param


@pytest.fixture
def with_a_browser(tmp_path):
    """Variables under which `login` opens its address in a program that follows every redirect."""
    script = tmp_path / "browser"
    script.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nprint(urllib.request.urlopen(sys.argv[1]))")
    script.chmod(0o700)
    return {"BROWSER": script}


@pytest.fixture
def company(proxy):
    """A `Company`: an OAuth issuer, and users with roles."""
    from tests.support.company import Company
    from tests.support.issuer import Issuer

    with Issuer() as issuer:
        yield Company(proxy, issuer)
        proxy.kill_all()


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
