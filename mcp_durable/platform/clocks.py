"""Clocks that are fine enough to tell which of two things came first."""

import sys


def sharpen() -> None:
    """On Windows before Python 3.13, `time.time` and `time.monotonic` move every 15 ms, and several calls fit in that.

    Each process of ours calls this before it reads either. An agent's process, which only imports us, is left alone.
    """
    if sys.platform == "win32":
        from mcp_durable.platform.windows import clocks

        clocks.sharpen()
