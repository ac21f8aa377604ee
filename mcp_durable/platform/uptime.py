"""Time that nobody can set: how long the machine has been up, sleep included, and which boot this is."""

import os
import sys
import time
from pathlib import Path

_THIS_PROCESS = os.urandom(8).hex()


def since_boot() -> tuple[str, float]:
    """Where the system does not name its boots, each process counts as one."""
    try:
        return _as_the_system_says()
    except OSError:
        return _THIS_PROCESS, time.monotonic()


def _as_the_system_says() -> tuple[str, float]:
    if sys.platform == "win32":
        from mcp_durable.platform.windows import clocks

        return clocks.since_boot()
    if sys.platform == "darwin":
        from mcp_durable.platform.posix import sysctl

        # There this clock goes on in sleep, and `time.monotonic` does not.
        return sysctl.text("kern.bootsessionuuid"), time.clock_gettime(time.CLOCK_MONOTONIC)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return boot, float(Path("/proc/uptime").read_text().split()[0])
