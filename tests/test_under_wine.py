"""All the tests that Windows can run, run by Windows' own CPython under Wine. Wine is not Windows."""

import subprocess
import sys

import pytest

from tests.clients import trial
from tests.support import tools, wine

pytestmark = pytest.mark.timeout(900)


def test_the_wheel_installs_and_keeps_its_promises(tmp_path):
    tools.program("wine")
    wine.python_folder()
    tests = ["-m", "pytest", "-p", "no:cacheprovider", "--tb=short"]
    command = trial.isolated(sys.executable, "-m", wine.__name__, "--wheel", wine.build_wheel(tmp_path), *tests)
    done = subprocess.run(command, cwd=wine.ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "platform win32" in done.stdout
