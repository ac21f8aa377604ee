"""Being told by the kernel that a file has changed, on the event loop.

It knows nothing of what the files are. Where no watch is to be had, as on macOS, making one fails, and its maker must
look from time to time.
"""

import sys

from mcp_durable.platform.changes import Change

if sys.platform == "win32":
    from mcp_durable.platform.windows.watching import Watch
else:
    from mcp_durable.platform.posix.inotify import Watch

__all__ = ["Change", "Watch"]
