"""All that bounds what a process may do, and that its children inherit. It imports only the standard library.

A server that a worker starts has the worker's confinement. So a launcher shares a worker only if theirs are equal.

`of` gives equal text for equal confinement, and `sandbox` the part of it that is the same in each of a user's
terminals. Both give `None` where it cannot be told. On macOS it never can: what a process may open there, such as
Documents or the camera, goes by the app that it descends from, and no public interface compares that.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.confinement import of, sandbox
else:
    from mcp_durable.platform.posix.confinement import of, sandbox

__all__ = ["of", "sandbox"]
