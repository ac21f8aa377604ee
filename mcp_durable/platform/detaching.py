"""Starting a process that no kill by pid, by process group or by process tree reaches through its parent.

It knows how this system does that, and leaves whether to do it to the launcher. It imports only the standard library.
"""

import os
import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.detaching import (
        GIVEN,
        NEEDED_VARIABLES,
        apart,
        is_tied,
        kill_as_an_editor_does,
        obstacle,
        start_python,
        tie,
    )
else:
    from mcp_durable.platform.posix.detaching import (
        GIVEN,
        NEEDED_VARIABLES,
        apart,
        is_tied,
        kill_as_an_editor_does,
        obstacle,
        start_python,
        tie,
    )

__all__ = [
    "GIVEN",
    "NEEDED_VARIABLES",
    "apart",
    "is_tied",
    "kill_as_an_editor_does",
    "obstacle",
    "start_python",
    "take_given",
    "tie",
]


def take_given() -> int:
    """In the new process: a descriptor for what it was given, which no child inherits."""
    if sys.platform == "win32":  # where it came as standard input
        return os.dup(GIVEN)
    os.set_inheritable(GIVEN, False)
    return GIVEN
