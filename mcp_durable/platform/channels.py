"""The channel between a launcher and a worker, which carries bytes and open descriptors. This is the launcher's side.

A named one can be opened by this user alone. `listeners` has the worker's side. It imports only the standard library.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.channels import Channel, connect, obstacle, pair
else:
    from mcp_durable.platform.posix.channels import Channel, connect, obstacle, pair

__all__ = ["Channel", "connect", "obstacle", "pair"]
