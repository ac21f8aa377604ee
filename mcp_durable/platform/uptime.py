"""Time that nobody can set: how long the machine has been up, sleep included, and which boot this is."""

import os
import time
from pathlib import Path

_THIS_PROCESS = os.urandom(8).hex()


def since_boot() -> tuple[str, float]:
    """Where the system does not name its boots, each process counts as one."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return boot, float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return _THIS_PROCESS, time.monotonic()
