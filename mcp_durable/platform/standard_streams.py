"""This process's input, output and errors, as things to give to a worker. It imports only the standard library."""

import os
import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.standard_streams import lent, prepare, wait_for_input
else:
    from mcp_durable.platform.posix.standard_streams import lent, prepare, wait_for_input

__all__ = ["lent", "take", "wait_for_input"]


def take() -> list[int]:
    """New descriptors for 0 to 2, which from now on lead nowhere. So a stray `print` cannot corrupt a stream."""
    prepare()
    taken = [os.dup(number) for number in range(3)]
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)
    os.close(nowhere)
    return taken
