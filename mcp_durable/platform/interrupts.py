"""Waiting for Ctrl-C with no event loop, and learning who sent it. It imports only the standard library.

The sender is "parent" or "other". Where the system does not say which, it is `UNKNOWN_SENDER`.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.interrupts import UNKNOWN_SENDER, die_of_interrupt, wait_unless_done
else:
    from mcp_durable.platform.posix.interrupts import UNKNOWN_SENDER, die_of_interrupt, wait_unless_done

__all__ = ["UNKNOWN_SENDER", "die_of_interrupt", "wait_unless_done"]
