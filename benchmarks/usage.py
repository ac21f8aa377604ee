"""What the processes of a proxy use, as Linux reports it. Its upstreams never count."""

import contextlib
import sys
import time
from pathlib import Path

import psutil

UPSTREAM = [sys.executable, "-S", str(Path(__file__).with_name("upstream.py"))]


def proxy_processes(world):
    """Launchers, workers and guard shells. A child counts even if nothing in it names the world."""
    found = set(world.processes())
    for process in list(found):
        with contextlib.suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return [process for process in found if _is_of_the_proxy(process)]


def _is_of_the_proxy(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE and process.cmdline()[: len(UPSTREAM)] != UPSTREAM
    except psutil.NoSuchProcess:
        return False


def private_memory(processes):
    """The bytes that each shares with no other process, added up."""
    return sum(process.memory_full_info().uss for process in processes)


def peak_memory(processes):
    """The sum of their highest resident sizes."""
    reports = (Path(f"/proc/{process.pid}/status").read_text() for process in processes)
    return sum(int(report.partition("VmHWM:")[2].split()[0]) * 1024 for report in reports)


def cpu_seconds(processes):
    """From each one's CPU clock. The times in /proc come in steps of 10 ms, which is too coarse for one call."""
    return sum(time.clock_gettime(_cpu_clock(process.pid)) for process in processes)


def _cpu_clock(pid):
    """What clock_getcpuclockid(3) returns, which Python does not offer."""
    return (~pid << 3) | 2
