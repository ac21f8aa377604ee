"""How the processes that share a SQLite database wake each other. Who is to be woken, and when, is left to the caller.

A `Belfry` has the same methods on every system:

- `enter` and `leave`: this process is a worker, whose end is to be heard.
- `ringing` and `ringing_everyone` go around a commit, on any thread. They raise nothing.
- `listen` calls `heard` for a ring, and `ended` with the id of a worker that has ended, until it is closed.
- `committing` comes before each commit that writes, under the write lock.
- `watch_commits` calls `heard` for the next of those at least, until it is closed. It raises `OSError` if it cannot.

A process that is killed between its commit and its ring is heard all the same.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.bells import Belfry
else:
    from mcp_durable.platform.posix.bells import Belfry

__all__ = ["Belfry"]
