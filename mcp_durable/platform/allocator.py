"""The C library's allocator, which on Linux can be told how to treat large blocks."""

import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BLOCK = 2 * 2**20


def map_large_blocks() -> None:
    """A block with a mapping of its own grows without being copied, and goes back to the system when it is freed.

    Left to itself, glibc comes to keep blocks of up to 32 MiB in its heap. Copying one holds the process for 15 ms.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
            mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BLOCK)
