"""Evidence that a local server has stopped, so that nothing can still be working on a request that it took.

In any doubt it has not. Only Linux shows enough of another process, so elsewhere there is never such evidence.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.processes import ServerRecord, ServerRecords, forget_servers, servers_stopped
else:
    from mcp_durable.platform.posix.processes import ServerRecord, ServerRecords, forget_servers, servers_stopped

__all__ = ["ServerRecord", "ServerRecords", "forget_servers", "servers_stopped"]
