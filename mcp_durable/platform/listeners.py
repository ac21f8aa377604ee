"""The worker's side of `channels`, on the event loop. It knows who is calling, and nothing of what is said."""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.listeners import Caller, Listener, is_listening
else:
    from mcp_durable.platform.posix.listeners import Caller, Listener, is_listening

__all__ = ["Caller", "Listener", "is_listening"]
