"""A cap on a worker's memory, for the tests of costly input.

(worker,) = proxy.workers()  # or `server.process`, for `serve --http`
client.call("bank__big", {"bytes": 30_000_000})
assert peak_megabytes(worker) < MEMORY_CAP
"""

import re
from pathlib import Path

MEMORY_CAP = 400
"""In megabytes."""


def _megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024 / 1e6


def peak_megabytes(process):
    """The most that a live process has ever had resident. The kernel keeps the mark, so no peak is missed."""
    return _megabytes(process, "VmHWM")


def resident_megabytes(process):
    return _megabytes(process, "VmRSS")
