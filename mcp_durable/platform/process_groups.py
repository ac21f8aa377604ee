"""A program together with all that it starts: starting them, ending them, and that they end when this process does.

On POSIX systems that is a process group, and on Windows a job object. Nothing here knows what the processes do.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.process_groups import ProcessGroup, Watchdog, exit_words, is_running, kill
else:
    from mcp_durable.platform.posix.process_groups import ProcessGroup, Watchdog, exit_words, is_running, kill

__all__ = ["ProcessGroup", "Watchdog", "exit_words", "is_running", "kill"]
