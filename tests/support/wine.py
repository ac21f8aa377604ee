"""Windows' own CPython under Wine, with our wheel installed as a user there would have it.

To run anything in it, from this checkout: `python -m tests.support.wine -m pytest tests/everywhere`.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import tools

ROOT = Path(__file__).resolve().parents[2]
PLATFORM = "x86_64-pc-windows-msvc"

_FOR_TESTS = ("hypothesis", "pip", "psutil", "pytest", "pytest-timeout", "pytest-xdist")
# Wine 8 lacks this function, which wheels that are built with Rust import. An older one does the same.
_RANDOM_BYTES = "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
_PASSED_ON = ("PATH", "HOME", "CI")


def python_folder():
    """It has what we depend on, from wheels alone, and what the tests need."""
    lock, pins = ROOT / "requirements.lock", ROOT / "requirements-dev.lock"

    def install(target):
        create = [tools.program("micromamba"), "create", "-y", "-p", target, "--platform", "win-64"]
        tools.run(*create, "-c", "conda-forge", "python=3.11")
        for_windows = ["--python-platform", PLATFORM, "--python-version", "3.11", "--only-binary", ":all:"]
        wanted = ["-r", lock, "--constraint", pins, *_FOR_TESTS]
        tools.run(tools.UV, "pip", "install", *for_windows, "--target", target / "Lib" / "site-packages", *wanted)
        (exports := target / "bcryptprimitives.def").write_text(_RANDOM_BYTES)
        linker = tools.program("x86_64-w64-mingw32-ld")
        tools.run(linker, "--shared", "--entry", "0", "--output", exports.with_suffix(".dll"), exports)

    return tools.installed("windows-python", lock.read_bytes() + pins.read_bytes(), install)


def windows_path(path):
    return f"Z:{Path(path).resolve()}".replace("/", "\\")


class Wine:
    """A prefix, which is one Windows machine. `folder` need not exist."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.python = self.folder / "drive_c" / "My Tools" / "Scripts" / "python.exe"
        self.env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        self.env |= {"WINEPREFIX": str(folder), "WINEDEBUG": "-all", "LANG": "C.UTF-8"}
        # Or it would fetch a browser and .NET, and write to the desktop's menus.
        self.env["WINEDLLOVERRIDES"] = "mscoree,mshtml,winemenubuilder.exe="

    def run(self, *command, check=True):
        """Its output is passed on through a pipe, since Python cannot start there with a file for that."""
        words = [str(word) for word in (tools.program("wine"), *command)]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(words, cwd=ROOT, env=self.env, **streams) as process:
            process.stdin.close()
            # Wine's own services inherit the pipe, so its end says nothing.
            with subprocess.Popen(["cat"], stdin=process.stdout) as passing:
                process.wait()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    passing.wait(0.3)
                passing.kill()
        assert not (check and process.returncode), f"{command} exited with {process.returncode}"
        return process.returncode

    def set_up(self, base, wheel):
        """Windows' pip installs the wheel into a virtual environment that has a space in its path."""
        self.run("winecfg", "/v", "win10")
        self.run(base / "python.exe", "-m", "venv", "--without-pip", "--system-site-packages", r"C:\My Tools")
        self.run(self.python, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile", windows_path(wheel))

    def stop(self):
        subprocess.run([tools.program("wineserver"), "--kill"], env=self.env, check=False)


def build_wheel(folder):
    tools.run(tools.UV, "build", "--wheel", "--out-dir", folder, ROOT)
    (wheel,) = Path(folder).glob("*.whl")
    return wheel


def _main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        wine = Wine(Path(folder, "prefix"))
        if arguments[:1] == ["--wheel"]:  # building one needs the network
            _, wheel, *arguments = arguments
        else:
            wheel = build_wheel(folder)
        try:
            wine.set_up(python_folder(), wheel)
            return wine.run(wine.python, *arguments, check=False)
        finally:
            wine.stop()


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
